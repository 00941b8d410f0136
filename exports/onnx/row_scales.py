"""int8 with a scale for each row of a product, so that no answer depends on its batch.

    x W = round(x / s) round(W / t) s t

`s` is found in each call, for each token or example, and `t` is fixed for each column. A large
table is stored with a scale for each of its rows. So are a recurrent layer's weights, which become
floats again when the file is loaded: onnxruntime's integer LSTM has one scale for the whole batch.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from mltk.core.onnx.builder import GraphBuilder, ints
from mltk.core.onnx.passes import prune, replace_nodes
from mltk.core.onnx.ports import Array
from mltk.core.onnx.values import Value, take

RECURRENT = ("RNN", "GRU", "LSTM")
_LEVELS = 127
_WEIGHT_LEVELS = 63  # Without VNNI, a processor's sums of full-range products overflow.
_MIDDLE = np.uint8(128)  # onnxruntime's fast kernels take unsigned inputs.
_LARGE_TABLE = 2**15
_TINY = 1e-30


def with_row_scales(model: onnx.ModelProto, weights: Mapping[str, Array]) -> onnx.ModelProto:
    """Rewrite in place each MatMul by one of the `weights`, and each Gather from a large one."""
    matrices = {name: values for name, values in weights.items() if values.ndim == 2}

    stored: dict[tuple[str, int], tuple[str, Array]] = {}

    def rounded(graph: GraphBuilder, name: str, levels: int, axis: int) -> tuple[Value, Array]:
        """Return a weight in int8 with its scales. One that several nodes read is stored once."""
        if (name, axis) not in stored:
            integers, scales = _rounded(weights[name], levels, axis)
            stored[name, axis] = graph.constant(integers), scales
        constant, scales = stored[name, axis]
        return Value(graph, constant), scales

    def is_recurrent(node: onnx.NodeProto) -> bool:
        return node.op_type in RECURRENT and node.input[1] in weights

    def recurrent(graph: GraphBuilder, node: onnx.NodeProto) -> str:
        inputs = list(node.input)
        for place in (1, 2):
            if inputs[place] in weights:
                integers, scales = rounded(graph, inputs[place], _LEVELS, axis=-1)
                inputs[place] = (integers.cast("float32") * scales).name
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        outputs = graph.ops(node.op_type, len(node.output), *inputs, **attributes)
        for value, name in zip(outputs[1:], node.output[1:], strict=True):
            if name:
                graph.name(value, name)
        return outputs[0]

    def is_product(node: onnx.NodeProto) -> bool:
        return node.op_type == "MatMul" and node.input[1] in matrices

    def is_lookup(node: onnx.NodeProto) -> bool:
        by_row = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        return by_row and node.input[0] in matrices and matrices[node.input[0]].size >= _LARGE_TABLE

    def product(graph: GraphBuilder, node: onnx.NodeProto) -> str:
        x = Value(graph, node.input[0])
        weight, column_scales = rounded(graph, node.input[1], _WEIGHT_LEVELS, axis=0)
        peaks = x.op("Abs").op("ReduceMax", ints(-1))
        # A row of zeros gives NaN here and so any integers, but its peak makes their sums 0 again.
        rows = (x / peaks).op("QuantizeLinear", 1 / _LEVELS, _MIDDLE)
        sums = rows.op("MatMulInteger", weight, _MIDDLE).cast("float32")
        scales: Array = column_scales[0] / _LEVELS
        return (sums * scales * peaks).name

    def lookup(graph: GraphBuilder, node: onnx.NodeProto) -> str:
        indices = Value(graph, node.input[1])
        table, scales = rounded(graph, node.input[0], _LEVELS, axis=1)
        return (table[indices].cast("float32") * take(scales, indices)).name

    replace_nodes(model, "int8_recurrent", is_recurrent, recurrent)
    replace_nodes(model, "int8_product", is_product, product)
    return prune(replace_nodes(model, "int8_lookup", is_lookup, lookup))


def _rounded(matrix: Array, levels: int, axis: int) -> tuple[Array, Array]:
    scales = np.abs(matrix).max(axis, keepdims=True).clip(_TINY) / levels
    return np.round(matrix / scales).astype(np.int8), scales
