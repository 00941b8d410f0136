"""Takes an exported file apart again: front graph, network and back graph."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from mltk.core.graphs import value_info
from mltk.core.tensors import INNER, Feeds, Port
from mltk.exports.compose import reads


@dataclass(frozen=True)
class Part:
    whole: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    inputs: list[str]
    outputs: list[str]

    def serialised(self, example: Feeds, *, fixed: bool = False) -> bytes:
        """Inputs take their types from the `example` and, if `fixed`, their shapes too."""
        inputs = []
        for name in self.inputs:
            values = example[name]
            free = tuple(f"{name}/{axis}" for axis in range(values.ndim))
            inputs.append(Port(name, values.dtype.name, values.shape if fixed else free))
        used = {name for node in self.nodes for name in reads(node)}
        graph = helper.make_graph(
            self.nodes,
            "part",
            list(map(value_info, inputs)),
            list(map(helper.make_empty_tensor_value_info, self.outputs)),
            [tensor for tensor in self.whole.graph.initializer if tensor.name in used],
        )
        model = helper.make_model(
            graph,
            opset_imports=self.whole.opset_import,
            functions=self.whole.functions,
            ir_version=self.whole.ir_version,
        )
        content: bytes = model.SerializeToString()
        return content


def split(model: onnx.ModelProto) -> list[Part]:
    """The three parts lie one after the other, and the network's names show where."""
    nodes, own = list(model.graph.node), f"{INNER}network/"
    inside = [
        n
        for n, node in enumerate(nodes)
        if any(s.startswith(own) for s in (node.name, *node.output))
    ]
    cuts = [0, inside[0], inside[-1] + 1, len(nodes)] if inside else [0, 0, len(nodes), len(nodes)]
    known = [value.name for value in model.graph.input]
    parts = []
    for start, stop in itertools.pairwise(cuts):
        used = {name for node in nodes[start:stop] for name in reads(node)}
        later = {name for node in nodes[stop:] for name in reads(node)}
        later.update(value.name for value in model.graph.output)
        made = [
            name for node in nodes[start:stop] for name in node.output if name and name in later
        ]
        parts.append(Part(model, nodes[start:stop], [name for name in known if name in used], made))
        known += made
    return parts
