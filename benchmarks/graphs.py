"""The accuracy of `gnn`: on citation graphs, on whole graphs by ten folds, and on molecules."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, split
from sklearn.model_selection import StratifiedKFold

import mltk
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.graph import GraphOptions
from mltk.plugins.kinds.graph.sources import read_graphs

SOLUBILITY = {"smiles": "smiles", "target": "measured log solubility in mols per litre"}


def folds(folder: Path) -> Iterator[dict[str, Any]]:
    """A TU set as tables, with each tenth in turn to test on. Validation is cut from the rest."""
    found = read_graphs(folder, ReadOptions(), GraphOptions(), [])
    graphs, label = found.context, found.table["label"].texts()
    nodes = pd.DataFrame(graphs.nodes.values, columns=graphs.nodes.names).assign(graph=graphs.graph)
    for _, test in StratifiedKFold(10, shuffle=True, random_state=0).split(label, label):
        table = pd.DataFrame({"graph": np.arange(len(label)), "label": label, "split": "train"})
        table.loc[test, "split"] = "test"
        yield {"data": {"nodes": nodes, "edges": graphs.edges, "graphs": table}}


def trainings(name: str, data: Path, seeds: int) -> Iterator[dict[str, Any]]:
    if name in ("mutag", "proteins"):
        return folds(data / name)
    given: dict[str, Any] = {"data": data / name}
    if name == "esol":
        train, test = split(pd.read_csv(data / "esol/delaney-processed.csv"))
        given = {"data": train, "test": test, "split": "random", **SOLUBILITY}  # As the test is.
    return ({**given, "seed": seed} for seed in range(seeds))


def main() -> None:
    parser = arguments(__doc__, ["cora", "citeseer", "mutag", "proteins", "esol"])
    parser.add_argument("--conv", nargs="+", default=[None])
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    for name in given.only:
        for conv in given.conv:
            scores, start = [], time.perf_counter()
            for training in trainings(name, given.data, given.seeds):
                with tempfile.TemporaryDirectory() as folder:
                    test = mltk.train("gnn", out=folder, conv=conv, **training).metrics["test"]
                scores.append(test["rmse"] if name == "esol" else 100 * test["accuracy"])
            print(
                f"{name}, {conv or 'default'}: {np.mean(scores):.3f} ± {np.std(scores):.3f} over "
                f"{len(scores)} runs of {(time.perf_counter() - start) / len(scores):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
