"""Layers that turn a table's two tensors into one matrix of features."""

import numpy as np
import torch
from torch import Tensor, nn

from mltk.core.kinds.table.shape import TableShape

_MOST_PIECES = 2048  # Over all columns. A wide table gets fewer bins a column.


class PiecewiseLinear(nn.Module):
    """Piecewise-linear encoding of numbers (Gorishniy et al., 2022).

        e_t(x) = clamp((x - b_t) / (b_{t+1} - b_t), 0, 1) - 1/2

    A linear layer over these can draw any broken line through the bin edges b, so the network
    need not spend its units on bending single columns. Columns with fewer bins are padded with 0.
    """

    slope: Tensor
    offset: Tensor

    def __init__(self, shape: TableShape, bins: int) -> None:
        super().__init__()
        self.bins = min(bins, max(len(number.edges) for number in shape.numbers) - 1)
        slope, offset = np.zeros((2, len(shape.numbers), self.bins), np.float32)
        for column, number in enumerate(shape.numbers):
            picks = np.linspace(0, len(number.edges) - 1, self.bins + 1).round().astype(int)
            edges = np.unique(np.array(number.edges)[picks])
            # Across a thinner bin, float32's rounding of x would decide the answer.
            widths = np.maximum(np.diff(edges), 1e-3 * np.abs(edges[:-1]) + 1e-20)
            slope[column, : len(widths)] = 1 / widths
            offset[column, : len(widths)] = -edges[:-1] / widths - 0.5
        self.register_buffer("slope", torch.from_numpy(slope))
        self.register_buffer("offset", torch.from_numpy(offset))

    def forward(self, numbers: Tensor) -> Tensor:  # [B, N] -> [B, N, bins]
        return torch.addcmul(self.offset, numbers[:, :, None], self.slope).clamp(-0.5, 0.5)


class TableEncoder(nn.Module):
    """`(numbers, categories)` to features `[batch, self.width]`.

    The features are, in order: the scaled numbers; each number over `bins` piecewise-linear bins;
    and each category as a learnt vector of size `embedding` or, if that is 0, one-hot. A category
    that training did not see gives zeros.
    """

    starts: Tensor
    owners: Tensor
    levels: Tensor

    def __init__(self, shape: TableShape, *, bins: int = 0, embedding: int = 0) -> None:
        super().__init__()
        self.has_numbers, self.has_categories = bool(shape.numbers), bool(shape.categories)
        bins = min(bins, _MOST_PIECES // len(shape.numbers)) if shape.numbers else 0
        curved = bins > 1 and any(len(number.edges) > 2 for number in shape.numbers)
        self.pieces = PiecewiseLinear(shape, bins) if curved else None
        self.width = len(shape.numbers) * (1 + (self.pieces.bins if self.pieces else 0))

        sizes = torch.tensor(
            [len(category.levels) for category in shape.categories], dtype=torch.long
        )
        self.vectors = None
        if embedding and shape.categories:
            # One table for all the columns makes one lookup in the exported graph.
            self.register_buffer("starts", (sizes + 1).cumsum(0) - (sizes + 1))
            self.vectors = nn.Embedding(int((sizes + 1).sum()), embedding)
            with torch.no_grad():
                self.vectors.weight.mul_(0.5)[self.starts] = 0
            self.width += len(sizes) * embedding
        elif shape.categories:
            self.register_buffer("owners", torch.repeat_interleave(sizes))
            self.register_buffer(
                "levels", torch.cat([torch.arange(size) + 1 for size in sizes.tolist()])
            )
            self.width += int(sizes.sum())

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        parts = [numbers] if self.has_numbers else []
        if self.pieces is not None:
            parts.append(self.pieces(numbers).flatten(1))
        if self.vectors is not None:
            parts.append(self.vectors(categories + self.starts).flatten(1))
        elif self.has_categories:
            parts.append((categories.index_select(1, self.owners) == self.levels).to(numbers.dtype))
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
