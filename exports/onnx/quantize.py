"""Rewrites a network's graph in int8 or fp16."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization

from mltk.core.errors import notice
from mltk.core.files import temporary_folder
from mltk.core.onnx.builder import GraphBuilder, Value, op
from mltk.core.onnx.ir import ir
from mltk.core.onnx.passes import all_nodes, rewrite, strip_metadata
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.onnx.recurrent import RECURRENT
from mltk.exports.onnx.convert import quiet
from mltk.exports.onnx.row_scales import with_row_scales

_SMALL = 1024  # A matrix of fewer weights gains nothing, and often is a constant of geometry.
_HEAVY = ("MatMul", "Gemm", "Conv")
_FOLLOWING = ("Relu", "MaxPool", "Gelu")  # These stay in fp16 if they are given it.
# Without VNNI, a processor's sums of full-range products overflow.
_SAFE = {"per_channel": True, "reduce_range": True}


def in_int8(
    network: onnx.ModelProto, examples: Sequence[Feeds]
) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Yield the ways to quantise the network, best first.

    Scales that are fixed by calibration are fastest, and scales for each row lose least, above all
    under attention, where a few tokens have very large values. Both keep an answer apart from its
    batch. Calibration reaches neither a loop's body nor a recurrent layer.
    """
    model = _without_gemm(strip_metadata(network))
    nodes = all_nodes(model)
    weights, operators = _weights(model), {node.op_type for node in nodes}
    chosen = [n for n in nodes if n.op_type in (*_HEAVY, *RECURRENT) and n.input[1] in weights]
    # The integer kernel has no scale by column for a stack of matrices.
    chosen = [n for n in chosen if n.op_type != "MatMul" or weights[n.input[1]].ndim == 2]
    for number, node in enumerate(chosen):
        node.name = f"int8_{number}"
    products = [node for node in chosen if node.op_type != "Conv"]  # That one would be slower.

    def calibrated() -> tuple[str, onnx.ModelProto]:
        static = {
            "calibration_data_reader": _Reader(examples),
            "activation_type": quantization.QuantType.QUInt8,
            "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        }
        result = _quantised(model, chosen, **static)
        return "calibrated on validation examples", result

    def by_row() -> tuple[str, onnx.ModelProto]:
        return "scaled for each row", with_row_scales(model, weights)

    calibrates = bool(chosen) and not operators & {"Loop", *RECURRENT}
    ways = [way for way, possible in ((calibrated, calibrates), (by_row, products)) if possible]
    yield from (way() for way in (ways[::-1] if "Softmax" in operators else ways))


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, examples: Sequence[Feeds]) -> None:
        self._examples = iter(examples)

    def get_next(self) -> Feeds | None:
        return next(self._examples, None)


def _quantised(model: onnx.ModelProto, nodes: list[onnx.NodeProto], **how: Any) -> onnx.ModelProto:
    with temporary_folder() as folder, quiet():
        before, after = folder / "fp32.onnx", folder / "int8.onnx"
        onnx.save(model, before)
        names, types = [node.name for node in nodes], list({node.op_type for node in nodes})
        quantization.quantize_static(
            before, after, nodes_to_quantize=names, op_types_to_quantize=types, **_SAFE, **how
        )
        result = GraphBuilder("int8", ir.load(after))
        result.native.sort()
        return strip_metadata(result.model(pruned=True))


def _weights(model: onnx.ModelProto) -> dict[str, Array]:
    return {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _SMALL
    }


def _without_gemm(model: onnx.ModelProto) -> onnx.ModelProto:
    """Split each Gemm. onnxruntime's rewrite transposes in place, which breaks a tied embedding."""
    weights = _weights(model)

    def rule(node: ir.Node, *inputs: Any) -> list[Value] | None:
        if node.op_type != "Gemm" or (name := inputs[1].native.name) not in weights:
            return None
        how, (x, _, *bias) = node.attributes, inputs
        if how.get_int("transA") or not how.get_float("alpha", 1) == how.get_float("beta", 1) == 1:
            return None
        product = x @ (weights[name].T if how.get_int("transB") else weights[name])
        return [product + bias[0] if bias else product]

    return rewrite(model, "split", rule)


def in_fp16(network: onnx.ModelProto) -> onnx.ModelProto:
    """Put products with weights, and large tables, in fp16. Norms, sums and softmaxes stay fp32.

    onnxruntime's converter turns everything, and leaves a model with a Loop unloadable.
    """
    large = _weights(network)
    halves: dict[ir.Value, Value] = {}  # The fp16 twins of weights, and of what was made in fp16.

    def half(value: Value) -> Value:
        if value.native not in halves and (weight := value.native.const_value) is not None:
            clipped = weight.numpy().clip(-65_504, 65_504)
            halves[value.native] = value.graph.constant(clipped.astype(np.float16))
        return halves.get(value.native) or value.cast("float16")

    def rule(node: ir.Node, *inputs: Any) -> list[Value] | None:
        kind = node.op_type
        heavy = kind in _HEAVY and inputs[1].native.name in large
        table = kind == "Gather" and inputs[0].native.name in large
        if not (heavy or table or (kind in _FOLLOWING and inputs[0].native in halves)):
            return None
        operands = [half(inputs[0]), inputs[1]] if table else map(half, inputs)
        result = op(kind, *operands, **node.attributes)
        halves[(whole := result.cast("float32")).native] = result
        return [whole]

    model = rewrite(strip_metadata(network), "fp16", rule)
    if not halves:
        notice("This network has no weights that fp16 would help with, so all of it stays in fp32.")
    return model
