"""Gives a fixed shape to a network that packs its tokens, so that it can be captured.

Such a network lists the positions that are not padding with NonZero, and works on those alone.
The list's size depends on values on the device, which a CUDA graph cannot wait for.
"""

from collections.abc import Sequence
from typing import Any

import onnx

from mltk.core.onnx.builder import Value, ints, op
from mltk.core.onnx.ir import ir
from mltk.core.onnx.passes import rewrite
from mltk.core.onnx.ports import PREFIX


def packing_nodes(nodes: Sequence[onnx.NodeProto], inputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Return the NonZero nodes that read only lengths and shapes, if repeats can do no harm."""
    if any(a.name == "reduction" and a.s != b"none" for node in nodes for a in node.attribute):
        return []
    from_data, packing = set(inputs) - {f"{PREFIX}lengths"}, []
    for node in nodes:
        if node.op_type != "Shape" and from_data.intersection(node.input):
            from_data.update(node.output)
        elif node.op_type == "NonZero":
            packing.append(node)
    return packing


def with_static_packing(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model in which each such list is filled up with position 0."""
    inputs = [value.name for value in model.graph.input]
    packing = {node.output[0] for node in packing_nodes(model.graph.node, inputs)}

    def fill(node: ir.Node, *inputs: Any) -> list[Value] | None:  # [N] -> [1, N]
        if node.outputs[0].name not in packing:
            return None
        real = inputs[0].cast("int64")
        # Real positions go to the slots from 1 on. All padding goes to slot 0, which is dropped.
        zeros = op("Expand", ints(0), real.op("Shape") + 1)
        listed = zeros.op("ScatterElements", real.op("CumSum", 0) * real, real.size().arange())
        return [listed.slice(1).unsqueeze(0)]

    return rewrite(model, "packing", fill)
