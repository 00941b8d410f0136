"""Layers that turn a table's two tensors into one matrix of features."""

import numpy as np
import torch
from torch import Tensor, nn

from mltk.plugins.kinds.table.shape import TableShape

_MOST_PIECES = 4096  # Over all number columns: a wide table gets fewer bins for each.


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
        self.register_buffer("slope", torch.from_numpy(slope)[:, None])
        self.register_buffer("offset", torch.from_numpy(offset)[:, None])

    def forward(self, columns: Tensor) -> Tensor:  # [N, B, 1] -> [N, B, bins]
        return torch.addcmul(self.offset, columns, self.slope).clamp(-0.5, 0.5)


class NumberVectors(nn.Module):
    """A learnt vector for each number: x v + e(x) W, with a v and a W for each column.

    W starts at zero, so a model begins smooth and bends a column only where the data asks.
    """

    def __init__(self, shape: TableShape, bins: int, size: int) -> None:
        super().__init__()
        self.pieces = PiecewiseLinear(shape, bins)
        self.straight = nn.Parameter(0.5 * torch.randn(len(shape.numbers), size))
        self.bent = nn.Parameter(torch.zeros(len(shape.numbers), self.pieces.bins, size))
        self.width = len(shape.numbers) * size

    def forward(self, numbers: Tensor) -> Tensor:  # [B, N] -> [B, N * size]
        if self.pieces.bins == 1:  # A wide table. Thousands of tiny products would be slow.
            piece = torch.addcmul(self.pieces.offset[:, 0, 0], numbers, self.pieces.slope[:, 0, 0])
            bent = piece.clamp(-0.5, 0.5)[:, :, None] * self.bent[:, 0]
            return torch.addcmul(bent, numbers[:, :, None], self.straight).flatten(1)
        columns = numbers.T[:, :, None]
        vectors = torch.baddbmm(columns * self.straight[:, None], self.pieces(columns), self.bent)
        return vectors.transpose(0, 1).flatten(1)


class CategoryVectors(nn.Module):
    """A learnt vector for each level. One table for all columns makes one lookup in a graph."""

    starts: Tensor

    def __init__(self, shape: TableShape, size: int) -> None:
        super().__init__()
        rows = torch.tensor([1 + len(category.levels) for category in shape.categories])
        self.register_buffer("starts", rows.cumsum(0) - rows)
        self.table = nn.Embedding(int(rows.sum()), size)
        with torch.no_grad():
            self.table.weight.mul_(0.5)[self.starts] = 0  # Unseen levels start in the middle.
        self.width = len(rows) * size

    def forward(self, categories: Tensor) -> Tensor:  # [B, C] -> [B, C * size]
        vectors: Tensor = self.table(categories + self.starts)
        return vectors.flatten(1)


class OneHot(nn.Module):
    """A column for each level. A level that training did not see gives zeros."""

    owners: Tensor
    levels: Tensor

    def __init__(self, shape: TableShape) -> None:
        super().__init__()
        sizes = [len(category.levels) for category in shape.categories]
        self.register_buffer("owners", torch.repeat_interleave(torch.tensor(sizes)))
        self.register_buffer("levels", torch.cat([torch.arange(size) + 1 for size in sizes]))
        self.width = sum(sizes)

    def forward(self, categories: Tensor) -> Tensor:  # [B, C] -> [B, all levels]
        return (categories.index_select(1, self.owners) == self.levels).float()


class TableEncoder(nn.Module):
    """`(numbers, categories)` to features `[batch, self.width]`: first numbers, then categories.

    By default nothing is learnt: numbers stay as they were scaled, and categories are one-hot.
    With `embedding`, each category becomes a learnt vector of that size. With `bins` too, so does
    each number, from its scaled value and that many piecewise-linear bins.
    """

    def __init__(self, shape: TableShape, *, bins: int = 0, embedding: int = 0) -> None:
        super().__init__()
        count = len(shape.numbers)
        self.numbers: nn.Module | None = nn.Identity() if count else None
        self.width = count
        if count and bins and embedding:
            bins = max(1, min(bins, _MOST_PIECES // count))
            self.numbers = NumberVectors(shape, bins, embedding)
            self.width = self.numbers.width
        self.categories: CategoryVectors | OneHot | None = None
        if shape.categories:
            self.categories = CategoryVectors(shape, embedding) if embedding else OneHot(shape)
            self.width += self.categories.width

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        pairs = ((self.numbers, numbers), (self.categories, categories))
        parts: list[Tensor] = [layer(tensor) for layer, tensor in pairs if layer is not None]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
