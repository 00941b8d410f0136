"""Keeps whatever is done to each position alike as one matrix `[positions, width]`.

On `[batch, length, width]`, a linear layer is a MatMul and then an Add, which onnxruntime does a
row at a time, and which took a sixth of a Transformer's time. On a matrix it is one Gemm, into
which the activation is fused too. The operators stay standard, and suit any processor.
"""

from typing import Any

import onnx

from mltk.core.onnx.builder import Value, ints
from mltk.core.onnx.ir import ir
from mltk.core.onnx.passes import rewrite

_ROW_BY_ROW = ("Relu", "Gelu", "Tanh", "Sigmoid", "LayerNormalization")


def fuse_linear(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fuse linear layers into Gemm, in a model that has the shapes that the converter noted."""
    return rewrite(model, "rows", _Flattening())


class _Flattening:
    """A flat value is also put back into its shape. If nothing asks for that, it is pruned."""

    def __init__(self) -> None:
        # A value's flat twin, and a value of the same rows.
        self._flat: dict[ir.Value, tuple[Value, Value]] = {}
        self._products: dict[ir.Value, tuple[Value, Value]] = {}  # The inputs of each new Gemm.

    def __call__(self, node: ir.Node, *inputs: Any) -> list[Value] | None:
        kind, shape = node.op_type, node.outputs[0].shape
        if not (inputs and inputs[0]) or node.graph is not inputs[0].graph.native:
            return None
        x, *others = inputs
        flat = [value for value in inputs if value and value.native in self._flat]
        if kind == "Reshape" and flat == [x] and node.attributes.get_int("allowzero"):
            node.replace_input_with(0, self._rows(x).native)
        if shape is None or len(shape) < 3 or len(node.outputs) > 1:
            return None
        if not isinstance(width := shape[-1], int) or not width:
            return None
        if kind == "MatMul" and len(_weight_shape(others[0])) == 2:
            result = self._restore(self._rows(x).op("Gemm", *others), x, width)
            self._products[result.native] = self._rows(x), others[0]
            return [result]
        if kind == "Add" and x.native in self._products and _weight_shape(others[0]) == (width,):
            rows, weight = self._products[x.native]
            return [self._restore(rows.op("Gemm", weight, *others), x, width)]
        if kind == "Add" and flat and all(value.native.shape == shape for value in inputs):
            return [self._restore(self._rows(x) + self._rows(others[0]), flat[0], width)]
        if kind in _ROW_BY_ROW and flat == [x] and node.attributes.get_int("axis", -1) == -1:
            return [self._restore(self._rows(x).op(kind, *others, **node.attributes), x, width)]
        return None

    def _rows(self, value: Value) -> Value:
        if value.native not in self._flat:
            self._flat[value.native] = value.op("Flatten", axis=-1), value
        return self._flat[value.native][0]

    def _restore(self, rows: Value, like: Value, width: int) -> Value:
        root = self._flat[like.native][1]
        shape = root.op("Shape", end=-1).op("Concat", ints(width), axis=0)
        result = rows.op("Reshape", shape, allowzero=1)
        self._flat[result.native] = rows, root
        return result


def _weight_shape(value: Value) -> tuple[int, ...]:
    weight = value.native.const_value
    return () if weight is None else tuple(weight.shape.numpy())
