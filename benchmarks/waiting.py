"""The time of whole commands: the smallest training, and many labels beside scikit-learn."""

import gzip
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments

import mltk

_ROUNDS = 7


def timed(*words: object) -> tuple[float, float, str]:
    """Run Python. Return its seconds by the clock and of CPU, and what it printed."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, *map(str, words)]
    printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - began, cpu, printed


def smallest(data: Path, folder: Path) -> None:
    train = ["-m", "mltk", "train", "mlp", data / "penguins/penguins.csv", "--target", "species"]
    commands = [["-c", "import torch"], [*train, "--onnx", "--overwrite", "--out", folder / "run"]]
    rounds = [[timed(*words)[0] for words in commands] for _ in range(_ROUNDS)]
    torch, whole = map(statistics.median, zip(*rounds, strict=True))
    print(f"Training with its export takes {whole:.2f} s, and importing torch {torch:.2f}")


def labelled_articles(data: Path, rows: int, labels: int, seed: int) -> pd.DataFrame:
    """Return long texts with a few labels each, of which some are rare, as news stories have.

    A text is a stretch of Wikipedia, in which one word in 15 is replaced by one of its labels'.
    """
    with gzip.open(data / "wikipedia_text/wikipedia.txt.gz", "rt", encoding="utf-8") as file:
        words = np.array(file.read().split(), object)
    usual = pd.Series(words).value_counts().index[300:6000].to_numpy()
    topics = np.random.default_rng(0).choice(usual, (labels, 60))
    random, shares, texts = np.random.default_rng(seed), 1 / np.arange(1, labels + 1), []
    for length in random.lognormal(4.9, 0.7, rows).astype(int).clip(20, 1500):
        own = random.choice(labels, min(4, random.geometric(0.75)), False, shares / shares.sum())
        text = words[(start := random.integers(len(words) - length)) : start + length].copy()
        places = np.flatnonzero(random.random(length) < 1 / 15)
        text[places] = topics[random.choice(own, len(places)), random.zipf(1.3, len(places)) % 60]
        texts.append((" ".join(text), ";".join(f"topic{label}" for label in own)))
    return pd.DataFrame(texts, columns=["text", "labels"])


def against_peer(name: str, train: Path, test: Path, folder: Path) -> None:
    flags = ["--target", "labels", "--task", "multilabel", "--text", "text", "--onnx"]
    _, ours, _ = timed("-m", "mltk", "train", "linear", train, *flags, "--out", folder / "run")
    scores = mltk.load(folder / "run").evaluate(test)
    _, theirs, printed = timed(Path(__file__).with_name("waiting_peer.py"), train, test)
    micro, macro = map(float, printed.split())
    print(
        f"{name}: {ours:.1f} CPU seconds, micro F1 {scores['micro_f1']:.3f} and macro "
        f"{scores['macro_f1']:.3f}; scikit-learn {theirs:.1f}, {micro:.3f} and {macro:.3f}"
    )


def goemotions(data: Path, folder: Path) -> None:
    train, test = (data / f"goemotions/{part}.csv.gz" for part in ("train", "test"))
    against_peer("goemotions", train, test, folder)


def articles(data: Path, folder: Path) -> None:
    train, test = folder / "train.csv", folder / "test.csv"
    labelled_articles(data, 8000, 90, seed=1).to_csv(train, index=False)
    labelled_articles(data, 3000, 90, seed=2).to_csv(test, index=False)
    against_peer("articles", train, test, folder)


def main() -> None:
    cases = {case.__name__: case for case in (smallest, goemotions, articles)}
    given = arguments(__doc__, list(cases)).parse_args()
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](given.data, Path(folder))


if __name__ == "__main__":
    main()
