"""Takes an exported file apart again: preprocessing, network and postprocessing."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from mltk.core.onnx.joining import extract
from mltk.core.onnx.length_groups import ungrouped
from mltk.core.onnx.ports import PREFIX, Feeds, Port


@dataclass(frozen=True)
class Subgraph:
    """Consecutive nodes of a model, with the values that enter and leave them."""

    parent: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    inputs: list[str]
    outputs: list[str]

    def to_model(self, example: Feeds, *, static: bool = False) -> onnx.ModelProto:
        """Return a model whose inputs have the example's types and, if `static`, its shapes."""
        inputs = []
        for name in self.inputs:
            values = example[name]
            free = tuple(f"{name}/{axis}" for axis in range(values.ndim))
            inputs.append(Port(name, values.dtype.name, values.shape if static else free))
        return extract(self.parent, inputs, self.outputs)


def split(model: onnx.ModelProto) -> list[Subgraph]:
    """Return the three stages. They lie one after the other, and the network's names show where."""
    model = ungrouped(model)
    nodes, prefix = list(model.graph.node), f"{PREFIX}network/"
    inside = [
        n
        for n, node in enumerate(nodes)
        if any(s.startswith(prefix) for s in (node.name, *node.output))
    ]
    cuts = [0, inside[0], inside[-1] + 1, len(nodes)] if inside else [0, 0, len(nodes), len(nodes)]
    available = [value.name for value in model.graph.input]
    parts = []
    for start, stop in itertools.pairwise(cuts):
        used = {name for node in nodes[start:stop] for name in _reads(node)}
        later = {name for node in nodes[stop:] for name in _reads(node)}
        later.update(value.name for value in model.graph.output)
        produced = [
            name for node in nodes[start:stop] for name in node.output if name and name in later
        ]
        parts.append(
            Subgraph(
                model, nodes[start:stop], [name for name in available if name in used], produced
            )
        )
        available += produced
    return parts


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in (attribute.g for attribute in node.attribute):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from _reads(inner)
