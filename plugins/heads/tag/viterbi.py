"""The likeliest sequence of tags in which every step is legal, in numpy and as a graph.

The tag `edge`, an O, stands before a sequence, after it, and at its padding.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import MASK, Array

if TYPE_CHECKING:
    from mltk.plugins import GraphBuilder, Value

_BARRED = np.float32(-1e9)


def decode(logits: Array, legal: Array, edge: int) -> Array:
    """Return a tag for each row of one sequence's `logits`."""
    greedy: Array = logits.argmax(1)
    if legal[[edge, *greedy], [*greedy, edge]].all():
        return greedy
    penalties = np.where(legal, 0, -np.inf)
    best, pointers = penalties[edge] + logits[0], []
    for row in logits[1:]:
        candidates = best[:, None] + penalties
        pointers.append(candidates.argmax(0))
        best = candidates.max(0) + row
    path = [(best + penalties[:, edge]).argmax()]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return np.array(path[::-1])


def decode_in_onnx(graph: GraphBuilder, logits: Value, legal: Array, edge: int) -> Value:
    """Add the nodes from logits `[batch, length, tags]` to tags `[batch, length]`.

    A greedy path that is legal is the best one. So the loops, whose steps take most of the time,
    are cut to one step unless some sequence of the batch needs them.
    """
    from mltk.plugins import do_while, ints, op, take, where

    scores, mask, count = logits, graph.named[MASK], len(legal)
    only_edge = np.where(np.arange(count) == edge, np.float32(0), _BARRED)
    scores = where(mask.unsqueeze(2), scores - scores.max(2).unsqueeze(2), only_edge)
    greedy = scores.op("ArgMax", axis=2, keepdims=0)
    before, after = (greedy.op("Pad", ints(0, n, 0, 1 - n), edge) for n in (1, 0))
    needed = take((~legal).ravel().astype(np.int64), before * count + after).max()
    steps = (scores.size(1) - 1) * needed + 1
    penalties = np.where(legal, np.float32(0), _BARRED)

    def forward(step: Value, best: Value) -> list[Value]:
        candidates = best.unsqueeze(2) + penalties  # [batch, before, after]
        best = candidates.max(1) + op("Gather", scores, step, axis=1)
        return [steps > step + 1, best, candidates.op("ArgMax", axis=1, keepdims=0)]

    start = op("Expand", only_edge, op("Shape", scores.max(1)))
    best, pointers = do_while(forward, start, stacked=1)

    def backward(step: Value, tags: Value) -> list[Value]:
        earlier = op("GatherElements", pointers[(step + 1) * -1], tags, axis=1)
        return [steps > step + 1, earlier, tags.reshape(-1)]

    last = (best + penalties[:, edge]).op("ArgMax", axis=1)
    backwards = do_while(backward, last, stacked=1)[1].op("Transpose", perm=[1, 0])
    path = backwards.op("Slice", ints(-1), ints(np.iinfo(np.int64).min), ints(1), ints(-1))
    return where(needed > 0, path, greedy)  # A path of one step is broadcast, and not chosen.
