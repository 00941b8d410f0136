"""Ensemble selection (Caruana et al., 2004): weights for members, from out-of-fold outputs."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_STEPS = 30  # A weight is a multiple of about one in this many.
_WORTH = 3e-4  # A member stays only if the loss would be higher by this share without it,
_CHEAP = 0.1  # and by as much again for each so many milliseconds that it costs beyond the first.

Loss = Callable[[Tensor], float]


def select(
    outputs: Sequence[Tensor], loss: Loss, costs: Sequence[float], budget: float = math.inf
) -> tuple[list[float], float]:
    """Return a weight for each member, and the loss of their weighted mean.

    Those with a weight take no more than `budget` milliseconds. If none fits, the loss is infinite.
    """
    chosen, least = _greedy(outputs, loss, costs, budget, range(len(outputs)))
    for member in sorted(chosen, key=lambda member: -costs[member]):
        if member in chosen and len(chosen) > 1:
            fewer, higher = _greedy(outputs, loss, costs, budget, sorted(chosen.keys() - {member}))
            if higher <= least + _WORTH * max(1, costs[member] / _CHEAP) * abs(least):
                chosen, least = fewer, higher
    return [chosen.get(member, 0.0) for member in range(len(outputs))], least


def _greedy(
    outputs: Sequence[Tensor],
    loss: Loss,
    costs: Sequence[float],
    budget: float,
    members: Sequence[int],
) -> tuple[dict[int, float], float]:
    """Add, again and again, the member that makes the mean best; keep the best of those means."""
    picks: list[int] = []
    total, best, least = torch.zeros_like(outputs[0]), picks, math.inf
    for count in range(1, _STEPS + 1):
        losses = {
            member: loss((total + outputs[member]) / count)
            for member in members
            if sum(costs[other] for other in {*picks, member}) <= budget
        }
        if not losses:
            break
        pick = min(losses, key=losses.__getitem__)
        picks, total = [*picks, pick], total + outputs[pick]
        if losses[pick] < least:
            best, least = picks, losses[pick]
    return {member: best.count(member) / len(best) for member in sorted(set(best))}, least
