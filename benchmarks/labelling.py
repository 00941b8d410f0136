"""The loop from few labels to a fast model: unlabelled rows, a pupil, what to label, wrong labels.

`review` is run beside cleanlab, which must be installed.
"""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, unpack

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.timing import time_interleaved


def banking(data: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    train, test = (pd.read_csv(data / f"banking77/{part}.csv.gz") for part in ("train", "test"))
    return train.sample(frac=1, random_state=seed, ignore_index=True), test


def with_labels(train: pd.DataFrame, each: int) -> pd.DataFrame:
    return train.assign(category=train.category.where(train.groupby("category").cumcount() < each))


def scored(data: pd.DataFrame, test: pd.DataFrame, out: Path, **options: object) -> mltk.Model:
    began = time.perf_counter()
    run = mltk.train("auto", data, target="category", out=out, **options)
    seconds, model = time.perf_counter() - began, mltk.load(mltk.export(run), device="cpu")
    print(f"{out.name}: {model.evaluate(test)['accuracy']:.4f} in {seconds:.0f} s", flush=True)
    return model


def unlabelled(data: Path, scratch: Path, seed: int) -> None:
    """Ten labels a class. Each model is trained by a command of its own, with the default time."""
    train, test = banking(data, seed)
    few = with_labels(train, 10)
    scored(few.dropna(), test, scratch / "labels alone", seed=seed)
    scored(few, test, scratch / "frozen, with the others", seed=seed, freeze=True)
    models = {
        "teacher": scored(few, test, scratch / "with the others", seed=seed),
        "pupil": scored(few, test, scratch / "pupil", seed=seed, max_latency=0.4),
    }
    sessions = {name: Session(model.path.read_bytes(), 1) for name, model in models.items()}
    texts = test.text.sample(64, random_state=0).to_numpy(object)
    typical = texts[[np.argsort(list(map(len, texts)))[32]]]
    for batch in (typical, texts):
        calls = {name: functools.partial(s.run, {"text": batch}) for name, s in sessions.items()}
        print(f"ms for {len(batch)}, on one thread: {time_interleaved(calls, 9)}")
    print({name: f"{model.path.stat().st_size / 1e6:.1f} MB" for name, model in models.items()})


def choosing(data: Path, scratch: Path, seed: int) -> None:
    """From two labels a class to 770, 77 at a time. The encoder is frozen, and reads only those."""
    train, test = banking(data, seed)
    first = with_labels(train, 2).category.notna()

    def model_of(known: pd.Series) -> mltk.Model:
        options = {"target": "category", "pretrained": True, "freeze": True, "overwrite": True}
        run = mltk.train("transformer", train[known], out=scratch, **options)
        return mltk.load(mltk.export(run))

    chosen, drawn = first.copy(), first.copy()
    while (wanted := min(77, 770 - chosen.sum())) > 0:
        pile = train.assign(category=train.category.where(chosen))
        chosen[model_of(chosen).predict(pile, to_label=int(wanted))["row"]] = True
    drawn[drawn[~drawn].sample(770 - drawn.sum(), random_state=seed).index] = True
    for name, known in {"chosen": chosen, "random": drawn}.items():
        print(f"{name}: {model_of(known).evaluate(test)['accuracy']:.4f}", flush=True)


def wrong_labels(data: Path, scratch: Path, seed: int) -> None:
    """4% of the labels are swapped for another class. cleanlab gets what its guides suggest."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    photos = sorted((unpack(data, "flowers", scratch).parent / "train").glob("*/*.jpg"))
    flowers = pd.DataFrame({"file": list(map(str, photos)), "y": [p.parent.name for p in photos]})
    soybean = pd.read_csv(data / "soybean/soybean.csv").rename(columns={"class": "y"})
    frozen = {"pretrained": True, "freeze": True}
    cases = {
        "banking77": (
            banking(data, seed)[0].rename(columns={"category": "y"}),
            "transformer",
            frozen,
        ),
        "flowers": (flowers, "cnn", frozen),
        "soybean": (soybean, "auto", {"max_time": 60}),
    }
    for name, (frame, family, options) in cases.items():
        random, (truth, classes) = np.random.default_rng(seed), pd.factorize(frame["y"])
        swapped = random.choice(len(frame), round(0.04 * len(frame)), replace=False)
        labels = truth.copy()
        labels[swapped] += random.integers(1, len(classes), len(swapped))
        labels %= len(classes)
        frame = frame.assign(y=classes[labels])
        run = mltk.train(family, frame, target="y", out=scratch / f"run-{name}", **options)
        began = time.perf_counter()
        ours = mltk.review(run, data=frame)["row"].to_numpy()
        seconds = time.perf_counter() - began
        if family == "auto":
            inputs = pd.get_dummies(frame.drop(columns="y")).to_numpy(float)
            theirs = cleanlab_ranking(HistGradientBoostingClassifier(), inputs, labels)
        else:  # The vectors of the same published encoder.
            answers = mltk.load(mltk.export(run, embedding=True)).predict(frame)
            vectors = answers.filter(like="embedding").to_numpy()
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            theirs = cleanlab_ranking(LogisticRegression(max_iter=400), vectors, labels)
        found = [np.isin(rows[: len(swapped)], swapped).sum() for rows in (ours, theirs)]
        shares = " and ".join(f"{count / len(swapped):.3f}" for count in found)
        print(f"{name}, of the first {len(swapped)}: {shares} for cleanlab; {seconds:.0f} s")


def cleanlab_ranking(model: object, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from cleanlab.rank import get_label_quality_scores
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(model, inputs, labels, cv=folds, method="predict_proba")
    return np.argsort(get_label_quality_scores(labels, chances))


if __name__ == "__main__":
    parser = arguments(__doc__, ["unlabelled", "choosing", "wrong_labels"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for case in given.only:
        with tempfile.TemporaryDirectory() as folder:
            globals()[case](given.data, Path(folder), given.seed)
