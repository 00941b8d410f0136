"""Models of several inputs: each input alone, all together, and AutoGluon's tabular predictor.

AutoGluon needs an environment of its own. It reads the table and its text, and no photos or events.
"""

import subprocess
import tarfile
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from common import arguments, run_command, split
from sklearn.metrics import f1_score, roc_auc_score

import mltk

PHOTOS = ["frontal", "kitchen", "bedroom", "bathroom"]
METRICS: dict[str, Callable[[pd.Series, pd.DataFrame], float]] = {
    "RMSE of the log": lambda y, p: np.sqrt(np.mean(np.log(p["prediction"].clip(1) / y) ** 2)),
    "RMSE": lambda y, p: np.sqrt(np.mean((p["prediction"] - y) ** 2)),
    "AUC": lambda y, p: roc_auc_score(y, p.filter(like="probability_").iloc[:, -1]),
    "F1": lambda y, p: f1_score(y, p["prediction"].astype(int)),
    "Spearman": lambda y, p: y.corr(p["prediction"], "spearman"),
}


@dataclass(frozen=True)
class Case:
    train: Path
    test: Path
    target: str
    metric: str
    models: dict[str, dict[str, Any]]  # The options of `auto`, by name.
    max_time: float = 300


def cases(data: Path, scratch: Path) -> dict[str, Case]:
    with tarfile.open(data / "houses/houses.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    for part in ("train", "test"):
        prices = pd.read_csv(scratch / f"houses/{part}.csv")
        prices.assign(price=np.log(prices["price"])).to_csv(
            scratch / f"houses/{part}-log.csv", index=False
        )
    reviews = pd.read_csv(data / "clothing_reviews/reviews.csv.gz").drop(columns="Rating")
    clothing = scratch / "train.csv", scratch / "test.csv"
    for part, path in zip(split(reviews), clothing, strict=True):
        part.to_csv(path, index=False)
    texts = ["Title", "Review Text"]
    columns = reviews.columns.drop([*texts, "Recommended IND"]).tolist()

    def parts(name: str, ending: str = ".csv.gz", folder: Path = data) -> tuple[Path, Path]:
        return folder / name / f"train{ending}", folder / name / f"test{ending}"

    plain, rooms = {"from_scratch": True}, ["bedrooms", "bathrooms", "area", "zipcode"]
    houses = {"table": {"drop": PHOTOS}, "photos": {"drop": rooms}, "all": {}}
    worded = {
        "table": {"drop": texts},
        "text": {"drop": columns, **plain},
        "plain": plain,
        "all": {},
    }
    others = [f"{side}_{name}" for side in ("left", "right") for name in ("description", "price")]
    products = {"text": {"drop": others, **plain}, "plain": plain, "all": {}}
    events = {"table": {"from_scratch": True}, "all": {"events": data / "cdnow/purchases.csv.gz"}}
    return {
        "houses": Case(*parts("houses", ".csv", scratch), "price", "RMSE of the log", houses),
        "log_houses": Case(*parts("houses", "-log.csv", scratch), "price", "RMSE", houses),
        "clothing": Case(*clothing, "Recommended IND", "AUC", worded, 1200),
        "abt_buy": Case(*parts("abt_buy"), "match", "F1", products, 540),
        "stsb": Case(*parts("stsb"), "score", "Spearman", {"plain": plain, "all": {}}, 540),
        "cdnow": Case(*parts("cdnow"), "buys_again", "AUC", events),
    }


def ours(case: Case, options: dict[str, Any], out: Path) -> pd.DataFrame:
    run = mltk.train(
        "auto", case.train, target=case.target, max_time=case.max_time, out=out, **options
    )
    model = mltk.export(run, **({"threshold": "f1"} if case.metric == "F1" else {}))
    return mltk.load(model).predict(case.test, events=options.get("events"))


def autogluon(case: Case, python: Path, seconds: float, out: Path) -> pd.DataFrame:
    script, answers = Path(__file__).with_name("mixed_peers.py"), out.with_suffix(".csv")
    words = [python, script, case.train, case.test, case.target, case.metric, seconds, out, answers]
    subprocess.run(list(map(str, words)), check=True)
    return pd.read_csv(answers)


def many_events(scratch: Path, family: str) -> None:
    """A million made-up events of 50,000 customers, who have two rows each."""
    random, count, people = np.random.default_rng(0), 1_000_000, 50_000
    owners = random.choice(people, count, p=(rates := random.gamma(1, size=people)) / rates.sum())
    seconds = pd.to_timedelta(random.integers(0, 730 * 86_400, count), "s")
    events = pd.DataFrame({"customer_id": owners, "time": pd.Timestamp("2023-01-01") + seconds})
    events["amount"] = random.lognormal(3, 1, count).round(2)
    events["channel"] = random.choice(["web", "shop", "app", "phone"], count)
    rows = []
    for day in map(pd.Timestamp, ("2024-06-01", "2024-10-01")):
        soon = events["time"].between(day, day + pd.Timedelta(days=60))
        again = np.isin(np.arange(people), events["customer_id"][soon])
        rows.append(pd.DataFrame({"customer_id": range(people), "as_of": day, "again": again}))
    table, log, run = scratch / "rows.csv", scratch / "events.csv", scratch / "million"
    pd.concat(rows).to_csv(table, index=False)
    events.to_csv(log, index=False)
    cost = run_command("train", family, table, "--target", "again", "--events", log, "--out", run)
    print(f"a million events, {family}: training took {cost}")
    model = mltk.export(run)
    cost = run_command("predict", run, table, "--events", log, "-o", scratch / "answers.csv")
    print(f"predicting 100,000 rows took {cost}; one of 100 events {one_customer(model):.2f} ms")


def one_customer(model: Path) -> float:
    """Return the median milliseconds of the file on one thread, for a row with 100 events."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(model, settings), {}
    for name, port in mltk.load(model).ports("inputs").items():
        shape, value = (1, 100)[: len(port.shape)], 100 - np.arange(100) if port.shape[1:] else 200
        dtype, value = (object, "web") if port.type == "string" else (port.type, value)
        feeds[name] = np.broadcast_to(value, shape).astype(dtype)
    return 1000 * np.median(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=500))


def main() -> None:
    parser = arguments(
        __doc__, ["houses", "log_houses", "clothing", "abt_buy", "stsb", "cdnow", "million"]
    )
    names = ["table", "photos", "text", "plain", "all", "autogluon"]
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--autogluon", type=Path, metavar="PYTHON", help="one that has it installed"
    )
    parser.add_argument("--peer-time", type=float, help="by default, as long as mltk may take")
    parser.add_argument("--family", default="trees", help="for the million events")
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the runs in")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (scratch := given.keep or Path(folder)).mkdir(exist_ok=True)
        every = cases(given.data, scratch)
        for name in (name for name in given.only if name in every):
            case, truth = every[name], pd.read_csv(every[name].test)[every[name].target]
            known = [*case.models, *(["autogluon"] if given.autogluon else [])]
            for model in (model for model in known if model in given.models):
                began, out = perf_counter(), scratch / f"{name}-{model}"
                if model == "autogluon":
                    answers = autogluon(
                        case, given.autogluon, given.peer_time or case.max_time, out
                    )
                else:
                    answers = ours(case, case.models[model], out)
                score, seconds = METRICS[case.metric](truth, answers), perf_counter() - began
                print(f"{name}, {model}: {case.metric} {score:.4f}, {seconds:.0f} s", flush=True)
                if "events" in case.models.get(model, ()):
                    print(f"one row of 100 events: {one_customer(out / 'model.onnx'):.2f} ms")
        if "million" in given.only:
            many_events(scratch, given.family)


if __name__ == "__main__":
    main()
