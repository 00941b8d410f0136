"""Does a spatial transformer beat a CNN of equal cost on digits that are lost in clutter?

Each MNIST digit is placed several times on a 60x60 canvas among 8x8 scraps of other digits. All
placements of a digit are on one side of each split, and scraps come from the same side.
"""

import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import arguments, measure, split
from torch.utils.flop_counter import FlopCounterMode

from mltk.core.trained import load_trained

SIDE, SCRAP, SCRAPS, PLACEMENTS = 60, 8, 6, 4
MODELS = {"cnn": {"widths": (12, 24, 48, 96)}, "stn": {}}


def cluttered(digits: pd.DataFrame, placements: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    pixels = digits.drop(columns="label").to_numpy(np.uint8).reshape(-1, 28, 28)
    origins = np.tile(np.arange(len(digits)), placements)
    canvases = np.zeros((len(origins), SIDE, SIDE), np.uint8)
    for canvas, origin in zip(canvases, origins, strict=True):
        pieces = [pixels[origin]]
        for other in random.integers(len(pixels), size=SCRAPS):
            top, left = random.integers(6, 15, 2)  # From the middle, where the ink is.
            pieces.append(pixels[other, top : top + SCRAP, left : left + SCRAP])
        for piece in pieces:
            top, left = random.integers(0, SIDE - len(piece) + 1, 2)
            area = canvas[top : top + len(piece), left : left + len(piece)]
            np.maximum(area, piece, out=area)
    frame = pd.DataFrame(canvases.reshape(len(canvases), -1)).add_prefix("pixel")
    return frame.assign(label=digits["label"].to_numpy()[origins], digit=origins)


def multiplications(run: Path) -> float:
    """In millions, for one image."""
    with FlopCounterMode(display=False) as counter:
        load_trained(run).model(torch.zeros(1, 1, SIDE, SIDE))
    return counter.get_total_flops() / 2e6


def main() -> None:
    parser = arguments(__doc__, list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
    given = parser.parse_args()
    train, test = split(pd.read_csv(given.data / "mnist_5k/mnist_5k.csv.gz"))
    train, test = cluttered(train, PLACEMENTS, 0), cluttered(test, PLACEMENTS, 1)
    for family in given.only:
        errors = []
        for seed in range(given.seeds):
            out = given.runs / f"{family}-clutter-{seed}"
            options = {"target": "label", "group": "digit", "seed": seed, **MODELS[family]}
            scores = measure(family, train, test, out, **options)
            errors.append(100 * (1 - scores["accuracy"]))
            print(
                f"{family}, seed {seed}: {errors[-1]:.2f}% errors, {scores['seconds']:.0f} s",
                flush=True,
            )
        print(
            f"{family}: {statistics.mean(errors):.2f}% errors; "
            f"{multiplications(out):.1f} M multiplications"
        )


if __name__ == "__main__":
    main()
