"""Looks for cliffs: each family on generated data of a usual size, and with ten times one thing.

A time is that of reading, training and exporting. A network trains for three epochs, and trees for
50 rounds, so that the work is the same but for the size. A cliff is a time that grows by more.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import mltk

_USUAL = 5  # Classes, and labels.
_BRIEF = {"epochs": 3}
# The data, whether it takes a target, and the options.
FAMILIES: dict[str, tuple[str, bool, dict[str, Any]]] = {
    "linear": ("table", True, {}),
    "gaussian": ("table", True, {}),
    "trees": ("table", True, {"rounds": 50}),
    "forest": ("table", True, {}),
    "mlp": ("table", True, _BRIEF),
    "auto": ("table", True, {"max_time": 10}),
    "distribution": ("table", False, {}),
    **dict.fromkeys(("vae", "ebm", "diffusion"), ("table", False, _BRIEF)),
    **dict.fromkeys(("cnn", "stn"), ("pixels", True, _BRIEF)),
    **dict.fromkeys(("rnn", "transformer"), ("text", True, _BRIEF)),
    "nat": ("pairs", False, {"epochs": 1, "target": "y"}),
    "word2vec": ("text", False, _BRIEF),
    "gnn": ("graph", True, _BRIEF),
}


def generated(form: str, rows: int, classes: int = 0, labels: int = 0) -> Any:
    random = np.random.default_rng(0)
    own = random.integers(classes or labels or 5, size=rows)
    numbers = random.normal(size=(rows, 64 if form == "pixels" else 12))
    numbers += np.random.default_rng(1).normal(size=(own.max() + 1, numbers.shape[1]))[own]
    frame = pd.DataFrame(numbers).add_prefix("x")
    if form == "pixels":
        frame = pd.DataFrame((128 + 30 * numbers).clip(0, 255).astype(int)).add_prefix("pixel")
    elif form in ("text", "pairs"):
        spelt = np.array(["".join(random.choice(list("abcdefgh"), 5)) for _ in range(300)])
        words = spelt[np.column_stack([random.integers(300, size=(rows, 9)), own])]
        frame = pd.DataFrame({"text": list(map(" ".join, words))})
        if form == "pairs":
            return frame.assign(y=list(map(" ".join, words[:, ::-1])))
    if labels:
        frame["y"] = [
            f"l{a};l{b}" for a, b in zip(own, random.integers(labels, size=rows), strict=True)
        ]
    elif classes:
        frame["y"] = [f"c{number}" for number in own]
    if form == "graph":
        return {"nodes": frame, "edges": random.integers(rows, size=(4 * rows, 2)).tolist()}
    return frame


def seconds(family: str, **sizes: int) -> float:
    form, _, options = FAMILIES[family]
    if "classes" in sizes or "labels" in sizes:
        options = options | {
            "target": "y",
            "task": "multilabel" if "labels" in sizes else "classify",
        }
    data = generated(form, **sizes)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        mltk.export(mltk.train(family, data, out=folder, overwrite=True, **options))
        return time.perf_counter() - began


def measure(family: str, rows: int) -> Iterator[str]:
    supervised = FAMILIES[family][1]
    target = {"classes": _USUAL} if supervised else {}
    seconds(family, rows=200, **target)  # It pays for the imports.
    usual = seconds(family, rows=rows, **target)
    yield f"{usual:.1f} s; rows x{seconds(family, rows=10 * rows, **target) / usual:.1f}"
    if supervised:
        yield f"classes x{seconds(family, rows=rows, classes=10 * _USUAL) / usual:.1f}"
    if supervised and family != "gaussian":  # It has classes alone.
        few, many = (seconds(family, rows=rows, labels=n * _USUAL) for n in (1, 10))
        yield f"labels x{many / few:.1f}, from {few:.1f} s"


def main() -> None:
    logging.getLogger("mltk").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--rows", type=int, default=1000, help="the usual number")
    given = parser.parse_args()
    for family in given.only:
        print(f"{family}: {'; '.join(measure(family, given.rows))}", flush=True)


if __name__ == "__main__":
    main()
