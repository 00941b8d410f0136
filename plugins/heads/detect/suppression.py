"""Non-maximum suppression within each class, in numpy and in the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Array

if TYPE_CHECKING:
    from mltk.plugins import Value

OVERLAP = 0.7  # A box goes if its IoU with a better one of its class is above this.
FLOOR = 0.001  # A lower score is not even a candidate.


def intersections(boxes: Array, others: Array) -> Array:  # [n, 4], [m, 4] -> [n, m]
    starts = np.maximum(boxes[:, None, :2], others[:, :2])
    return np.asarray((np.minimum(boxes[:, None, 2:], others[:, 2:]) - starts).clip(0).prod(2))


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:4] - boxes[..., :2]).prod(-1))


def iou(boxes: Array, others: Array) -> Array:
    shared = intersections(boxes, others)
    return np.asarray(shared / (areas(boxes)[:, None] + areas(others) - shared).clip(1e-12))


def select(boxes: Array, scores: Array, most: int) -> Array:
    """Return `[most, 6]`: the best boxes with their scores and classes, and then zeros."""
    overlapping, gone = iou(boxes, boxes) > OVERLAP, scores.T <= FLOOR
    kept, count = np.zeros((most, 6), np.float32), 0
    for place in np.argsort(-scores.T.ravel(), kind="stable")[: (~gone).sum()].tolist():
        number, box = divmod(place, len(boxes))
        if not gone[number, box] and count < most:
            kept[count], count = (*boxes[box], scores[box, number], number), count + 1
            gone[number] |= overlapping[box]
    return kept


def add_nodes(boxes: Value, scores: Value, count: int, most: int) -> tuple[Value, Value, Value]:
    """Return the boxes, the scores and the classes of `select`, for a batch of `count` each."""
    from mltk.plugins import ints, op

    by_class = scores.op("Transpose", perm=[0, 2, 1])
    limits = ints(most), np.array([OVERLAP], "f"), np.array([FLOOR], "f")
    chosen = boxes.op("NonMaxSuppression", by_class, *limits)  # [any number, 3], for all photos.
    kept = by_class.full_like(0.0).op("ScatterND", chosen, by_class.op("GatherND", chosen))
    best, places = boxes.graph.ops("TopK", 2, kept.op("Flatten"), ints(most))
    real = best > 0.0
    picked = op("GatherND", boxes, (places % count).unsqueeze(2), batch_dims=1)
    return picked * real.cast("float32").unsqueeze(2), best, places / count * real.cast("int64")
