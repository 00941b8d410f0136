"""Which kinds of attention can fetch one far-away token. Needs no data.

Each text is noise with one of four keys hidden in it, and every word's tag is that key. Accuracy
is counted on the words that are over a quarter of the length away from it; chance is 25%.
"""

import argparse
import json
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from attention_cost import NAMES

import mltk
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sentences import arrange, read
from mltk.core.settings import Problem, Reading
from mltk.core.trained import load_trained
from mltk.core.training.scoring import outputs_of

KEYS = np.array(["north", "south", "east", "west"])


def texts(count: int, length: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(seed)
    words = random.choice(np.array(list("abcdefgh"), object), (count, length))
    keys, places = KEYS[np.arange(count) % 4], random.integers(0, length, count)
    words[np.arange(count), places] = keys
    frame = pd.DataFrame({"text": map(" ".join, words), "tags": [f"{k} " * length for k in keys]})
    return frame, np.abs(np.arange(length) - places[:, None]) > length // 4


def accuracy(run: mltk.Run, test: pd.DataFrame, far: np.ndarray) -> float:
    """Of the torch model, to spare twelve exports."""
    trained, options = load_trained(run), TextOptions()
    schema, head = trained.blueprint.schema, trained.blueprint.head
    examples = arrange(read(test, Reading(), ()), options, Problem(target="tags", task="tag"))
    truth = head.read(examples.table["tags"])[0]
    outputs = outputs_of(trained.model, head, schema.dataset(examples, truth, options), 2)
    return float((outputs.argmax(1) == truth)[far.ravel()].mean())


def main() -> None:
    logging.getLogger("mltk").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--lengths", type=int, nargs="+", default=[64, 1024])
    parser.add_argument("--out", type=Path, default=Path("attention_reach.json"))
    given = parser.parse_args()
    small = {"width": 16, "heads": 2, "layers": 2, "dropout": 0, "positions": "sinusoidal"}
    brief = {
        "epochs": 1,
        "batch_size": 4,
        "learning_rate": 0.01,
        "label_smoothing": 0,
        "average": 0,
    }
    found: dict[str, dict[int, float]] = {name: {} for name in given.only}
    for length in given.lengths:
        train, valid, test = (texts(count, length, count) for count in (600, 4, 48))
        for name in given.only:
            mix = {"mix": ("local", "global")} if name == "mixed" else {}
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                run = mltk.train(
                    "transformer",
                    train[0],
                    valid=valid[0],
                    target="tags",
                    attention=name,
                    max_length=length,
                    out=folder,
                    **small | brief | mix,
                )
                found[name][length] = score = accuracy(run, *test)
            seconds = time.perf_counter() - start
            print(f"{name} at {length:,}: {score:.1%} in {seconds:.0f} s", flush=True)
    given.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
