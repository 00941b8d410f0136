"""IBM model 2 with a prior for the diagonal (Brown et al., 1993; Dyer et al., 2013).

    P(target token j comes from source token i)  ~  t(y_j | x_i) exp(-tension |i/S - j/T|)

t is learnt by expectation-maximisation. A row is divided by how often its source token occurs,
and need not sum to 1, so a token that yields nothing is not made to collect others' outputs.
"""

import torch
from torch import Tensor

from mltk.plugins import Dataset, MltkError, real_positions

_TENSION, _ITERATIONS = 4.0, 5
_MAX_ENTRIES = 200_000_000  # The limit on the size of the table t.


class Aligner:
    """Aligns target tokens to source tokens. Before `fit`, it goes by the diagonal prior alone."""

    def __init__(self, sources: int, targets: int) -> None:
        if sources * targets > _MAX_ENTRIES:
            raise MltkError("The vocabularies are too large to align. Pass --vocabulary 8000.")
        self._size = (sources, targets)
        self._table: Tensor | None = None

    def fit(self, data: Dataset) -> None:
        for _ in range(_ITERATIONS):
            counts: Tensor | None = None
            seen: Tensor | int = 0
            for (source, lengths), target in data.batches(512):
                shares = self.posterior(source, real_positions(lengths, source.shape[1]), target)
                counts = shares.new_zeros(self._size) if counts is None else counts
                cells = self._cells(source, target).flatten()
                counts.view(-1).index_add_(0, cells, shares.flatten())
                seen = seen + source.flatten().bincount(minlength=self._size[0])
            assert counts is not None
            self._table = counts.div_(torch.as_tensor(seen)[:, None] + 1)

    def posterior(self, source: Tensor, real: Tensor, target: Tensor) -> Tensor:  # -> [B, T, S]
        given = target > 0
        across, down = (
            (m.cumsum(1) - 0.5) / m.sum(1, keepdim=True).clamp(min=1) for m in (real, given)
        )
        prior = (-_TENSION * (across[:, None] - down[..., None]).abs()).exp() * real[:, None]
        if self._table is not None:
            prior = prior * (self._table.view(-1)[self._cells(source, target)] + 1e-9)
        return prior / prior.sum(2, keepdim=True).clamp(min=1e-30) * given[..., None]

    def fertilities(self, source: Tensor, real: Tensor, target: Tensor) -> Tensor:  # -> [B, S]
        """Count how many target tokens come from each source token."""
        origins = self.posterior(source, real, target).argmax(2)
        return torch.zeros_like(source).scatter_add_(1, origins, (target > 0).long())

    def _cells(self, source: Tensor, target: Tensor) -> Tensor:
        return source[:, None] * self._size[1] + target[..., None]
