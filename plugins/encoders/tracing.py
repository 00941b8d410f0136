"""Writes torch code into a graph, a node or two for each call, so that a network is written once.

The shared converter takes ten seconds or more over a Transformer, and cannot follow sizes that
depend on the data. This takes under one, and knows only the calls that text encoders make.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from torch import Tensor, fx

from mltk.plugins import Value, include, ints, op, where


def trace(function: Callable[..., Any], *inputs: Value) -> Value:
    """Add the nodes of `function(*inputs)` to their graph. Tensors that it holds are constants."""
    graph = fx.Graph()
    values: dict[fx.Node, Any] = {graph.placeholder(f"x{n}"): x for n, x in enumerate(inputs)}
    tracer = _Tracer(graph)
    result = function(*(fx.Proxy(node, tracer) for node in values))
    for node in list(graph.nodes)[len(inputs) :]:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        name = node.target if node.op == "call_method" else node.target.__name__
        values[node] = _CALLS[name](*args, **kwargs)
    value: Value = values[result.node]
    return value


def is_traced(tensor: object) -> bool:
    return isinstance(tensor, fx.Proxy)


def call_model(model: onnx.ModelProto, *inputs: Any) -> Any:
    """In traced code, return the first output of a finished ONNX model."""
    return inputs[0].tracer.create_proxy("call_method", "call_model", inputs, {"model": model})


class _Tracer(fx.proxy.GraphAppendingTracer):
    def create_arg(self, a: Any) -> Any:
        if isinstance(a, Tensor):
            return a.detach().numpy()
        return a if isinstance(a, onnx.ModelProto) else super().create_arg(a)


def _reshape(x: Value, *sizes: int | Value) -> Value:
    parts = [size.reshape(1) if isinstance(size, Value) else ints(size) for size in sizes]
    return x.op("Reshape", x.graph.op("Concat", *parts, axis=0))


def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else x.op("Max", min)
    return x if max is None else x.op("Min", max)


def _attention(query: Value, key: Value, value: Value, bias: Value, scale: float) -> Value:
    scores = (query * scale) @ key.op("Transpose", perm=[0, 1, 3, 2]) + bias
    return scores.op("Softmax", axis=-1) @ value


def _operator(kind: str) -> Callable[..., Value]:
    return lambda *operands: op(kind, *operands)


_CALLS: dict[str, Callable[..., Any]] = {
    **{name: _operator(name.title()) for name in ("add", "sub", "mul", "mod", "tanh")},
    "matmul": _operator("MatMul"),
    "truediv": _operator("Div"),
    "floordiv": _operator("Div"),  # The same, where nothing is negative.
    "lt": _operator("Less"),
    "gt": _operator("Greater"),
    "ge": _operator("GreaterOrEqual"),
    "eq": _operator("Equal"),
    "and_": _operator("And"),
    "getitem": _operator("Gather"),
    "getattr": lambda x, name: {"device": None}[name],
    "size": Value.size,
    "unsqueeze": Value.unsqueeze,
    "nonzero": Value.nonzero,
    "cumsum": Value.cumsum,
    "sum": Value.sum,
    "amax": Value.max,
    "where": where,
    "reshape": _reshape,
    "clamp": _clamp,
    "scaled_dot_product_attention": _attention,
    "flatten": lambda x: x.reshape(-1),
    "view_as": lambda x, other: x.op("Reshape", other.op("Shape")),
    "permute": lambda x, *axes: x.op("Transpose", perm=list(axes)),
    "float": lambda x: x.cast("float32"),
    "argmin": lambda x: x.op("ArgMin", keepdims=0),
    "new_tensor": lambda x, values: x.graph.constant(np.array(values)),
    "arange": lambda end, device: end.arange(),
    "index_select": lambda x, axis, index: x.op("Gather", index, axis=axis),
    "embedding": lambda index, table, **_: op("Gather", table, index),
    "linear": lambda x, weight, bias: x.op("Gemm", weight.T, bias),
    "layer_norm": lambda x, _, weight, bias, eps: x.op(
        "LayerNormalization", weight, bias, epsilon=eps
    ),
    "gelu": lambda x, approximate: x.op("Gelu", approximate=approximate),
    "normalize": lambda x, **_: x / x.op("ReduceL2", ints(1)),
    "call_model": lambda *inputs, model: include(inputs[0].graph, model, "encoder", *inputs)[0],
}
