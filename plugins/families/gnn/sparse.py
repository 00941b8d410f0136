"""Products with a sparse matrix, for training.

`embedding_bag` is such a product by another name. It is as fast as a CSR tensor's on the CPU,
and is not in beta.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_CHUNK = 2**16  # Entries whose gradient is worked out at once, which bounds the memory.


class Pattern:
    """Where the entries of a matrix `[height, width]` are, in order of row."""

    def __init__(self, rows: Tensor, columns: Tensor, height: int, width: int) -> None:
        self.rows, self.columns, self.height, self.width = rows, columns, height, width
        self.starts = torch.searchsorted(rows, torch.arange(height, device=rows.device))

    @functools.cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """Return the transpose's pattern, and the permutation that reorders entries for it."""
        rows, order = self.columns.sort(stable=True)
        return Pattern(rows, self.rows[order], self.width, self.height), order

    def matmul(self, entries: Tensor, dense: Tensor) -> Tensor:  # [E], [width, D] -> [height, D]
        product: Tensor = _Product.apply(self, entries, dense)  # type: ignore[no-untyped-call]
        return product


class _Product(torch.autograd.Function):
    """The gradient is a product with the transpose, which is sorted once and not at every step."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, entries: Tensor, dense: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(entries, dense)
        weights, rows = entries.detach().contiguous(), dense.detach().contiguous()
        return embedding_bag(
            pattern.columns, rows, pattern.starts, mode="sum", per_sample_weights=weights
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        pattern, (entries, dense) = ctx.pattern, ctx.saved_tensors
        grad_entries = grad_dense = None
        if ctx.needs_input_grad[1]:
            parts = zip(pattern.rows.split(_CHUNK), pattern.columns.split(_CHUNK), strict=True)
            grad_entries = torch.cat(
                [(gradient.index_select(0, r) * dense.index_select(0, c)).sum(1) for r, c in parts]
            )
        if ctx.needs_input_grad[2]:
            transposed, order = pattern.transposed
            grad_dense = transposed.matmul(entries.index_select(0, order), gradient)
        return None, grad_entries, grad_dense


@dataclass(frozen=True)
class Sparse:
    """A matrix that is mostly 0, such as which words each node has."""

    pattern: Pattern
    entries: Tensor

    @staticmethod
    def of(dense: Tensor) -> Sparse:
        rows, columns = dense.nonzero().T.contiguous()
        return Sparse(Pattern(rows, columns, *dense.shape), dense[rows, columns])

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.pattern.matmul(self.entries, dense)
