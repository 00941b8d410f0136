"""COCO's outlines as pixels."""

from typing import Any

import numpy as np

from mltk.plugins import Array, MltkError


def rasterize(outline: Any, width: int, height: int) -> Array:
    """Return the mask `[height, width]` of some polygons, or of run lengths."""
    if isinstance(outline, list):
        mask = np.zeros((height, width), bool)
        for points in (np.reshape(polygon, (-1, 2)) for polygon in outline):
            corners = np.floor(points.min(0)), np.ceil(points.max(0))
            (x1, y1), (x2, y2) = np.clip(corners, 0, (width, height)).astype(int)
            mask[y1:y2, x1:x2] |= _inside(points - (x1, y1), x2 - x1, y2 - y1)
        return mask
    counts = outline.get("counts", [])
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if (runs < 0).any() or runs.sum() != width * height:
        raise MltkError(f"An object's run lengths do not fill its photo of {width}x{height}.")
    return np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(width, height).T


def _inside(points: Array, width: int, height: int) -> Array:
    """Mask the pixels whose centres have an odd number of edges to their left.

    Pillow would also fill those that an edge touches, which doubles a thin crack's width.
    """
    (x1, y1), (x2, y2) = (np.roll(points, n, 0).T for n in (0, 1))
    centres = np.arange(height)[:, None] + 0.5
    rows, edges = np.nonzero((y1 <= centres) != (y2 <= centres))
    along = (rows + 0.5 - y1[edges]) / (y2 - y1)[edges]
    columns = np.ceil(x1[edges] + along * (x2 - x1)[edges] - 0.5).clip(0, width).astype(int)
    crossings = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _unpacked(text: str) -> list[int]:
    """Read signed numbers in groups of five bits. From the fourth on, each is a difference."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code & 16) >> 4 << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
