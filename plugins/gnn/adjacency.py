"""The sum over a node's neighbours, on which every convolution is built, in its two forms."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor

from .sparse import Pattern

Reduction = Literal["sum", "amax"]


class Adjacency(ABC):
    """A graph's edges, each node's edge to itself among them.

    A form may add edges of weight 0 from a node to itself, so whatever a layer works out for
    each edge must be multiplied by `weights`.
    """

    source: Tensor  # int64 [E]
    target: Tensor  # int64 [E]
    weights: Tensor  # [E]
    degrees: Tensor  # [N]: the sum of the weights that reach each node, so 1 or more.
    basis: tuple[Tensor, Tensor] | None = None  # Of a fixed graph; see convolutions.spectral.

    @abstractmethod
    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """h_i = sum_j w_ji x_j, for `[N, D]` and `[E]`, or by head for `[N, H, D]`, `[E, H]`."""

    @abstractmethod
    def collect(self, start: Tensor, owners: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        """`start` `[M, D]`, with each of `rows` `[K, D]` reduced into the row of its owner."""

    @abstractmethod
    def at_targets(self, edges: Tensor, how: Reduction) -> Tensor:
        """`[E, H]` reduced over the edges that reach each node, to `[N, H]`."""

    def others(self) -> Tensor:
        """The weights, with 0 for a node's edge to itself."""
        return self.weights * (self.source != self.target)

    def ends(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """What `nodes` holds for each edge's source, and for its target."""
        return nodes.index_select(0, self.source), nodes.index_select(0, self.target)


class SparseAdjacency(Adjacency):
    """For torch: a sparse matrix product, which never holds a vector for each edge."""

    def __init__(self, edges: Tensor, weights: Tensor, count: int) -> None:
        self.source, self.target = edges.contiguous()
        self.weights, self._pattern = weights, Pattern(self.target, self.source, count, count)
        self.degrees = weights.new_zeros(count).index_add(0, self.target, weights)

    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        if weights.ndim == 1:
            return self._pattern.times(weights, nodes)
        return torch.stack(list(map(self._pattern.times, weights.unbind(1), nodes.unbind(1))), 1)

    def collect(self, start: Tensor, owners: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        if how == "sum":
            return start.index_add(0, owners, rows)
        return start.scatter_reduce(0, owners[:, None].expand_as(rows), rows, how)

    def at_targets(self, edges: Tensor, how: Reduction) -> Tensor:
        shape = (self._pattern.height, edges.shape[1])
        start = edges.new_full(shape, 0 if how == "sum" else -torch.inf)
        return self.collect(start, self.target, edges, how)


class TabledAdjacency(Adjacency):
    """For ONNX, which has no sparse product, and whose scatters are either slow or wrong.

    The edges are laid out in rows of `width`. Row i has the first edges that reach node i, and
    further rows follow for the nodes that have more. A sum is then a gather and a small product
    for each row, and only the further rows are scattered. No value meets another node's, so one
    graph's overflow cannot spoil another, as it would through a running total.
    """

    def __init__(self, edges: Tensor, weights: Tensor, count: int, width: int) -> None:
        source, target = edges[0], edges[1]
        sizes = target.new_zeros(count).scatter_add(0, target, torch.ones_like(target))
        stops = sizes.cumsum(0)
        starts = stops - sizes
        rank = torch.arange(target.shape[0]) - starts.index_select(0, target)
        further = ((rank % width == 0) & (rank > 0)).nonzero()[:, 0]
        self._count, self._width, self._spilt = count, width, target.index_select(0, further)

        owners = torch.cat([torch.arange(count), self._spilt])
        slots = torch.cat([starts, further])[:, None] + torch.arange(width)  # [rows, width]
        last = stops.index_select(0, owners)[:, None] - 1
        real, slots = (slots <= last).flatten(), torch.minimum(slots, last).flatten()
        self.target = target.index_select(0, slots)
        self.source = torch.where(real, source.index_select(0, slots), self.target)
        self.weights = weights.index_select(0, slots) * real
        self.degrees = weights.new_zeros(count).scatter_add(0, target, weights)

    def sum_neighbours(self, nodes: Tensor, weights: Tensor) -> Tensor:
        features = nodes.shape[1:]
        gathered = nodes.index_select(0, self.source).view(-1, self._width, *features)
        if weights.ndim == 1:
            return self._by_node((weights.view(-1, 1, self._width) @ gathered)[:, 0], "sum")
        rows = (gathered * weights.view(-1, self._width, features[0], 1)).sum(1)
        return self._by_node(rows.flatten(1), "sum").view(-1, *features)

    def collect(self, start: Tensor, owners: Tensor, rows: Tensor, how: Reduction) -> Tensor:
        # Not index_add: it exports as ScatterND, which races on more than one thread. A scatter
        # in two dimensions is right, but six times slower than this one.
        width = start.shape[1]
        places = (owners[:, None] * width + torch.arange(width)).flatten()
        return start.flatten().scatter_reduce(0, places, rows.flatten(), how).view(-1, width)

    def at_targets(self, edges: Tensor, how: Reduction) -> Tensor:
        rows = edges.view(-1, self._width, edges.shape[1])
        return self._by_node(rows.sum(1) if how == "sum" else rows.amax(1), how)

    def _by_node(self, rows: Tensor, how: Reduction) -> Tensor:
        first, further = rows.split([self._count, self._spilt.shape[0]])
        return self.collect(first, self._spilt, further, how)
