"""Runs a file on graphs: many small ones as one batch, and a large one a layer at a time."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.plugins import PREFIX, Array, Batching, Feeds, Runner, Session, concatenate, inform
from mltk.plugins.kinds.graph import blocks
from mltk.plugins.kinds.graph.graphs import Pieces
from mltk.plugins.kinds.graph.inputs import GraphInputs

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


@dataclass
class Layerwise:
    """Runs the file `model` a layer at a time on a large graph, and through `whole` on any other.

    A family names tensors of its network as *stages*. Each has a row for each node, which follows
    from the inputs and the earlier stages of that node and its neighbours alone. The file is cut at
    those tensors, and each part is run on one block of nodes after another. The answers are those
    of the whole graph.
    """

    fitted: GraphInputs
    model: bytes
    stages: Sequence[str]
    whole: Runner
    threads: int

    def __call__(self, feeds: Feeds) -> Feeds:
        if not blocks.is_large(feeds):
            return self.whole(feeds)
        count, edges = len(feeds["nodes"]), feeds["edges"]
        if edges.size and not 0 <= edges.min() <= edges.max() < count:
            return self.whole(feeds)  # It refuses them, in its own words.
        inform(f"Answering for {count:,} nodes a layer at a time, which bounds the memory.")
        known = dict(feeds)
        results: Feeds = {}
        for part in self._parts:
            session, results = Session(part, self.threads), {}
            names = [value.name for value in session.native.get_inputs()]
            for block in blocks.node_blocks(edges, count, self.fitted.directed):
                for name, values in session.run(block.take(known, self.fitted.axes, names)).items():
                    if name not in results:
                        results[name] = np.empty((count, *values.shape[1:]), values.dtype)
                    results[name][block.nodes[block.own]] = values[block.own]
            known |= results
        return results

    @functools.cached_property
    def _parts(self) -> list[bytes]:
        """A graph for each stage, and a last one for the file's outputs."""
        import onnx  # It takes a second, so it is kept off a small graph's path.

        from mltk.plugins import extract

        model = onnx.load_from_string(self.model)
        names = [f"{PREFIX}network/{stage}" for stage in self.stages]
        wanted = [*([name] for name in names), [output.name for output in model.graph.output]]
        return [extract(model, names[:n], own).SerializeToString() for n, own in enumerate(wanted)]
