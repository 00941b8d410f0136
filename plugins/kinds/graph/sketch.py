"""Twins and quick features of whole graphs."""

import numpy as np

from mltk.plugins import Array, Examples, Sketch, hashed
from mltk.plugins.kinds.graph.graphs import Graphs, Matrix
from mltk.plugins.kinds.hashing import chained, hash_rows, hash_sets

_ROUNDS, _BUCKETS = 3, 64


class GraphSketch(Sketch):
    """Graphs are twins if the Weisfeiler-Lehman test cannot tell them apart."""

    def __init__(self, ignored: set[str]) -> None:
        self._ignored = ignored

    def fingerprints(self, examples: Examples) -> Array:
        graphs: Graphs = examples.context
        assert graphs.graph is not None and examples.items is not None
        each = hash_sets(self._colours(graphs, _ROUNDS), graphs.graph, graphs.graph.max() + 1)
        return np.take(each, examples.items)

    def features(self, examples: Examples) -> Array:
        graphs: Graphs = examples.context
        assert graphs.graph is not None and examples.items is not None
        counts = np.zeros((graphs.graph.max() + 1, _BUCKETS), np.float32)
        np.add.at(counts, (graphs.graph, self._colours(graphs, 1) % _BUCKETS), 1)
        return np.take(counts, examples.items, axis=0)

    def _colours(self, graphs: Graphs, rounds: int) -> Array:
        """Return a hash of what lies within so many steps of each node."""
        if isinstance(nodes := graphs.nodes, Matrix):
            colours = hash_rows(nodes.values)
        else:
            colours = np.zeros(len(nodes), np.uint64)
            for name in sorted(set(nodes.cells) - self._ignored - set(graphs.structural)):
                colours = chained(colours, hashed(nodes[name].texts()))
        sources, targets = np.hstack([graphs.edges, graphs.edges[::-1]])
        weights = np.ones(len(sources)) if graphs.weights is None else np.tile(graphs.weights, 2)
        for _ in range(rounds):
            messages = chained(colours[sources], hashed(weights))
            colours = chained(colours, hash_sets(messages, targets, len(colours)))
        return colours
