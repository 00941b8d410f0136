"""Rewrites a network's graph in int8 or fp16."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from mltk.core.errors import notice
from mltk.core.files import temporary_folder
from mltk.core.onnx.passes import graphs_in, prune, strip_metadata
from mltk.core.onnx.ports import Array, Feeds
from mltk.exports.onnx.convert import quiet
from mltk.exports.onnx.row_scales import RECURRENT, with_row_scales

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
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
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
        return "scaled for each row", with_row_scales(copy.deepcopy(model), weights)

    calibrates = bool(chosen) and not operators & {"Loop", *RECURRENT}
    ways = [calibrated] * calibrates + [by_row] * bool(products)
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
        result = onnx_ir.load(after)
        result.graph.sort()
        return prune(strip_metadata(onnx_ir.to_proto(result)))


def _weights(model: onnx.ModelProto) -> dict[str, Array]:
    return {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _SMALL
    }


def _replace_nodes(
    model: onnx.ModelProto, change: Callable[[onnx.NodeProto], list[onnx.NodeProto]]
) -> None:
    for graph in reversed(list(graphs_in(model.graph))):  # Bodies first: their nodes get copied.
        nodes = [new for node in graph.node for new in change(node)]
        graph.ClearField("node")
        graph.node.extend(nodes)


def _without_gemm(model: onnx.ModelProto) -> onnx.ModelProto:
    """Split each Gemm. onnxruntime's rewrite transposes in place, which breaks a tied embedding."""
    weights = _weights(model)

    def change(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        unscaled = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
        usual = unscaled and not attributes.get("transA")
        if node.op_type != "Gemm" or node.input[1] not in weights or not usual:
            return [node]
        (x, weight, *bias), [y] = node.input, node.output
        matrix = weights[weight].T if attributes.get("transB") else weights[weight]
        model.graph.initializer.append(numpy_helper.from_array(matrix, f"{y}/weight"))
        product = helper.make_node("MatMul", [x, f"{y}/weight"], [f"{y}/product" if bias else y])
        add = helper.make_node("Add", [f"{y}/product", *bias], [y])
        return [product, add] if bias else [product]

    _replace_nodes(model, change)
    return prune(model)


def _cast(value: str, result: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [value], [result], to=to)


def in_fp16(network: onnx.ModelProto) -> onnx.ModelProto:
    """Put products with weights, and large tables, in fp16. Norms, sums and softmaxes stay fp32.

    onnxruntime's converter turns everything, and leaves a model with a Loop unloadable.
    """
    model = strip_metadata(network)
    large = _weights(model)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    halves: dict[str, str] = {}  # Values that were worked out in fp16, and their names as such.

    def change(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        heavy = node.op_type in _HEAVY and node.input[1] in large
        table = node.op_type == "Gather" and node.input[0] in large
        if not (heavy or table or (node.op_type in _FOLLOWING and node.input[0] in halves)):
            return [node]
        casts, result = [], node.output[0]
        for place, name in enumerate(node.input[: 1 if table else None]):
            if name in constants and name not in halves:
                values = numpy_helper.to_array(constants[name]).clip(-65_504, 65_504)
                half = numpy_helper.from_array(values.astype(np.float16), f"{name}/fp16")
                halves[name] = half.name
                model.graph.initializer.append(half)
            node.input[place] = halves.get(name, f"{result}/input_{place}")
            if name not in halves:
                casts.append(_cast(name, node.input[place], TensorProto.FLOAT16))
        node.output[0] = halves[result] = f"{result}/fp16"
        return [*casts, node, _cast(node.output[0], result, TensorProto.FLOAT)]

    _replace_nodes(model, change)
    if not halves:
        notice("This network has no weights that fp16 would help with, so all of it stays in fp32.")
    return prune(model)
