"""The sum over a node's neighbours, on which every convolution is built, in its two forms."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from .sparse import Pattern

Reduction = Literal["sum", "amax"]
_POOLED = 16  # Nodes in a row, in the sum over a graph.


class Adjacency(ABC):
    """A graph's edges, each node's edge to itself among them.

    A form may add edges of weight 0 from a node to itself, so whatever a layer works out for
    each edge must be multiplied by `weights`.
    """

    source: Tensor  # int64 [E]
    target: Tensor  # int64 [E]
    weights: Tensor  # [E]
    degrees: Tensor  # [N]: the sum of the weights that reach each node, so 1 or more.
    features: Tensor | None  # [E, F], if the edges have any.
    basis: tuple[Tensor, Tensor] | None = None  # A fixed graph's, from convolutions.spectral.

    @abstractmethod
    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """Return sum_j w_ji x_j, for `[N, D]` and `[E]`, or by head for `[N, H, D]`, `[E, H]`."""

    @abstractmethod
    def scatter(self, start: Tensor, index: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        """Reduce each of `rows` `[K, D]` into the row of `start` `[M, D]` that `index` names."""

    @abstractmethod
    def aggregate(self, edges: Tensor, how: Reduction) -> Tensor:
        """Reduce `[E, H]` over the edges that reach each node, to `[N, H]`."""

    def pooling(self, graph: Tensor, sizes: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function that sums `[N, D]` over each graph's nodes, to `[B, D]`."""
        return lambda nodes: self.scatter(
            nodes.new_zeros(len(sizes), nodes.shape[1]), graph, nodes, "sum"
        )

    def without_loops(self) -> Tensor:
        """Return the edges' weights, with 0 for a node's edge to itself."""
        return self.weights * (self.source != self.target)

    def between_nodes(self) -> "Adjacency":
        """Return the graph in which the edges from a node to itself are gone, or weigh 0."""
        graph = copy.copy(self)
        graph.weights = self.without_loops()
        return graph

    def at_ends(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `nodes` holds for each edge's source, and for its target."""
        return nodes.index_select(0, self.source), nodes.index_select(0, self.target)


class SparseAdjacency(Adjacency):
    """The form for torch: a sparse matrix product, which never holds a vector for each edge."""

    _between: Adjacency | None

    def __init__(
        self, edges: Tensor, weights: Tensor, count: int, features: Tensor | None = None
    ) -> None:
        self.source, self.target = edges.contiguous()
        self.features, self._between = features, None
        self.weights, self._pattern = weights, Pattern(self.target, self.source, count, count)
        self.degrees = weights.new_zeros(count).index_add(0, self.target, weights)

    def between_nodes(self) -> Adjacency:
        if self._between is None:
            kept = (self.source != self.target).nonzero()[:, 0]
            edges = torch.stack([self.source[kept], self.target[kept]])
            features = None if self.features is None else self.features[kept]
            self._between = SparseAdjacency(edges, self.weights[kept], len(self.degrees), features)
        return self._between

    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        if weights.ndim == 1:
            return self._pattern.matmul(weights, nodes)
        return torch.stack(list(map(self._pattern.matmul, weights.unbind(1), nodes.unbind(1))), 1)

    def scatter(self, start: Tensor, index: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        if how == "sum":
            return start.index_add(0, index, rows)
        return start.scatter_reduce(0, index[:, None].expand_as(rows), rows, how)

    def aggregate(self, edges: Tensor, how: Reduction) -> Tensor:
        shape = (self._pattern.height, edges.shape[1])
        start = edges.new_full(shape, 0 if how == "sum" else -torch.inf)
        return self.scatter(start, self.target, edges, how)


class EllpackAdjacency(Adjacency):
    """The form for ONNX, which has no sparse product, and whose scatters are slow or wrong.

    The edges are laid out in rows of `width`, as in ELLPACK. A sum is then a gather, and a small
    product for each row unless every weight is 1.
    """

    unit_weights: Tensor | None = None  # `weights`, if the edges are known to weigh 1 each.

    def __init__(
        self, edges: Tensor, weights: Tensor, count: int, width: int, features: Tensor | None = None
    ) -> None:
        source, target = edges[0], edges[1]
        sizes = target.new_zeros(count).scatter_add(0, target, torch.ones_like(target))
        self._width, self._layout = width, Ellpack(target, sizes, width)
        self._senders = self._layout.by_column(source, count)
        slots, real = self._layout.by_row()
        self.target = target.index_select(0, slots)
        self.source = torch.where(real, source.index_select(0, slots), self.target)
        self.weights = weights.index_select(0, slots) * real
        self.features = None if features is None else features.index_select(0, slots)
        self.degrees = weights.new_zeros(count).scatter_add(0, target, weights)

    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        if weights is self.unit_weights:
            return self._layout.sum(nodes, self._senders)
        features = nodes.shape[1:]
        gathered = nodes.index_select(0, self.source).view(-1, self._width, *features)
        if weights.ndim == 1:
            return self._layout.by_owner((weights.view(-1, 1, self._width) @ gathered)[:, 0], "sum")
        rows = (gathered * weights.view(-1, self._width, features[0], 1)).sum(1)
        return self._layout.by_owner(rows.flatten(1), "sum").view(-1, *features)

    def scatter(self, start: Tensor, index: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        return _scatter_flat(start.flatten(), index, rows.flatten(), start.shape[1], how)

    def pooling(self, graph: Tensor, sizes: Tensor) -> Callable[[Tensor], Tensor]:
        owners, order = graph.sort()
        layout = Ellpack(owners, sizes, _POOLED)
        return functools.partial(layout.sum, slots=layout.by_column(order, graph.shape[0]))

    def aggregate(self, edges: Tensor, how: Reduction) -> Tensor:
        rows = edges.view(-1, self._width, edges.shape[1])
        return self._layout.by_owner(rows.sum(1) if how == "sum" else rows.amax(1), how)


def _scatter_flat(start: Tensor, index: Tensor, rows: Tensor, size: int, how: str) -> Tensor:
    """Do as `Adjacency.scatter` does, with `start` and `rows` flattened from `size` columns."""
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
