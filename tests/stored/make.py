"""Writes the tiny runs that every later release must open to the same answers.

Run it once for a new format version, or with a case's name to add that case. Never replace what
is there. The cases are those that the earlier formats' folders lack.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

import mltk
from mltk.core.contract.family import load_family
from mltk.core.runs import store
from mltk.core.training.config import resolve_config
from mltk.core.training.distillation import Cost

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
DAYS = pd.date_range("2019-01-01", periods=200, freq="7D") + pd.to_timedelta(
    np.arange(200) % 3, "D"
)
TAKINGS = pd.DataFrame({"day": DAYS, "rain": RANDOM.random(200).round(2)})
TAKINGS["takings"] = (50 * (DAYS.month == 12) - 9 * TAKINGS["rain"]).round(1) + 100
PURCHASES = pd.DataFrame(
    {"customer": f"c{n}", "date": date, "amount": RANDOM.integers(5, 50), "via": "ab"[n % 2]}
    for n in range(60)
    for date in RANDOM.choice(pd.date_range("2024-01-01", "2024-05-31"), 1 + n % 5)
)
CUSTOMERS = pd.DataFrame(
    {"customer": f"c{n}", "as_of": "2024-06-01", "again": n % 5 > 2} for n in range(60)
)
LISTINGS = pd.DataFrame({"left_name": NOTES["note"] + " x" + NOTES.index.astype(str) + "k"})
LISTINGS["match"] = np.arange(200) % 3 == 0
LISTINGS["right_name"] = LISTINGS["left_name"].where(
    LISTINGS["match"], np.roll(LISTINGS["left_name"], 7)
)
FLATS = pd.DataFrame(
    {"rooms": 1 + n % 4, "photo": f"photos/{n % 24}.png", "rent": 10 * (n % 24) + n % 4}
    for n in range(72)
)
DOCUMENTS = pd.DataFrame({"id": range(30), "text": LISTINGS["left_name"][:30]})
SHAPES = {
    task: resolve_config(load_family("cnn"), {"task": task}, None).example
    for task in ("detect", "segment", "defects")
}
TONES = resolve_config(load_family("cnn"), {"kind": "audio"}, None).example.data
CALLS = TONES.assign(clip=[f"clips/{n}.wav" for n in range(90)], queue=RANDOM.integers(0, 9, 90))
FROZEN = {"pretrained": "vit", "epochs": 15}
MEMBERS = {"widths": [8], "embedding": 4, "members": 3, "frequency": 0.3, "epochs": 5}
RNN = {"width": 8, "embedding": 8, "epochs": 3}
# The family, the data and the options.
CASES = {
    "pools": ("trees", ORDERS, {**TABLE, "rounds": 10, "leaves": 4}),
    "hot": ("linear", HOT, {"target": "traits", "drop": ["island"]}),
    "spans": ("rnn", SPANS, {**RNN, "target": "label", "split": "random"}),
    "windows": ("transformer", TEXTS, {"pretrained": "bert", "freeze": True}),
    "calendar": ("linear", pd.concat([NEW_SHOP, RECEIPTS]), {**LOG, "horizon": 10, "context": 8}),
    "forest": (
        "forest",
        TAKINGS,
        {"target": "takings", "trees": 4, "leaves": 8, "split": "random"},
    ),
    "members": ("mlp", PENGUINS, {**MEMBERS, "target": "species"}),
    "ensemble": ("auto", PENGUINS, {"target": "species", "member": ["linear"]}),
    "events": ("linear", CUSTOMERS, {"target": "again", "events": PURCHASES}),
    "compared": ("linear", LISTINGS, {"target": "match", "compare": ("left_name", "right_name")}),
    "reviews": ("linear", NOTES, {"target": "topic", "text": ["note"], "pretrained": "bert"}),
    "photos": ("linear", FLATS, {"target": "rent", "pretrained": "vit", "split": "random"}),
    **{
        name: ("cnn", SHAPES[task].data, {**SHAPES[task].options, **FROZEN})
        for name, task in (("boxes", "detect"), ("masks", "segment"))
    },
    "defects": ("cnn", SHAPES["defects"].data, {**SHAPES["defects"].options, "pretrained": "vit"}),
    "sound": ("cnn", TONES, {"target": "bend", "widths": [4, 4, 4], "epochs": 3}),
    "whisper": ("cnn", TONES, {"target": "bend", "pretrained": "whisper"}),
    "hum": ("cnn", TONES[["clip"]], {"kind": "audio", "task": "score"}),
    "calls": ("linear", CALLS, {"target": "bend", "try_pretrained": False}),
    "search": ("transformer", DOCUMENTS, {"task": "search", "id": "id", "pretrained": "bert"}),
    "pupil": ("transformer", TEXTS, {"pretrained": "bert", "freeze": True, "max_latency": 1}),
}


def save_encoders():
    """Writes the folders "bert", "vit" and "whisper", of tiny models with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32}
    pieces = f"[PAD] [UNK] [CLS] [SEP] [MASK] the a cafe {' '.join(TOPICS.values())}".split()
    transformers.BertTokenizer(vocab={p: n for n, p in enumerate(pieces)}).save_pretrained("bert")
    text = transformers.BertConfig(**sizes, vocab_size=len(pieces), max_position_embeddings=24)
    transformers.BertModel(text).save_pretrained("bert")
    sizes |= {"image_size": 32, "patch_size": 8}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained("vit")
    scale = {"size": 32, "resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    Path("vit/preprocessor_config.json").write_text(json.dumps(scale))
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sides.items()}
    sound = transformers.WhisperConfig(d_model=16, init_std=0.2, max_source_positions=200, **sizes)
    transformers.WhisperModel(sound).save_pretrained("whisper")


def save_files():
    """Writes the photos and the clips that tables name."""
    Path("clips").mkdir()
    for name, url in zip(CALLS["clip"], TONES["clip"], strict=True):
        Path(name).write_bytes(base64.b64decode(url.partition(",")[2]))
    Path("photos").mkdir()
    for n in range(24):
        pixels = RANDOM.integers(0, 20, (6, 8, 3)) + np.array([10 * n, 100, 230 - 10 * n])
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{n}.png")


def cost(trained):
    """Stands for the clock, on which no tiny teacher is too slow."""
    return Cost(0.1 if trained.spec.preprocessor.shape.encoder.plugin == "bag" else 2, 1.0)


def make(name, folder):
    family, frame, options = CASES[name]
    with mock.patch("mltk.api.train._cost", cost):
        run = mltk.train(family, frame, out=folder, **options)
    model = mltk.load(mltk.export(run))
    if frame is TAKINGS:
        mltk.export(run, folder / "iso.onnx", dates="iso")
    shutil.rmtree(folder / "tensorboard", ignore_errors=True)
    for file in (".lock", store.REPORT, store.MISTAKES, "attention.png"):
        (folder / file).unlink(missing_ok=True)
    data, reading = store.example(folder), {}
    rows = frame.head(6 if {"clip", "photo", "pixel0"} & set(frame) else 24)
    rows.to_csv(data, index=False)
    for file in {"photos": rows.get("photo"), "calls": rows.get("clip")}.get(name, ()):
        (folder / file).parent.mkdir(exist_ok=True)
        shutil.copy(file, folder / file)
    if "events" in options:
        options["events"].to_csv(folder / "events.csv", index=False)
        reading["events"] = folder / "events.csv"
    answers = model.predict(data, **reading).head(24).to_dict("list")
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        save_encoders()
        save_files()
        for case in sys.argv[1:] or CASES:
            make(case, here / f"format-{store.FORMAT}" / case)
