"""Rewrites a network's graph in int8 or fp16."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from mltk.core.tensors import Array, Feeds
from mltk.exports.compose import graphs_in, pruned, tidied
from mltk.exports.convert import quiet

_SMALL = 1024  # A matrix of fewer weights gains nothing, and often is a constant of geometry.
_HEAVY = ("MatMul", "Gemm", "Conv")
_FOLLOWING = ("Relu", "MaxPool", "Gelu")  # These stay in fp16 if they are given it.
# Without VNNI, a processor's sums of full-range products overflow.
_SAFE = {"per_channel": True, "reduce_range": True}


def in_int8(
    network: onnx.ModelProto, examples: Sequence[Feeds]
) -> Iterator[tuple[str, onnx.ModelProto]]:
    """The ways to try, best first.

    Scales that are fixed by calibration keep an answer apart from its batch. But they do not reach
    into a loop or an LSTM, where the scales must be found anew in each call.
    """
    model = _without_gemm(tidied(network))
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    weights = _weights(model)
    chosen = [n for n in nodes if n.op_type in (*_HEAVY, "LSTM") and n.input[1] in weights]
    # The integer kernel has no scale by column for a stack of matrices.
    chosen = [n for n in chosen if n.op_type != "MatMul" or weights[n.input[1]].ndim == 2]
    for number, node in enumerate(chosen):
        node.name = f"int8_{number}"
    if chosen and not any(node.op_type in ("Loop", "LSTM") for node in nodes):
        yield (
            "calibrated on validation examples",
            _quantised(
                quantization.quantize_static,
                model,
                chosen,
                calibration_data_reader=_Reader(examples),
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            ),
        )
    if chosen := [node for node in chosen if node.op_type != "Conv"]:  # That one would be slower.
        how = {"extra_options": {"EnableSubgraph": True}}
        yield "scaled in each call", _quantised(quantization.quantize_dynamic, model, chosen, **how)


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, examples: Sequence[Feeds]) -> None:
        self._examples = iter(examples)

    def get_next(self) -> Feeds | None:
        return next(self._examples, None)


def _quantised(
    method: Callable[..., None], model: onnx.ModelProto, nodes: list[onnx.NodeProto], **how: Any
) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory(prefix="mltk-") as folder, quiet():
        before, after = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, before)
        names, types = [node.name for node in nodes], list({node.op_type for node in nodes})
        method(before, after, nodes_to_quantize=names, op_types_to_quantize=types, **_SAFE, **how)
        result = onnx_ir.load(after)
        result.graph.sort()  # It leaves the body of a loop out of order.
        return pruned(tidied(onnx_ir.to_proto(result)))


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
    """onnxruntime's own rewrite transposes the weights in place, which breaks a tied embedding."""
    weights = _weights(model)

    def change(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        told = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        usual = told.get("alpha", 1) == told.get("beta", 1) == 1 and not told.get("transA")
        if node.op_type != "Gemm" or node.input[1] not in weights or not usual:
            return [node]
        (x, weight, *bias), [y] = node.input, node.output
        matrix = weights[weight].T if told.get("transB") else weights[weight]
        model.graph.initializer.append(numpy_helper.from_array(matrix, f"{y}/weight"))
        product = helper.make_node("MatMul", [x, f"{y}/weight"], [f"{y}/product" if bias else y])
        return (
            [product, helper.make_node("Add", [f"{y}/product", *bias], [y])] if bias else [product]
        )

    _replace_nodes(model, change)
    return pruned(model)


def in_fp16(network: onnx.ModelProto) -> onnx.ModelProto:
    """Products with weights, and large tables, in fp16. Norms, sums and softmaxes stay in fp32.

    onnxruntime's converter turns everything, and leaves a model with a Loop unloadable.
    """
    model = tidied(network)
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
                values = (
                    numpy_helper.to_array(constants[name]).clip(-65_504, 65_504).astype(np.float16)
                )
                halves[name] = f"{name}/fp16"
                model.graph.initializer.append(numpy_helper.from_array(values, halves[name]))
            node.input[place] = halves.get(name, f"{result}/input_{place}")
            if name not in halves:
                casts.append(
                    helper.make_node("Cast", [name], [node.input[place]], to=TensorProto.FLOAT16)
                )
        node.output[0] = halves[result] = f"{result}/fp16"
        return [
            *casts,
            node,
            helper.make_node("Cast", [node.output[0]], [result], to=TensorProto.FLOAT),
        ]

    _replace_nodes(model, change)
    return pruned(model)
