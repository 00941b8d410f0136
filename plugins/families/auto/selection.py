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
) -> list[float]:
    """Return a weight for each member.

    Those with a weight take no more than `budget` milliseconds. If none fits, all are 0.
    """
    alone = {m: float(loss(outputs[m])) for m, cost in enumerate(costs) if cost <= budget}
    if not alone:
        return [0.0] * len(outputs)
    stacked = torch.stack(list(outputs))
    least = max(abs(min(alone.values())), 1e-6)

    def objective(shares: Tensor, members: list[int]) -> Tensor:
        weights = shares.new_zeros(len(outputs)).index_put((torch.tensor(members),), shares)
        blended = torch.tensordot((weights / shares.sum()).to(stacked.dtype), stacked, 1)
        entropy: Tensor = torch.special.entr(shares / shares.sum()).sum()
        return loss(blended) / least - _SHRINKING / len(blended) * entropy

    def fitted(members: list[int], start: Tensor) -> Tensor:
        shares = minimise(lambda s: objective(s, members), start, low=1e-6, tolerance=1e-7)
        return shares / shares.sum()

    def pruned(kept: list[int]) -> tuple[float, list[int], Tensor]:
        """Leave out the member that is worth least, while one is too slow or gains too little."""
        shares = fitted(kept, torch.full((len(kept),), 1 / len(kept)))
        while len(kept) > 1:
            now, places = objective(shares, kept), range(len(kept))
            fewer = [[place for place in places if place != n] for n in places]
            rises = [float(objective(shares[own], [kept[p] for p in own]) - now) for own in fewer]
            too_slow = sum(costs[member] for member in kept) > budget
            floor = 1e-6 if too_slow else _CHEAP
            worths = [rises[p] * _CHEAP / max(costs[kept[p]], floor) for p in places]
            needless = too_slow or min(worths) <= _WORTH
            if not needless and shares.min() >= _LEAST_WEIGHT:
                break
            own = fewer[worths.index(min(worths)) if needless else int(shares.argmin())]
            kept = [kept[place] for place in own]
            shares = fitted(kept, shares[own] / shares[own].sum())
        return float(objective(shares, kept)), kept, shares

    # Pruning by time may lose a slow member that is the best, so the best that fit are tried too.
    best_first: list[int] = []
    for member in sorted(alone, key=alone.__getitem__):
        if sum(costs[other] for other in (*best_first, member)) <= budget:
            best_first.append(member)
    starts = [list(alone)] if len(best_first) == len(alone) else [list(alone), best_first]
    _, kept, shares = min(map(pruned, starts), key=lambda result: result[0])
    weights = torch.zeros(len(outputs)).index_put((torch.tensor(kept),), shares)
    return weights.tolist()
