"""The families that model the data itself: their samples, their scores, and a language model."""

import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, split
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.metrics import roc_auc_score

import mltk
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.reader import LinesReader

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "distribution": ("distribution", {}),
    "mixture": ("distribution", {"components": 8}),
    "vae": ("vae", {}),
    "ebm": ("ebm", {}),
    "ebm-contrastive": ("ebm", {"method": "contrastive"}),
    "diffusion": ("diffusion", {}),
}


def fitted(name: str, data: Any, folder: str, **more: Any) -> tuple[mltk.Model, str]:
    (family, options), start = FAMILIES.get(name, (name, {})), time.perf_counter()
    run = mltk.train(family, data, out=folder, overwrite=True, **options, **more)
    return mltk.load(mltk.export(run)), f"{time.perf_counter() - start:.0f} s with the export"


def ring(name: str, data: Path, folder: str) -> str:
    """Eight Gaussians of spread 0.1 on a circle of radius 2."""
    random, angles = np.random.default_rng(0), np.arange(8) * np.pi / 4
    centres = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
    points = centres[random.integers(8, size=4000)] + random.normal(0, 0.1, (4000, 2))
    model, took = fitted(name, pd.DataFrame(points, columns=["x", "y"]), folder)
    gaps = np.linalg.norm(model.sample(4000, seed=0).to_numpy(float)[:, None] - centres, axis=2)
    shares = (gaps < 0.3).mean(0)
    each = f"each has {shares.min():.1%} to {shares.max():.1%}"
    return f"{shares.sum():.0%} within 3 spreads of a centre; {each}; {took}"


def wine(name: str, data: Path, folder: str) -> str:
    real = pd.read_csv(data / "wine_quality/winequality-white.csv", sep=";")
    model, took = fitted(name, real, folder)
    gaps = (model.sample(len(real), seed=0).astype(float).corr() - real.corr()).abs().to_numpy()
    return (
        f"mean error of the correlations {gaps[np.triu_indices(len(gaps), 1)].mean():.3f}; {took}"
    )


def adult(name: str, data: Path, folder: str) -> str:
    train, test = (
        pd.read_csv(data / f"adult/{part}.csv.gz", na_values="?") for part in ("train", "test")
    )
    model, took = fitted(name, train, folder)
    types = {
        n: pd.CategoricalDtype(c.dropna().unique()) if c.dtype != int else float
        for n, c in train.items()
    }

    def accuracy(rows: pd.DataFrame) -> float:
        x, new = (frame.astype(types).drop(columns="income") for frame in (rows, test))
        return (
            HistGradientBoostingClassifier(random_state=0)
            .fit(x, rows["income"])
            .score(new, test["income"])
        )

    drawn = accuracy(model.sample(len(train), seed=0))
    return f"boosting on samples {drawn:.1%}, on real rows {accuracy(train):.1%}; {took}"


def anomalies(name: str, data: Path, folder: str) -> str:
    """Trained on normal rows alone: benign tumours, and white wines. The others are strange."""
    cancer = load_breast_cancer(as_frame=True)
    wines = (
        pd.read_csv(data / f"wine_quality/winequality-{c}.csv", sep=";") for c in ("white", "red")
    )
    sets = {
        "tumours": (cancer.data[cancer.target == 1], cancer.data[cancer.target == 0]),
        "wines": wines,
    }
    lines = []
    for title, (normal, strange) in sets.items():
        train, held = split(normal.reset_index(drop=True))
        test, truth = pd.concat([held, strange]), np.repeat([0, 1], [len(held), len(strange)])
        model, took = fitted(name, train, folder)
        scores = (
            model.predict(test)["prediction"],
            -IsolationForest(random_state=0).fit(train).score_samples(test),
        )
        ours, peer = (roc_auc_score(truth, score) for score in scores)
        lines.append(f"{title}: AUC {ours:.3f}, IsolationForest {peer:.3f}; {took}")
    return ". ".join(lines)


def language(data: Path, folder: str) -> str:
    """Against interpolated Kneser-Ney bigrams on the same tokens."""
    parts = [data / "multi30k" / name for name in ("train.en.gz", "val.en", "test_2016_flickr.en")]
    model, took = fitted("transformer", parts[0], folder, valid=parts[1], task="language")
    preprocessor, pairs = model.spec.preprocessor, []
    for path in parts[::2]:
        examples = LinesReader(TextOptions(), ReadOptions()).read(path, [])
        ids = preprocessor.encoding.ids(examples.table["text"].texts())
        stream = np.insert(ids.values, [*ids.starts, len(ids.values)], 0).tolist()
        pairs.append(list(itertools.pairwise(stream)))
    counts, size = Counter(pairs[0]), 2 + len(preprocessor.shape.tokens)
    totals, after, before = (
        Counter(a for a, _ in pairs[0]),
        Counter(a for a, _ in counts),
        Counter(b for _, b in counts),
    )

    def chance(a: int, b: int) -> float:
        novel = (before[b] + 0.1) / (len(counts) + 0.1 * size)
        return (
            (max(counts[a, b] - 0.75, 0) + 0.75 * after[a] * novel) / totals[a]
            if totals[a]
            else novel
        )

    bigrams = np.exp(-np.mean([np.log(chance(*pair)) for pair in pairs[1]]))
    texts = model.sample(3, seed=0, temperature=0.8)["text"].tolist()
    ours = model.evaluate(parts[2])["perplexity"]
    return f"perplexity {ours:.1f}, bigrams {bigrams:.1f}; {took}; {texts}"


def main() -> None:
    cases = {case.__name__: case for case in (ring, wine, adult, anomalies)}
    parser = arguments(__doc__, [*cases, "language"])
    parser.add_argument("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for case in given.only:
            if case == "language":
                print(f"language: {language(given.data, folder)}", flush=True)
            for name in given.families if case in cases else ():
                print(f"{case}, {name}: {cases[case](name, given.data, folder)}", flush=True)


if __name__ == "__main__":
    main()
