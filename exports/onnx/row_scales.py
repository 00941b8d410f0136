"""int8 with a scale for each row of a product, so that no answer depends on its batch.

    x W = round(x / s) round(W / t) s t

`s` is found in each call, for each token or example, and `t` is fixed for each column. A large
table is stored with a scale for each of its rows. So are a recurrent layer's weights, which become
floats again when the file is loaded: onnxruntime's integer LSTM has one scale for the whole batch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from mltk.core.onnx.builder import Value, ints, take
from mltk.core.onnx.ir import ir
from mltk.core.onnx.passes import rewrite
from mltk.core.onnx.ports import Array
from mltk.core.onnx.recurrent import RECURRENT

_LEVELS = 127
_WEIGHT_LEVELS = 63  # Without VNNI, a processor's sums of full-range products overflow.
_MIDDLE = np.uint8(128)  # onnxruntime's fast kernels take unsigned inputs.
_LARGE_TABLE = 2**15
_TINY = 1e-30


def with_row_scales(model: onnx.ModelProto, weights: Mapping[str, Array]) -> onnx.ModelProto:
    """Rewrite each MatMul by one of the `weights`, and each Gather from a large one."""
    matrices = {name: values.size for name, values in weights.items() if values.ndim == 2}
    stored: dict[tuple[str, int], tuple[Value, Array]] = {}
    ones: dict[ir.Graph | None, Value] = {}

    def rounded(weight: Value, levels: int, axis: int) -> tuple[Value, Array]:
        """Return a weight in int8 with its scales. One that several nodes read is stored once."""
        if (key := (weight.native.name or "", axis)) not in stored:
            integers, scales = _rounded(weights[key[0]], levels, axis)
            stored[key] = weight.graph.constant(integers), scales
        return stored[key]

    def recurrent(node: ir.Node, inputs: list[Value]) -> list[Value]:
        for place in (1, 2):
            if inputs[place].native.name in weights:
                integers, scales = rounded(inputs[place], _LEVELS, axis=-1)
                inputs[place] = integers.cast("float32") * scales
        attributes: dict[str, Any] = dict(node.attributes)
        return inputs[0].graph.ops(node.op_type, len(node.outputs), *inputs, **attributes)

    def product(node: ir.Node, x: Value, weight: Value) -> Value:
        integers, column_scales = rounded(weight, _WEIGHT_LEVELS, axis=0)
        peaks = x.op("Abs").op("ReduceMax", ints(-1))
        # A row of zeros gives NaN here and so any integers, but its peak makes their sums 0 again.
        rows = (x / peaks).op("QuantizeLinear", 1 / _LEVELS, _MIDDLE)
        sums = rows.op("MatMulInteger", integers, _MIDDLE).cast("float32")
        scales: Array = column_scales[0] / _LEVELS
        # onnxruntime fuses the cast and the scales into the product only if they are themselves a
        # product, which it has not folded. So they are multiplied by a 1 that it cannot foresee.
        if node.graph not in ones:
            ones[node.graph] = x.op("Size").op("Min", 1).cast("float32")
        return sums * (ones[node.graph] * scales) * peaks

    def lookup(table: Value, indices: Value) -> Value:
        integers, scales = rounded(table, _LEVELS, axis=1)
        return integers[indices].cast("float32") * take(scales, indices)

    def rule(node: ir.Node, *inputs: Any) -> list[Value] | None:
        kind, names = node.op_type, [value and value.native.name for value in inputs]
        if kind in RECURRENT and names[1] in weights:
            return recurrent(node, list(inputs))
        if kind == "MatMul" and names[1] in matrices:
            return [product(node, *inputs)]
        by_row = kind == "Gather" and not node.attributes.get_int("axis")
        return [lookup(*inputs)] if by_row and matrices.get(names[0], 0) >= _LARGE_TABLE else None

    return rewrite(model, "int8", rule)


def _rounded(matrix: Array, levels: int, axis: int) -> tuple[Array, Array]:
    scales = np.abs(matrix).max(axis, keepdims=True).clip(_TINY) / levels
    return np.round(matrix / scales).astype(np.int8), scales
