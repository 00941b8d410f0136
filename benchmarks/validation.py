"""The score that training prints, beside the score on later or unseen rows.

Each set has time or repeats in it, and mltk is told nothing but the target. The score is the first
metric of the summary. `--split random` shows what the plain split would have printed. `--cost`
times the choice of the split alone, on these and on the tables of tables.py.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import arguments
from tables import TABLES

import mltk
from mltk.core.contract.family import load_family
from mltk.core.runs.store import read_record
from mltk.core.training.config import resolve_config
from mltk.core.training.planning import plan_split
from mltk.core.training.reading import read_data


class Case(NamedTuple):
    train: pd.DataFrame
    new: pd.DataFrame
    options: dict[str, Any]


def later(frame: pd.DataFrame, times: pd.Series, **options: Any) -> Case:
    """The last fifth by time is new."""
    new = times >= times.sort_values().iloc[len(times) * 4 // 5]
    return Case(frame[~new], frame[new], options)


def unseen(frame: pd.DataFrame, groups: Any, **options: Any) -> Case:
    """Each group is new with a chance of one in five, unless it is over a tenth of the rows."""
    codes = pd.factorize(groups)[0]
    drawn = np.random.default_rng(0).random(codes.max() + 1) < 0.2
    new = (drawn & (np.bincount(codes) <= len(codes) / 10))[codes]
    return Case(frame[~new], frame[new], options)


def given(folder: Path, ending: str, **options: Any) -> Case:
    return Case(*(pd.read_csv(folder / f"{part}{ending}") for part in ("train", "test")), options)


def ames(data: Path) -> Case:
    frame = pd.read_csv(data / "ames/AmesHousing.csv.gz")
    new = frame["Yr Sold"] == 2010
    return Case(frame[~new], frame[new], {"target": "SalePrice"})


def purchases(data: Path) -> Case:
    frame = pd.read_csv(data / "cdnow/purchases.csv.gz")
    return later(frame, frame["date"], target="dollars")


def transformer(data: Path) -> Case:
    frame = pd.read_csv(data / "etth1/ETTh1.csv.gz")
    return later(frame, frame["date"], target="OT")


def molecules(path: Path, target: str) -> Case:
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    frame = pd.read_csv(path)[["smiles", target]]
    with rdBase.BlockLogs():
        frame = frame[frame["smiles"].map(Chem.MolFromSmiles).notna()]
        scaffolds = frame["smiles"].map(MurckoScaffoldSmiles)
    return unseen(frame, scaffolds, target=target, smiles="smiles")


def distinct_rows(frame: pd.DataFrame, target: str, task: str) -> Case:
    inputs = pd.util.hash_pandas_object(frame.drop(columns=target), index=False)
    return unseen(frame, inputs, target=target, task=task)


CASES: dict[str, Callable[[Path], Case]] = {
    "cdnow": lambda data: given(data / "cdnow", ".csv.gz", target="buys_again"),
    "cdnow_purchases": purchases,
    "ames": ames,
    "etth1": transformer,
    "esol": lambda data: molecules(
        data / "esol/delaney-processed.csv", "measured log solubility in mols per litre"
    ),
    "lipophilicity": lambda data: molecules(data / "lipophilicity/Lipophilicity.csv", "exp"),
    "bbbp": lambda data: molecules(data / "bbbp/BBBP.csv", "p_np"),
    "wine": lambda data: distinct_rows(
        pd.read_csv(data / "wine_quality/winequality-white.csv", sep=";"), "quality", "regress"
    ),
    "soybean": lambda data: distinct_rows(
        pd.read_csv(data / "soybean/soybean.csv"), "class", "classify"
    ),
    "vowels": lambda data: given(data / "japanese_vowels", ".csv", target="label"),
}


def measure(family: str, case: Case, split: str) -> tuple[bool, str]:
    """Return whether the new rows' score is within the printed interval or better, and a line."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = mltk.train(family, case.train, out=folder, test=case.new, split=split, **case.options)
        seconds = time.perf_counter() - start
        metrics, summary = run.metrics, read_record(run.path)["split"]["summary"]
        scores = mltk.load(mltk.export(run)).evaluate(case.new)
    printed = metrics["valid"]
    metric = next(iter(printed["baseline"]))
    low, high = printed["intervals"][metric]
    holds = scores[metric] <= high if metric == "rmse" else scores[metric] >= low
    own = "{:.4g} to {:.4g}".format(*metrics["test"]["intervals"][metric])
    return holds, (
        f"{metric} {printed[metric]:.4g} ({low:.4g} to {high:.4g}), new rows {scores[metric]:.4g} "
        f"({own}), {'holds' if holds else 'WORSE'}; on {summary}, in {seconds:.0f} s"
    )


def costs(data: Path, names: list[str]) -> None:
    import sklearn.ensemble  # noqa: F401  # Once for all, and so not timed.

    cases = {name: CASES[name](data) for name in names}
    given = {name: {"data": case.train, **case.options} for name, case in cases.items()}
    for name, (file, target, task) in TABLES.items():
        if file:
            given[f"all of {name}"] = {"data": data / file, "target": target, "task": task}
    for name, options in given.items():
        config = resolve_config(load_family("trees"), options, None)
        read, start = read_data(config, fresh=False), time.perf_counter()
        plan = plan_split(config, read, None).plan
        seconds = time.perf_counter() - start
        print(f"{name}: {seconds:.1f} s, held out by {plan.group or plan.order}", flush=True)


def main() -> None:
    parser = arguments(__doc__, list(CASES))
    parser.add_argument("--family", default="trees")
    parser.add_argument("--split", nargs="+", default=["auto", "random"])
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.cost:
        costs(options.data, options.only)
        return
    held = dict.fromkeys(options.split, 0)
    for name in options.only:
        case = CASES[name](options.data)
        for split in options.split:
            holds, line = measure(options.family, case, split)
            held[split] += holds
            print(f"{name}, --split {split}: {line}", flush=True)
    for split, count in held.items():
        print(f"--split {split} holds on {count} of {len(options.only)}")


if __name__ == "__main__":
    main()
