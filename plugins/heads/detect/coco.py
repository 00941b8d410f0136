"""Average precision as the COCO benchmark defines it (Lin et al., 2014)."""

import numpy as np

from mltk.plugins import Array
from mltk.plugins.heads.detect.suppression import areas, intersections

IOUS = np.linspace(0.5, 0.95, 10)
SIZES = {
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}
FALSE, IGNORED = -1, -2  # Any other match is the place of the true box that was found.
_RECALLS = np.linspace(0, 1, 101)


def _of_each_size(boxes: Array) -> Array:  # [..., 4] -> [..., sizes]
    low, high = np.array(list(SIZES.values())).T
    area = areas(boxes.astype(float))[..., None]
    return np.asarray((low <= area) & (area <= high))


def counting(truth: Array) -> Array:
    """Return `[..., boxes, sizes]`: whether each true box is to be found."""
    return np.asarray(_of_each_size(truth["boxes"]) & (truth["crowds"] == 0)[..., None])


def match(candidates: Array, truth: Array) -> Array:
    """Return `[candidates, sizes, IoUs]` for one photo, whose candidates are best first.

    Each takes the free true box of its class that it overlaps most, and one that counts if it can.
    """
    boxes, count = candidates[:, :4].astype(float), int((truth["classes"] >= 0).sum())
    true, crowd = truth["boxes"][:count].astype(float), truth["crowds"][:count] > 0
    shared, own = intersections(boxes, true), areas(boxes)[:, None]
    overlaps = shared / np.where(crowd, own, own + areas(true) - shared).clip(1e-12)
    overlaps *= candidates[:, 5:] == truth["classes"][:count]

    matches = np.where(_of_each_size(boxes), FALSE, IGNORED).astype(np.int16)
    matches = matches[..., None].repeat(len(IOUS), 2)
    counts = counting(truth)[:count].T[:, None]  # [sizes, 1, true boxes]
    free = np.ones((len(SIZES), len(IOUS), count), bool)
    for place in np.flatnonzero((overlaps >= IOUS[0]).any(1)):
        merits = (free & (overlaps[place] >= IOUS[:, None])) * (overlaps[place] + counts)
        best = count - 1 - merits[..., ::-1].argmax(2)  # Of equal ones, the last.
        size, level = np.nonzero(merits.any(2))
        found = best[size, level]
        matches[place, size, level] = np.where(counts[size, 0, found], found, IGNORED)
        free[size, level, found] = crowd[found]
    return matches


def average_precision(candidates: Array, matches: Array, truth: Array, classes: int) -> Array:
    """Return `[classes, sizes, IoUs]`, with NaN where there is no true box."""
    result, counts = np.full((classes, len(SIZES), len(IOUS)), np.nan), counting(truth)
    for number in range(classes):
        own = (candidates[..., 5] == number) & (candidates[..., 4] > 0)
        ranked = matches[own][np.argsort(-candidates[own][:, 4], kind="stable")]
        hits = (ranked >= 0).cumsum(0)
        precision = hits / (ranked != IGNORED).cumsum(0).clip(1)
        best_later = np.maximum.accumulate(precision[::-1])[::-1]
        for size, total in enumerate(counts[truth["classes"] == number].sum(0)):
            for level in range(len(IOUS) if total else 0):
                reached = np.searchsorted(hits[:, size, level] / total, _RECALLS)
                reached = reached[reached < len(ranked)]
                result[number, size, level] = best_later[reached, size, level].sum() / len(_RECALLS)
    return result
