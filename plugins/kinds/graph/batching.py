"""Batches of graphs, each of which is one large graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.plugins import Array, Batching, Feeds, Runner, concatenate
from mltk.plugins.kinds.graph.graphs import Pieces
from mltk.plugins.kinds.graph.inputs import GraphInputs
from mltk.plugins.kinds.graph.layerwise import Layerwise

_BUDGET = 16_384  # Nodes and edges in a batch of graphs that is predicted.


@dataclass
class GraphBatching(Batching):
    stacks = False
    graphs: GraphInputs

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        if not self.graphs.whole:
            return run(feeds)
        pieces = Pieces(feeds, self.graphs.axes)
        batch = np.cumsum(pieces.nodes.lengths + pieces.edges.lengths) // _BUDGET
        batches = np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(batch)) + 1)
        return concatenate([run(pieces.take(rows)) for rows in batches])

    def runner(
        self, model: bytes, metadata: Mapping[str, Any], run: Runner, threads: int
    ) -> Runner:
        stages = metadata.get("details", {}).get("stages")
        as_converted = metadata["contents"] == "model" and "precision" not in metadata
        if not (stages and as_converted) or self.graphs.checksum is not None:
            return run
        return Layerwise(self.graphs, model, stages, run, threads)

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        pieces = Pieces(feeds, self.graphs.axes)
        taken = pieces.take(positions if self.graphs.checksum is None else positions[:1])
        return {port.name: taken[port.name] for port in self.graphs.inputs}

    def answer_counts(self, sample: Feeds) -> Array:
        sizes = np.bincount(sample["graph"])
        return np.ones_like(sizes) if self.graphs.whole else sizes
