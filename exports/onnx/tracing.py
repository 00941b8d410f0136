"""Converts a simple network directly, by noting the torch functions that one call of it makes.

This takes milliseconds, where torch.export takes seconds. It knows only the functions in
`operators.py`, and it freezes every size that Python reads. So the graph is tried on a batch of
another size, and a network that fails in any way is left to torch.export.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mltk.core.onnx.ports import Port, tensor_difference
from mltk.core.onnx.sessions import Session
from mltk.exports.onnx.operators import OPERATORS, TensorGraph
from mltk.exports.onnx.verify import TOLERANCE

# What may be asked of a tensor without looking at its values.
_PROPERTIES = {"shape", "size", "ndim", "dim", "dtype", "device", "is_cpu", "is_floating_point"}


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
            graph.bind(result, OPERATORS[name](graph, *args, **kwargs))
        return result


def trace(
    model: nn.Module, example: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto | None:
    """Return the model's graph, with the batch size free, or None if it cannot be made so."""
    try:
        with torch.no_grad():
            return _trace(model, example, outputs)
    except Exception:  # If the fault is the network's, torch.export meets it too, and names it.
        return None


def _trace(
    model: Callable[..., Any], example: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto | None:
    [size] = {len(tensor) for tensor in example.values()}
    larger = {name: torch.cat([tensor, tensor[:2]]) for name, tensor in example.items()}
    graph, inputs = TensorGraph(), [tensor.clone() for tensor in example.values()]
    for name, tensor in zip(example, inputs, strict=True):
        graph.bind(tensor, graph.builder.input(_port(name, tensor)))
    with _Recorder(graph):
        results = _as_tuple(model(*inputs))
    expected = dict(zip(outputs, _as_tuple(model(*larger.values())), strict=True))
    for (name, other), result in zip(expected.items(), results, strict=True):
        if result.shape != (size, *other.shape[1:]):
            return None
        graph.builder.output(graph.value(result), _port(name, result))
    proto = graph.builder.model(pruned=True)
    session = Session(proto.SerializeToString(), threads=1)
    answers = session.run({name: tensor.numpy() for name, tensor in larger.items()})
    wanted = {name: tensor.numpy() for name, tensor in expected.items()}
    if any(answers[name].shape != values.shape for name, values in wanted.items()):
        return None
    if not tensor_difference(answers, wanted) <= TOLERANCE:
        return None
    return onnx.shape_inference.infer_shapes(proto)


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _port(name: str, tensor: Tensor) -> Port:
    return Port(name, str(tensor.dtype).removeprefix("torch."), ("batch", *tensor.shape[1:]))
