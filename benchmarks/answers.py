"""Ranges, calibration, several labels and entities, each scored on the exported file."""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, measure

import mltk

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TABLES = {
    "california": ("california_housing/housing.csv", "median_house_value"),
    "ames": ("ames/AmesHousing.csv.gz", "SalePrice"),
}


def ranges(data: Path, name: str, family: str, splits: int, folder: Path) -> None:
    """The peer is the narrowest constant width that covers as many of the very test rows."""
    file, target = TABLES[name]
    frame = pd.read_csv(data / file)
    pooled = []
    for split in range(splits):
        held = frame.index % 5 == split
        test = frame[held]
        scores = measure(family, frame[~held], test, folder, target=target, interval=0.9)
        answers = mltk.load(folder).predict(test)
        errors = np.abs(answers["prediction"] - test[target])
        answers["inside"] = test[target].between(answers["lower"], answers["upper"])
        answers["tenth"] = pd.qcut(answers["prediction"].rank(method="first"), 10, labels=False)
        pooled.append(answers.eval("width = upper - lower"))
        constant = 2 * errors.quantile(scores["coverage"])
        print(
            f"{name}, {family}, split {split}: coverage {scores['coverage']:.3f} of 0.9; "
            f"mean width {scores['mean_width']:,.0f}, constant {constant:,.0f}; "
            f"RMSE {scores['rmse']:,.0f}",
            flush=True,
        )
    whole = pd.concat(pooled)
    tenths = whole.groupby("tenth")["inside"].mean()
    print(
        f"{name}, {family}, pooled: coverage {whole['inside'].mean():.3f}, in each tenth of the "
        f"prediction {tenths.min():.3f} to {tenths.max():.3f}; "
        f"mean width {whole['width'].mean():,.0f}",
        flush=True,
    )


def calibration(data: Path, name: str, folder: Path) -> None:
    if name == "sst2":
        sst = data / "sst2"
        scores = measure("rnn", sst / "train.tsv", sst / "test.tsv", folder, valid=sst / "dev.tsv")
    else:
        with tarfile.open(data / "cifar10_6k/cifar10_6k.tar.gz") as archive:
            archive.extractall(folder.parent, filter="data")
        cifar = folder.parent / "cifar10_6k"
        scores = measure("cnn", cifar / "train", cifar / "test", folder)
    print(
        f"{name}: calibration error {scores['calibration_error']:.3f} at a temperature of "
        f"{mltk.load(folder).metadata['head']['temperature']}; accuracy {scores['accuracy']:.3f}",
        flush=True,
    )


def main() -> None:
    parser = arguments(__doc__, [*TABLES, "sst2", "cifar", "goemotions"])
    parser.add_argument("--family", default="mlp", help="for the ranges")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--max-time", type=float, default=1200, help="for goemotions")
    given = parser.parse_args()
    for name in given.only:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "run")
            if name in TABLES:
                ranges(given.data, name, given.family, given.splits, folder)
            elif name != "goemotions":
                calibration(given.data, name, folder)
            else:
                train, dev, test = (
                    given.data / f"{name}/{n}.csv.gz" for n in ("train", "dev", "test")
                )
                options = {"pretrained": MINILM, "task": "multilabel", "max_time": given.max_time}
                scores = measure("transformer", train, test, valid=dev, target="labels", **options)
                print(
                    f"{name}: micro F1 {scores['micro_f1']:.3f}, "
                    f"macro F1 {scores['macro_f1']:.3f}, in {scores['seconds']:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
