"""The parts of a large graph that some of its nodes need (Hamilton et al., 2017)."""

from typing import NamedTuple

import torch
from torch import Tensor

from .adjacency import Adjacency, SparseAdjacency

_CHUNK = 200_000  # Edges in a block that has all of them.


class Block(NamedTuple):
    """What one layer needs, to give some nodes their next state."""

    nodes: Tensor  # Sorted: those nodes, and the sources of their edges.
    rows: Tensor  # Where those nodes are among them.
    graph: Adjacency  # Its `degrees` are those in the whole graph.


class Neighbourhoods:
    """An index of a graph's edges, which are in order of target."""

    def __init__(
        self, edges: Tensor, weights: Tensor, count: int, features: Tensor | None = None
    ) -> None:
        self._source, target = edges
        self._weights, self._features = weights, features
        self._sizes = target.bincount(minlength=count)
        self._starts = self._sizes.cumsum(0) - self._sizes
        self._loops = (self._source == target).nonzero()[:, 0]
        self.degrees = weights.new_zeros(count).index_add(0, target, weights)

    def chunks(self, targets: Tensor) -> list[Tensor]:
        """Split some nodes into runs that have a bounded number of edges."""
        numbers = (self._sizes[targets].cumsum(0) - 1) // _CHUNK
        return list(targets.split(numbers.unique_consecutive(return_counts=True)[1].tolist()))

    def reach(self, targets: Tensor) -> Tensor:
        """Return the nodes and their neighbours, sorted."""
        reached = torch.zeros_like(self._sizes, dtype=torch.bool)
        for chunk in self.chunks(targets):
            reached[self._source[self._edges(chunk, 0)[0]]] = True
        return reached.nonzero()[:, 0]

    def block(self, targets: Tensor, fanout: int) -> Block:
        """Return the block for the sorted `targets`, with `fanout` neighbours each or 0 for all."""
        edges, owners, shares = self._edges(targets, fanout)
        nodes, source = self._source[edges].unique(return_inverse=True)
        rows = torch.searchsorted(nodes, targets)
        features = None if self._features is None else self._features[edges]
        ends = torch.stack([source, rows[owners]])
        graph = SparseAdjacency(ends, self._weights[edges] * shares, len(nodes), features)
        graph.degrees = self.degrees[nodes]
        return Block(nodes, rows, graph)

    def _edges(self, targets: Tensor, fanout: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return some edges, the place of each one's target, and how many edges it stands for.

        A node's own edge comes first. Its others are cut into equal strata, and one is drawn from
        each, so a weighted sum over the sample is an unbiased estimate of the whole sum.
        """
        others = self._sizes[targets] - 1
        drawn = others.clamp(max=fanout) if fanout else others
        owners = torch.repeat_interleave(drawn + 1)
        firsts = (drawn + 1).cumsum(0) - drawn
        rank = torch.arange(len(owners), device=owners.device) - firsts[owners]  # -1 for its own.
        others, drawn = others[owners], drawn.clamp(min=1)[owners]
        loops = self._loops[targets][owners]
        offsets = torch.randint_like(rank, 2**40) % others.clamp(min=1) if fanout else 0
        edges = self._starts[targets][owners] + (rank * others + offsets) // drawn
        edges = torch.where(rank < 0, loops, edges + (edges >= loops))
        return edges, owners, torch.where(rank < 0, 1, others / drawn)
