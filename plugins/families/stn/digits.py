"""The built-in example: scikit-learn's 8x8 digits, each somewhere in a larger image."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from mltk.plugins import Example

_SIDE, _COUNT = 20, 1000


def translated_digits(task: str) -> Example:
    digits = load_digits()
    images = np.zeros((_COUNT, _SIDE, _SIDE), int)
    corners = np.random.default_rng(0).integers(0, _SIDE - 7, (_COUNT, 2))
    for image, digit, (top, left) in zip(images, digits.images, corners, strict=False):
        image[top : top + 8, left : left + 8] = digit * 255 // 16
    frame = pd.DataFrame(images.reshape(_COUNT, -1)).add_prefix("pixel")
    if task == "regress":
        return Example("digits", frame.assign(ink=frame.sum(axis=1) / 255), {"target": "ink"})
    frame = frame.assign(digit=digits.target[:_COUNT])
    return Example("digits", frame, {"target": "digit", "glimpse": 12})
