"""Text to text: a Transformer, and non-autoregressive models with and without it as teacher.

Every row trains for `--minutes`. The teacher is the row "greedy", unless `--teacher` names a run.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import arguments

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.core.timing import time_interleaved

METHODS = ("ctc", "fertility", "cutoff")
ROWS = ["greedy", "beam", *(m + d for m in METHODS for d in ("", "-taught")), "candidates", "speed"]
_TIMED = 20  # Test sources.


def data_set(name: str, data: Path) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """What to train on, the test data, and how to read that."""
    if name == "cmudict4k":  # Its words are in no order.
        words = pd.read_csv(
            data / "cmudict/train.tsv.gz", sep="\t", names=["1", "2"], na_filter=False
        )
        test = pd.read_csv(data / "cmudict/test.tsv", sep="\t", names=["1", "2"], na_filter=False)
        return {"data": words[:4000], "target": "2"}, test, {}
    folder = data / name
    if name == "cmudict":
        parts = {"data": folder / "train.tsv.gz", "valid": folder / "valid.tsv", "target": "2"}
        return {**parts, "no_header": True}, folder / "test.tsv", {"no_header": True}
    parts = {"data": folder / "train", "valid": folder / "val", "pair": ("en", "de")}
    return parts, folder / "test_2016_flickr", {}


def speed(runs: Path, name: str) -> None:
    """The mean time for one source: each file from raw text, and torch's cached greedy decoding."""
    teacher = load_run(runs / f"{name}-greedy")
    texts = [np.array([text], object) for text in teacher.sample["text"][-_TIMED:]]
    front = Session(teacher.spec.preprocessor.to_onnx().SerializeToString(), threads=1)
    tensors = [list(map(torch.from_numpy, front.run({"text": text}).values())) for text in texts]
    calls = {"torch": lambda: [teacher.model(*inputs) for inputs in tensors]}
    for path in sorted(runs.glob(f"{name}-*.onnx")):
        session = Session(path.read_bytes(), threads=torch.get_num_threads())
        calls[path.stem] = partial(lambda s: [s.run({"text": text}) for text in texts], session)
    with torch.inference_mode():
        for label, milliseconds in time_interleaved(calls).items():
            print(f"{label}: {milliseconds / _TIMED:.2f} ms a source", flush=True)


def main() -> None:
    parser = arguments(__doc__, ROWS)
    parser.add_argument("--set", choices=["cmudict", "cmudict4k", "multi30k"], default="cmudict")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
    parser.add_argument("--teacher", type=Path)
    parser.add_argument("--no-warm-start", action="store_true")
    given = parser.parse_args()
    training, test, reading = data_set(given.set, given.data)
    training |= {"task": "generate", "max_time": 60 * given.minutes, "overwrite": True}
    greedy = given.runs / f"{given.set}-greedy"
    taught_by = {"teacher": given.teacher or greedy, "warm_start": not given.no_warm_start}
    for row in given.only:
        run, settings = given.runs / f"{given.set}-{row}", {}
        if row == "speed":
            speed(given.runs, given.set)
            continue
        if row == "greedy":
            mltk.export(mltk.train("transformer", out=run, **training))
        elif row == "beam":
            run, settings = greedy, {"beam": 4}
        elif row == "candidates":
            run, settings = given.runs / f"{given.set}-fertility-taught", {"candidates": 10}
        else:
            method, _, taught = row.partition("-")
            mltk.train("nat", method=method, out=run, **training, **taught_by if taught else {})
        path = given.runs / f"{given.set}-{row}.onnx"
        if row == "greedy":
            path.write_bytes((run / "model.onnx").read_bytes())
        else:
            mltk.export(run, path, **settings)
        scores = mltk.load(path).evaluate(test, **reading)
        print(
            f"{given.set}, {row}: BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}, exact "
            f"{scores['exact_match']:.1%}, token errors {scores['token_error_rate']:.1%}; "
            f"{len(mltk.Run(run).history)} epochs begun on {torch.get_num_threads()} threads",
            flush=True,
        )


if __name__ == "__main__":
    main()
