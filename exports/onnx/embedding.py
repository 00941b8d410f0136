"""`--embedding`: makes the input of a network's last linear layer an output of the file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mltk.core.contract.types import Graph
from mltk.core.errors import MltkError
from mltk.core.onnx.builder import GraphBuilder, Value
from mltk.core.onnx.ir import ir
from mltk.core.onnx.ports import Output, Port

NAME = "embedding"


class _LastLayer(TorchFunctionMode):
    """Keeps the input of the last linear map that gives `width` numbers for each example."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width, self.vectors = width, torch.zeros(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.linear and result.shape[1:] == (self._width,):
            self.vectors = args[0]
        return result


def with_embedding(graph: Graph, width: int) -> tuple[Graph, Output]:
    """Return the graph with one more output, and that output's description.

    The vector is found in torch and in the graph apart, so verification checks that they are one.
    """

    def function(*inputs: Tensor) -> tuple[Tensor, ...]:
        with _LastLayer(width) as last:
            results = graph.function(*inputs)
        return (*(results if isinstance(results, tuple) else (results,)), last.vectors)

    with torch.no_grad():
        outputs, *_, vectors = function(*graph.example.values())
    builder, wanted = (
        GraphBuilder(NAME, ir.from_proto(graph.proto)),
        sorted([width, vectors.shape[-1]]),
    )
    products = (node.inputs for node in builder.native if node.op_type in ("Gemm", "MatMul"))
    layers = [
        x
        for x, weight, *_ in products
        if x
        and weight
        and weight.const_value
        and sorted(weight.const_value.shape.numpy()) == wanted
    ]
    if not layers or vectors.ndim != 2 or len(vectors) != len(outputs):
        raise MltkError(
            "--embedding needs a network that ends in one linear layer on a vector for each "
            "example, as mlp, cnn, rnn and transformer do unless they forecast or have "
            "--members. This one does not."
        )
    # torch names a value after its operator, and the lookup of a category is an embedding.
    if lookup := ir.convenience.create_value_mapping(builder.native).get(NAME):
        lookup.name = f"{NAME}/lookup"
    builder.output(Value(builder, layers[-1]), Port(NAME, "float32", ("batch", vectors.shape[1])))
    labels = tuple(map(str, range(vectors.shape[1])))
    output = Output(NAME, "the vector before the last layer", (), labels, f"{NAME}_", keyed=False)
    return replace(graph, proto=builder.model(), function=function), output
