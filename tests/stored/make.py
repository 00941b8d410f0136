"""Writes the tiny runs that every later release must open to the same answers.

Run it once for a new format version, or with a case's name to add that case. Never replace what
is there. The cases are those that the earlier formats' folders lack.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import mltk
from mltk.core.contract.family import load_family
from mltk.core.runs import store
from mltk.core.training.config import resolve_config

PENGUINS = resolve_config(load_family("mlp"), {}, None).example.data
TOPICS = {"food": "bread soup café rice", "sport": "goal match team coach"}
RANDOM = np.random.default_rng(0)
NOTES = pd.DataFrame(
    {
        "note": " ".join(RANDOM.choice([*words.split(), "the", "a"], 4)),
        "shop": f"{topic[0]}{RANDOM.integers(12)}",
        "topic": topic,
    }
    for topic, words in [*TOPICS.items()] * 100
)
TEXTS = pd.DataFrame({"text": NOTES["note"], "label": NOTES["topic"]})
ORDERS = pd.DataFrame(
    {
        "postcode": [f"{'NS'[n % 2]}W{n // 2}" if n > 20 else "N1" for n in range(200)],
        "price": [f"${price}" for price in RANDOM.integers(5, 500, 200)],
        "placed": pd.date_range("2024-01-01", periods=200, freq="41h", tz="Europe/Berlin"),
        "note": [f"{note} call 07700900{n:03}" for n, note in enumerate(NOTES["note"])],
        "late": ["yes", "no"] * 100,
    }
)
SPANS = pd.DataFrame(
    {"text": f"send {thing} to {town}", "label": [[9 + len(thing), 13 + len(thing), "CITY"]]}
    for thing in ("a rug", "the chair", "lamps", "it", "my desk") * 3
    for town in ("Oslo", "Lima", "Rome")
)
HOT = PENGUINS.assign(
    traits=[[int(s == "Adelie"), int(s != "Gentoo")] for s in PENGUINS["species"]]
)
OPEN = pd.date_range("2023-03-01", "2024-03-28 17:00", freq="2bh")[::-1]  # Up to Good Friday.
BUSY = (OPEN.day == 1) | OPEN.strftime("%m-%d").isin(["04-07", "12-25"])
RECEIPTS = pd.DataFrame(
    {"at": time, "shop": shop, "floor": 10 * size, "amount": RANDOM.poisson(size * (5 + 9 * busy))}
    for time, busy in zip(OPEN, BUSY, strict=True)
    for size, shop in enumerate("abcde", 1)
)
NEW_SHOP = pd.DataFrame({"shop": ["f"], "floor": [25]})
LOG = {"target": "amount", "id": "shop", "resample": "2h", "holidays": "DE", "interval": 0.8}
TABLE = {"target": "late", "categorical": ["postcode"], "text": ["note"], "split": "random"}
RNN = {"width": 8, "embedding": 8, "epochs": 3}
# The family, the data and the options.
CASES = {
    "pools": ("trees", ORDERS, {**TABLE, "rounds": 10, "leaves": 4}),
    "hot": ("linear", HOT, {"target": "traits", "drop": ["island"]}),
    "spans": ("rnn", SPANS, {**RNN, "target": "label", "split": "random"}),
    "windows": ("transformer", TEXTS, {"pretrained": "bert", "freeze": True}),
    "calendar": ("linear", pd.concat([NEW_SHOP, RECEIPTS]), {**LOG, "horizon": 10, "context": 8}),
}


def save_encoder():
    """Writes the folder "bert", of a tiny model with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32}
    pieces = f"[PAD] [UNK] [CLS] [SEP] [MASK] the a cafe {' '.join(TOPICS.values())}".split()
    transformers.BertTokenizer(vocab={p: n for n, p in enumerate(pieces)}).save_pretrained("bert")
    text = transformers.BertConfig(**sizes, vocab_size=len(pieces), max_position_embeddings=24)
    transformers.BertModel(text).save_pretrained("bert")


def make(name, folder):
    family, frame, options = CASES[name]
    model = mltk.load(mltk.export(mltk.train(family, frame, out=folder, **options)))
    shutil.rmtree(folder / "tensorboard", ignore_errors=True)
    for file in (".lock", store.REPORT, store.MISTAKES, "attention.png"):
        (folder / file).unlink(missing_ok=True)
    data = store.example(folder)
    frame.head(24).to_csv(data, index=False)
    answers = model.predict(data).head(24).to_dict("list")
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        save_encoder()
        for case in sys.argv[1:] or CASES:
            make(case, here / f"format-{store.FORMAT}" / case)
