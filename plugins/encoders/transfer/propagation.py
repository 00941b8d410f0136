"""Gives unlabelled examples soft labels, by spreading a probe's answers over their neighbours.

This is label spreading (Zhou et al., 2004), started from a classifier's answers and followed by
a new classifier, as in Iscen et al. (2019).
"""

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, one_hot

from mltk.plugins import Head
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.probe import Encoded

_NEIGHBOURS = 10
_FROM_NEIGHBOURS, _STEPS = 0.8, 5
_SHARPENING = (4, 2)  # Of each round: the power to which the probabilities are raised.
_BLOCK = 1024
REPEATS = 3  # How many times a true label counts.
SHARPER = 5  # With so many more labels, a probe needs a penalty that is this many times lower.


def with_pseudo_labels(
    known: Encoded, vectors: Tensor, head: Head, loss: probe.Loss, penalty: float
) -> Encoded:
    """Return the `known` examples, repeated, and after them the `vectors` with soft targets."""
    truth, count = one_hot(known.target, head.outputs).float(), len(known)
    every = torch.cat([known.vectors, vectors])
    every = probe.standardised(every)
    graph = _transitions(every)
    fitted = Encoded(every[:count], truth)
    order = torch.cat([*[torch.arange(count)] * REPEATS, torch.arange(count, len(every))])
    for power in _SHARPENING:
        layer = probe.fit_layer(fitted, loss, penalty, head.outputs)
        start = head.soft_target(linear(every, *layer).detach())
        assert start is not None
        start[:count] = truth
        spread = start
        for _ in range(_STEPS):
            spread = start.lerp(graph @ spread, _FROM_NEIGHBOURS)
            spread[:count] = truth
        soft = (power * spread.clamp(min=1e-12).log()).softmax(1)
        fitted, penalty = Encoded(every, soft).take(order), penalty / SHARPER
    return Encoded(torch.cat([known.vectors, vectors])[order], fitted.target)


def _transitions(vectors: Tensor) -> Tensor:
    """Return the sparse matrix that averages over each example's neighbours, in both directions."""
    unit, count = normalize(vectors), len(vectors)
    most = min(_NEIGHBOURS, count - 1)
    found = [(block @ unit.T).topk(most + 1) for block in unit.split(_BLOCK)]  # Itself is first.
    likeness, places = (torch.cat(side)[:, 1:].flatten() for side in zip(*found, strict=True))
    owners = torch.arange(count, device=unit.device).repeat_interleave(most)
    edges = torch.stack([torch.cat([owners, places]), torch.cat([places, owners])])
    weights = likeness.clamp(min=1e-3).pow(3).repeat(2)
    totals = weights.new_zeros(count).index_add(0, edges[0], weights)
    shares = weights / totals[edges[0]]
    return torch.sparse_coo_tensor(edges, shares, (count, count), check_invariants=False).coalesce()
