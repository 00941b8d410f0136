"""Accuracy on tables with default options, beside scikit-learn's gradient boosting."""

import statistics

import pandas as pd
from common import arguments, measure, split
from sklearn import ensemble, metrics


def boosting(train: pd.DataFrame, test: pd.DataFrame, target: str) -> dict[str, float]:
    both = pd.concat([train, test]).drop(columns=target)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    seen, unseen = both[: len(train)], both[len(train) :]
    if pd.api.types.is_numeric_dtype(train[target]):
        model = ensemble.HistGradientBoostingRegressor(random_state=0).fit(seen, train[target])
        return {"rmse": metrics.root_mean_squared_error(test[target], model.predict(unseen))}
    model = ensemble.HistGradientBoostingClassifier(random_state=0).fit(seen, train[target])
    auc = metrics.roc_auc_score(test[target], model.predict_proba(unseen)[:, 1])
    return {"accuracy": model.score(unseen, test[target]), "auc": auc}


def main() -> None:
    parser = arguments(__doc__, ["adult", "california"])
    parser.add_argument("--families", nargs="+", default=["mlp", "linear"])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    adult = [pd.read_csv(given.data / f"adult/{part}.csv.gz") for part in ("train", "test")]
    housing = split(pd.read_csv(given.data / "california_housing/housing.csv"))
    sets = {"adult": (*adult, "income"), "california": (*housing, "median_house_value")}
    for name in given.only:
        train, test, target = sets[name]
        peer = boosting(train, test, target)
        print(f"{name}, gradient boosting:", *(f"{k} {v:.5g}" for k, v in peer.items()))
        for family in given.families:
            runs = [measure(family, train, test, target=target, seed=s) for s in range(given.seeds)]
            for figure in (*peer, "seconds"):
                values = [run[figure] for run in runs]
                each = ", ".join(f"{value:.5g}" for value in values)
                print(
                    f"{name}, {family}: {figure} {statistics.mean(values):.5g} ({each})", flush=True
                )


if __name__ == "__main__":
    main()
