"""Cuts one large graph into blocks of nodes, each with all the edges that reach it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mltk.plugins import Array, Feeds
from mltk.plugins.kinds.graph.graphs import Axes

LARGE = 500_000  # The nodes and listed edges of a graph that is not run whole.
_BLOCK = 100_000  # Edges.


class NodeBlock(NamedTuple):
    nodes: Array  # Sorted: the block's own nodes, and their neighbours.
    own: slice  # Where its own are among those.
    edges: Array  # [2, edges]: positions among `nodes`.
    listed: Array  # Which of the graph's edges those are.

    def take(self, feeds: Feeds, axes: Axes, names: Collection[str]) -> Feeds:
        """Return some inputs of this subgraph. An array with no axis has a row for each node."""
        rows = {name: self.listed if axes.get(name) == "edges" else self.nodes for name in names}
        return {n: self.edges if n == "edges" else feeds[n].take(rows[n], axis=0) for n in names}


def is_large(feeds: Feeds) -> bool:
    """Say whether a graph is to be run in blocks, and not whole."""
    return bool(len(feeds["nodes"]) + feeds["edges"].shape[1] > LARGE)


def node_blocks(edges: Array, count: int, directed: bool) -> Iterator[NodeBlock]:
    """Yield runs of consecutive nodes, with about the same number of edges each."""
    receivers = edges[1:] if directed else edges
    sizes = np.bincount(receivers.ravel(), minlength=count) + 1
    block_of = np.unique((sizes.cumsum() - 1) // _BLOCK, return_inverse=True)[1]
    bounds = np.searchsorted(block_of, np.arange(block_of[-1] + 2))
    block_of = block_of.astype(np.min_scalar_type(len(bounds)))  # Small integers sort by radix.
    owners = block_of[receivers]
    if not directed:  # An edge within a block is taken once, or its weight would count twice.
        owners[1, owners[0] == owners[1]] = len(bounds) - 1
    order = np.argsort(owners.ravel(), kind="stable")
    stops = np.cumsum([0, *np.bincount(owners.ravel(), minlength=len(bounds))])
    del owners
    places, present = np.zeros(count, np.int64), np.zeros(count, bool)
    for number in range(len(bounds) - 1):
        first, last = bounds[number : number + 2]
        listed = order[stops[number] : stops[number + 1]] % max(1, edges.shape[1])
        ends = edges.take(listed, axis=1)
        present[ends] = present[first:last] = True
        nodes = np.flatnonzero(present)
        places[nodes], present[nodes] = np.arange(len(nodes)), False
        yield NodeBlock(nodes, slice(places[first], places[last - 1] + 1), places[ends], listed)
