"""Runs an exported file on a large graph a layer at a time, with the whole graph's answers.

A family names tensors of its network as *stages*. Each has a row for each node, which follows
from the inputs and the earlier stages of that node and its neighbours alone. The file is cut at
those tensors, and each part is run on one block of nodes after another.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltk.plugins import PREFIX, Feeds, Runner, Session, inform
from mltk.plugins.kinds.graph import blocks
from mltk.plugins.kinds.graph.inputs import GraphInputs


@dataclass
class Layerwise:
    """Runs the file `model`: in blocks for a large graph, and through `whole` for any other."""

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
