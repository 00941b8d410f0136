"""Writes the tiny runs that every later release must open to the same answers.

Run it once for a new format version, or with a case's name to add that case. Never replace what
is there.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd

import mltk
from mltk.core import runs

SEQUENCE = {"width": 8, "embedding": 8, "learning_rate": 0.02}
CASES = {
    "table": ("mlp", {"widths": (8,), "bins": 4, "embedding": 2, "epochs": 20}),
    "image": ("cnn", {"widths": (4, 8), "epochs": 6}),
    "text": ("rnn", {**SEQUENCE, "epochs": 4}),
    "words": ("rnn", {**SEQUENCE, "task": "tag", "epochs": 4}),
    "pairs": ("transformer", {"task": "generate", "width": 16, "layers": 1, "epochs": 8}),
    "vectors": ("word2vec", {"dimensions": 8}),
    "series": ("rnn", {**SEQUENCE, "kind": "series", "epochs": 4}),
    "steps": ("rnn", {**SEQUENCE, "kind": "series", "task": "tag", "epochs": 4}),
    "nodes": ("gnn", {"width": 8, "epochs": 30}),
    "graphs": ("gnn", {"width": 8, "task": "regress", "epochs": 10}),
    "scores": ("vae", {"width": 8, "latent": 2, "epochs": 10}),
    "language": ("transformer", {"task": "language", "width": 16, "layers": 1, "epochs": 12}),
    "molecules": ("gnn", {"width": 8, "target": "atoms", "task": "regress", "epochs": 30}),
}
CHAINS = pd.DataFrame(
    [{"smiles": "C" * size + end, "atoms": size + 1} for size in range(1, 9) for end in "ONFS"]
)


def make(name, folder):
    family, options = CASES[name]
    run = mltk.train(family, CHAINS if name == "molecules" else None, out=folder, **options)
    model = mltk.load(mltk.export(run))
    shutil.rmtree(folder / "tensorboard", ignore_errors=True)
    for name in (".lock", runs.REPORT, "attention.png"):
        (folder / name).unlink(missing_ok=True)
    data = runs.example(folder)
    if data.is_file() or name == "molecules":
        (pd.read_csv(data) if data.exists() else CHAINS).head(24).to_csv(data, index=False)
    answers = model.predict(data).head(24).to_dict("list")
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        make(case, Path(__file__).parent / f"format-{runs.FORMAT}" / case)
