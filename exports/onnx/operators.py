"""The ONNX operators for the torch functions that simple networks are made of.

Each translation takes the graph and the torch function's own arguments. It leaves out those that
it does not handle, so that a call with one of them is unsupported, as is a function not listed.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mltk.core.onnx.builder import GraphBuilder, Value, ints

_Pair = int | Sequence[int]
_TYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)


class UnsupportedError(Exception):
    """The network does something that the direct converter has no translation for."""


def require(condition: object, what: str = "these arguments") -> None:
    if not condition:
        raise UnsupportedError(what)


class TensorGraph:
    """A graph whose values are given as torch tensors. One that it does not compute is constant."""

    def __init__(self) -> None:
        self.builder = GraphBuilder("traced")
        self.result = torch.empty(0)  # What torch gave for the call that is being translated.
        # For the output of each linear layer and convolution: its function, weight and bias.
        self.layers: dict[Value, tuple[Callable[..., Value], Tensor, Tensor | None]] = {}
        self._computed: dict[
            int, tuple[Value, Tensor]
        ] = {}  # Holding a tensor keeps its id its own.
        self._constants: dict[object, Value] = {}

    def bind(self, tensor: Tensor, value: Value) -> None:
        require(_is_plain(tensor), "this type")
        self._computed[id(tensor)] = value, tensor

    def computes(self, value: object) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self.computes, value))
        return id(value) in self._computed

    def value(self, tensor: Tensor) -> Value:
        if self.computes(tensor):
            return self._computed[id(tensor)][0]
        require(_is_plain(tensor), "this type")
        array = tensor.numpy(force=True)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = self.builder.constant(array)
        return self._constants[key]

    def cast(self, value: Tensor | float, dtype: torch.dtype | None = None) -> Value:
        """Return a tensor or a number in this type, or else in the result's."""
        dtype = dtype or self.result.dtype
        if not (isinstance(value, Tensor) and self.computes(value)):
            return self.value(torch.as_tensor(value, dtype=dtype))
        if value.dtype == dtype:
            return self.value(value)
        return self.value(value).cast(str(dtype).removeprefix("torch."))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        values = [self.value(v) if isinstance(v, Tensor) else v for v in inputs if v is not None]
        return self.builder.op(kind, *values, **attributes)


def _is_plain(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype in _TYPES and tensor.layout == torch.strided


def translate(graph: TensorGraph, name: str, /, *args: Any, **kwargs: Any) -> Value:
    """Add the nodes for a call of the torch function `name`, which gave `graph.result`."""
    require(name in _OPERATORS and _is_plain(graph.result), name)
    try:
        inspect.signature(_OPERATORS[name]).bind(graph, *args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(f"{name} with these arguments") from error
    return _OPERATORS[name](graph, *args, **kwargs)


def _elementwise(kind: str, graph: TensorGraph, *operands: Tensor, inplace: bool = False) -> Value:
    require(not inplace)  # It would change every view of the tensor too.
    return graph.op(kind, *map(graph.cast, operands))


def _reflected(kind: str, graph: TensorGraph, right: Tensor, left: Tensor) -> Value:
    return _elementwise(kind, graph, left, right)


def _equal(graph: TensorGraph, left: Tensor, right: Tensor) -> Value:
    dtype = torch.result_type(left, right)
    return graph.op("Equal", graph.cast(left, dtype), graph.cast(right, dtype))


def _clamp(graph: TensorGraph, x: Tensor, min: Any = None, max: Any = None) -> Value:
    result = graph.cast(x)
    if all(isinstance(bound, int | float) for bound in (min, max)):
        return graph.op("Clip", result, graph.cast(min), graph.cast(max))
    for kind, bound in (("Max", min), ("Min", max)):
        result = result if bound is None else graph.op(kind, result, graph.cast(bound))
    return result


def _silu(graph: TensorGraph, x: Tensor, inplace: bool = False) -> Value:
    return graph.op("Mul", x, _elementwise("Sigmoid", graph, x, inplace=inplace))


def _dropout(graph: TensorGraph, x: Tensor, p: float, training: bool, inplace: bool) -> Value:
    require(not training)
    return graph.value(x)


def _reduce(kind: str, graph: TensorGraph, x: Tensor, dim: _Pair, keepdim: bool = False) -> Value:
    require(isinstance(dim, int) or dim)
    return graph.op(kind, graph.cast(x), np.array(dim, np.int64, ndmin=1), keepdims=int(keepdim))


def _flatten(graph: TensorGraph, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Value:
    require((start_dim, end_dim) == (1, -1))
    return graph.op("Flatten", x)


def _reshape(graph: TensorGraph, x: Tensor, *shape: Any) -> Value:
    require(not isinstance(shape[0], torch.dtype) and not graph.computes(shape))
    return graph.op("Reshape", x, np.array(shape, np.int64).ravel())


def _transpose(graph: TensorGraph, x: Tensor, dim0: int, dim1: int) -> Value:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return graph.op("Transpose", x, perm=order)


def _new_axes(graph: TensorGraph, x: Tensor, index: Any) -> Value:
    require(isinstance(index, tuple) and all(isinstance(part, slice | None) for part in index))
    require(None in index and all(part in (None, slice(None)) for part in index))
    return graph.op("Unsqueeze", x, ints(*(n for n, part in enumerate(index) if part is None)))


def _embedding(graph: TensorGraph, ids: Tensor, weight: Tensor, max_norm: Any, **_: Any) -> Value:
    require(max_norm is None)
    return graph.op("Gather", weight, ids)


def _linear(graph: TensorGraph, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    require(not graph.computes([weight, bias]))
    if x.ndim != 2:
        product = graph.op("MatMul", x, weight.T)
        return product if bias is None else graph.op("Add", product, bias)
    layer = functools.partial(graph.op, "Gemm", x, transB=1)
    graph.layers[result := layer(weight, bias)] = layer, weight, bias
    return result


def _conv2d(graph: TensorGraph, x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Value:
    require(len(how) == 4 and not graph.computes([weight, bias]))
    *window, groups = how
    layer = functools.partial(graph.op, "Conv", x, group=groups, **_window(*window))
    graph.layers[result := layer(weight, bias)] = layer, weight, bias
    return result


def _max_pool2d(
    graph: TensorGraph, x: Tensor, kernel_size: _Pair, ceil_mode: bool = False, **window: Any
) -> Value:
    require(not window.pop("return_indices", False) and len(window) == 3)
    sizes = _window(**window) | {"kernel_shape": _both(kernel_size)}
    return graph.op("MaxPool", x, ceil_mode=int(ceil_mode), **sizes)


def _window(stride: _Pair, padding: _Pair, dilation: _Pair) -> dict[str, list[int]]:
    return {"strides": _both(stride), "pads": 2 * _both(padding), "dilations": _both(dilation)}


def _both(size: _Pair) -> list[int]:
    require(isinstance(size, int) or (isinstance(size, list | tuple) and len(size) == 2))
    return [size, size] if isinstance(size, int) else [int(each) for each in size]


def _batch_norm(graph: TensorGraph, x: Tensor, mean: Tensor, variance: Tensor, **how: Any) -> Value:
    """Fold the norm into the layer before it, if there is one."""
    require(not how["training"] and not graph.computes([mean, variance, *how.values()]))
    gain, shift = how["weight"], how["bias"]
    require(gain is not None and shift is not None)
    if graph.value(x) not in graph.layers:
        return graph.op("BatchNormalization", x, gain, shift, mean, variance, epsilon=how["eps"])
    layer, weight, bias = graph.layers[graph.value(x)]
    scale = gain * (variance + how["eps"]).rsqrt()
    offset = -mean if bias is None else bias - mean
    return layer(weight * scale.view(-1, *[1] * (weight.ndim - 1)), offset * scale + shift)


_ELEMENTWISE = ("Abs", "Cos", "Exp", "Gelu", "Log", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "MatMul")
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax"}

_OPERATORS: dict[str, Callable[..., Value]] = {
    **{k.lower(): functools.partial(_elementwise, k) for k in (*_ELEMENTWISE, *_ARITHMETIC)},
    **{name: functools.partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(("float", "double"), lambda graph, x: graph.cast(x)),
    **dict.fromkeys(("reshape", "view"), _reshape),
    **dict.fromkeys(("eq", "__eq__"), _equal),
    "__rsub__": functools.partial(_reflected, "Sub"),
    "__getitem__": _new_axes,
    "T": lambda graph, x: graph.op("Transpose", x),
    "addcmul": lambda graph, x, a, b: graph.op("Add", graph.op("Mul", a, b), x),
    "baddbmm": lambda graph, x, a, b: graph.op("Add", graph.op("MatMul", a, b), x),
    "batch_norm": _batch_norm,
    "cat": lambda graph, tensors, dim=0: graph.op("Concat", *map(graph.cast, tensors), axis=dim),
    "clamp": _clamp,
    "conv2d": _conv2d,
    "dropout": _dropout,
    "embedding": _embedding,
    "flatten": _flatten,
    "index_select": lambda graph, x, dim, index: graph.op("Gather", x, index, axis=dim),
    "linear": _linear,
    "max_pool2d": _max_pool2d,
    "silu": _silu,
    "softmax": lambda graph, x, dim: graph.op("Softmax", x, axis=dim),
    "square": lambda graph, x: graph.op("Mul", x, x),
    "transpose": _transpose,
}
