"""Sums over groups of rows by gathering, since ONNX has no sparse product and slow scatters."""

import torch
from torch import Tensor


def scatter(start: Tensor, index: Tensor, rows: Tensor, how: str) -> Tensor:
    """Reduce each of `rows` `[K, D]` into the row of `start` `[M, D]` that `index` names."""
    return _scatter_flat(start.flatten(), index, rows.flatten(), start.shape[1], how)


def _scatter_flat(start: Tensor, index: Tensor, rows: Tensor, size: int, how: str) -> Tensor:
    # Not index_add: it exports as ScatterND, which races on more than one thread. A scatter
    # in two dimensions is right, but six times slower than this one.
    positions = (index[:, None] * size + torch.arange(size)).flatten()
    return start.scatter_reduce(0, positions, rows, how).view(-1, size)


class Ellpack:
    """Items that are in order of their owners, laid out in rows of `width`.

    Row i has the first items of owner i, and overflow rows follow for the owners that have more.
    Only those are scattered. No value meets another owner's, so one graph's infinity cannot
    spoil another, as it would through a running total.
    """

    def __init__(self, owners: Tensor, sizes: Tensor, width: int) -> None:
        stops = sizes.cumsum(0)
        starts = stops - sizes
        rank = torch.arange(owners.shape[0]) - starts.index_select(0, owners)
        overflow = ((rank % width == 0) & (rank > 0)).nonzero()[:, 0]
        self._count, self._overflow = sizes.shape[0], owners.index_select(0, overflow)
        self._firsts = torch.cat([starts, overflow])
        self._stops = torch.cat([stops, stops.index_select(0, self._overflow)])
        self._width, self._items = width, owners.shape[0]

    def by_row(self) -> tuple[Tensor, Tensor]:
        """Return the item in each slot, and whether the slot is its own or only repeats it."""
        slots, last = self._firsts[:, None] + torch.arange(self._width), self._stops[:, None] - 1
        return torch.minimum(slots, last).flatten(), (slots <= last).flatten()

    def by_column(self, values: Tensor, empty: int) -> Tensor:  # [items] -> [width * rows]
        """Return each slot's value, or else `empty`, with the rows' first slots first."""
        slots = torch.arange(self._width)[:, None] + self._firsts
        places = torch.where(slots < self._stops, slots, self._items).flatten()
        return torch.cat([values, values.new_full([1], empty)]).index_select(0, places)

    def sum(self, nodes: Tensor, slots: Tensor) -> Tensor:  # [N, D] -> [owners, D]
        """Sum the nodes that `slots` names, from `by_column` with N for an empty one."""
        gathered = torch.cat([nodes, nodes.new_zeros(1, nodes.shape[1])]).index_select(0, slots)
        # onnxruntime's ReduceSum takes several times as long as this product.
        rows = torch.ones(self._width, dtype=nodes.dtype) @ gathered.view(self._width, -1)
        return self._join(rows, nodes.shape[1], "sum")

    def by_owner(self, rows: Tensor, how: str) -> Tensor:  # [rows, D] -> [owners, D]
        return self._join(rows.flatten(), rows.shape[1], how)

    def _join(self, rows: Tensor, size: int, how: str) -> Tensor:
        first, overflow = rows.split([self._count * size, self._overflow.shape[0] * size])
        return _scatter_flat(first, self._overflow, overflow, size, how)
