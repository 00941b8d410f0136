"""Converts a simple network directly, by noting the torch functions that one call of it makes.

This takes milliseconds, where torch.export takes seconds. It knows only the functions in
`operators.py`, and it freezes every size that Python reads, so the graph is tried on a batch of
another size. What it cannot do raises `UnsupportedError`, and is left to torch.export.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mltk.core.onnx.builder import ports
from mltk.core.onnx.ports import Feeds, Port, tensor_difference
from mltk.core.onnx.sessions import Session
from mltk.exports.onnx.operators import TensorGraph, UnsupportedError, require, translate
from mltk.exports.onnx.verify import TOLERANCE

# What may be asked of a tensor without looking at its values.
_PROPERTIES = {"shape", "size", "ndim", "dim", "dtype", "device", "is_cpu", "is_floating_point"}
# How onnxruntime says that an operator does not take these types, ranks or sizes.
_REFUSALS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)


class _Recorder(TorchFunctionMode):
    """Adds each call that depends on the inputs to a graph. Other calls give constants."""

    def __init__(self, graph: TensorGraph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, graph = kwargs or {}, self._graph
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        result = func(*args, **kwargs)
        if name not in _PROPERTIES and graph.computes([*args, *kwargs.values()]):
            graph.result = result
            graph.bind(result, translate(graph, name, *args, **kwargs))
        return result


@torch.no_grad()
def trace(
    model: Callable[..., Any], example: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Return the model's graph, with the batch size free, or raise `UnsupportedError`."""
    size, *others = {len(tensor) for tensor in example.values()}
    require(not others, "inputs of several lengths")
    graph, inputs = TensorGraph(), [tensor.clone() for tensor in example.values()]
    for name, tensor in zip(example, inputs, strict=True):
        graph.bind(tensor, graph.builder.input(_port(name, tensor)))
    with _Recorder(graph):
        results = _as_tuple(model(*inputs))
    require(len(results) == len(outputs) and all(map(graph.computes, results)), "these outputs")
    for name, result in zip(outputs, results, strict=True):
        require(isinstance(result, Tensor) and result.shape[:1] == (size,), "no batch axis")
        graph.builder.output(graph.value(result), _port(name, result))
    proto = graph.builder.model(pruned=True)
    larger = {name: torch.cat([tensor, tensor[:2]]) for name, tensor in example.items()}
    _check(proto, model, larger)
    return onnx.shape_inference.infer_shapes(proto)


def _check(proto: onnx.ModelProto, model: Callable[..., Any], batch: Mapping[str, Tensor]) -> None:
    """Hold the graph to the model on a batch of another size."""
    try:
        session = Session(proto.SerializeToString(), threads=1)
        answers = session.run({name: tensor.numpy() for name, tensor in batch.items()})
    except _REFUSALS as error:
        raise UnsupportedError("a frozen size, or a type that has no kernel") from error
    results = (tensor.numpy() for tensor in _as_tuple(model(*batch.values())))
    wanted: Feeds = dict(zip(answers, results, strict=True))
    for (name, values), port in zip(wanted.items(), ports(proto.graph.output), strict=True):
        fits = answers[name].shape == values.shape and values.shape[1:] == port.shape[1:]
        require(fits, "a frozen size")
    require(tensor_difference(answers, wanted) <= TOLERANCE, "a frozen number")


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _port(name: str, tensor: Tensor) -> Port:
    return Port(name, str(tensor.dtype).removeprefix("torch."), ("batch", *tensor.shape[1:]))
