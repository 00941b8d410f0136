"""AutoGluon's tabular predictor on one case of mixed_inputs.py, which runs this in its Python."""

import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

_METRICS = {"AUC": "roc_auc", "F1": "f1"}


def main(train: str, test: str, target: str, metric: str, seconds: str, out: str, to: str) -> None:
    predictor = TabularPredictor(target, eval_metric=_METRICS.get(metric), path=out, verbosity=0)
    predictor.fit(pd.read_csv(train), time_limit=float(seconds))
    rows = pd.read_csv(test).drop(columns=target)
    answers = pd.DataFrame({"prediction": predictor.predict(rows)})
    if metric in _METRICS:
        answers = answers.join(predictor.predict_proba(rows).add_prefix("probability_"))
    answers.to_csv(to, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
