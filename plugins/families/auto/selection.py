"""Weights for the members of an ensemble, from their out-of-fold outputs.

    minimise  rows * loss(sum_m w_m y_m) / least loss of one member  +  k sum_m w_m log w_m

Few rows cannot tell good members apart, and the weights with the least loss would follow chance.
The second term draws them towards the plain mean, and counts for less the more rows there are.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mltk.plugins import minimise

_SHRINKING = 15  # k
_LEAST_WEIGHT = 0.03
_WORTH = 2e-4  # A member stays only if the objective would be higher by this share without it,
_CHEAP = 0.2  # and by as much again for each so many milliseconds that it costs beyond the first.

Loss = Callable[[Tensor], Tensor]


def select(
    outputs: Sequence[Tensor], loss: Loss, costs: Sequence[float], budget: float = math.inf
) -> tuple[list[float], float]:
    """Return a weight for each member, and the loss of their weighted mean.

    Those with a weight take no more than `budget` milliseconds. If none fits, the loss is infinite.
    """
    kept = [member for member, cost in enumerate(costs) if cost <= budget]
    if not kept:
        return [0.0] * len(outputs), math.inf
    stacked = torch.stack(list(outputs))
    least = max(abs(min(float(loss(outputs[member])) for member in kept)), 1e-6)

    def objective(shares: Tensor, members: list[int]) -> Tensor:
        weights = shares.new_zeros(len(outputs)).index_put((torch.tensor(members),), shares)
        blended = torch.tensordot((weights / shares.sum()).to(stacked.dtype), stacked, 1)
        entropy: Tensor = torch.special.entr(shares / shares.sum()).sum()
        return loss(blended) / least - _SHRINKING / len(blended) * entropy

    def fitted(members: list[int], start: Tensor) -> Tensor:
        shares = minimise(lambda s: objective(s, members), start, low=1e-6, tolerance=1e-7)
        return shares / shares.sum()

    shares = fitted(kept, torch.full((len(kept),), 1 / len(kept)))
    while len(kept) > 1:
        now = objective(shares, kept)
        fewer = [[place for place in range(len(kept)) if place != n] for n in range(len(kept))]
        rises = [float(objective(shares[own], [kept[p] for p in own]) - now) for own in fewer]
        too_slow = sum(costs[member] for member in kept) > budget
        floor = 1e-6 if too_slow else _CHEAP
        worths = [rise * _CHEAP / max(costs[m], floor) for rise, m in zip(rises, kept, strict=True)]
        needless = too_slow or min(worths) <= _WORTH
        if not needless and shares.min() >= _LEAST_WEIGHT:
            break
        own = fewer[worths.index(min(worths)) if needless else int(shares.argmin())]
        kept = [kept[place] for place in own]
        shares = fitted(kept, shares[own] / shares[own].sum())
    weights = torch.zeros(len(outputs)).index_put((torch.tensor(kept),), shares)
    return weights.tolist(), float(loss(torch.tensordot(weights, stacked, 1)))
