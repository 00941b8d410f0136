"""Converts a computation that repeats until it is done, such as decoding, to one ONNX Loop.

The start and one step are converted as plain graphs and joined here. torch.while_loop would do,
but takes several times as long to convert, and its state cannot grow.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from mltk.core.contract.types import Graph
from mltk.core.onnx.builder import GraphBuilder, Value, do_while, ports
from mltk.core.onnx.joining import include
from mltk.core.onnx.ports import Port
from mltk.exports.onnx.convert import to_onnx


def run_loop(start: nn.Module, step: nn.Module, *inputs: Tensor) -> Tensor:
    """Compute in torch what `to_onnx_loop(start, step, ...)` does."""
    values: tuple[Tensor, ...] = start(*inputs)
    go = True
    while go:
        go, *changed = step(*values)
        values = (*changed, *values[len(changed) :])
    return values[0]


def to_onnx_loop(
    start: nn.Module,
    step: nn.Module,
    example: Mapping[str, Tensor],
    *,
    free: Mapping[str, Sequence[int]],
    varying: Sequence[Sequence[int]],
    finish: nn.Module | None = None,
    name: str = "model",
) -> Graph:
    """Convert a loop. The graph's output is the first value after the last step.

    Args:
        start: Takes the inputs, and returns a tuple of values.
        step: Takes those values. Returns whether to go on, as a tensor of one bool, and then
            new ones for the first few. The rest stay as they are.
        example: Inputs by name, as for `to_onnx`.
        free: For each input, the axes whose size varies.
        varying: The same for each value, whether from call to call or from step to step.
        finish: Takes that first value, and gives the output in its place.
        name: As for `to_onnx`.
    """
    with torch.no_grad():
        values = start(*example.values())
        for _ in range(3):  # Whatever grows must be past the sizes 0 and 1, which get frozen.
            _, *changed = step(*values)
            values = (*changed, *values[len(changed) :])
    names = [f"value_{number}" for number in range(len(values))]
    news = [f"new_{name}" for name in names[: len(changed)]]
    first = to_onnx(start, example, outputs=names, free=free).proto
    inputs = {name: value.clone() for name, value in zip(names, values, strict=True)}
    sizes = dict(zip(names, varying, strict=True))
    second = to_onnx(step, inputs, outputs=["go", *news], free=sizes).proto

    graph = GraphBuilder("loop")
    started = include(graph, first, "start")

    def body(iteration: Value, *state: Value) -> list[Value]:
        return include(iteration.graph, second, "step", *state, *started[len(state) :])

    result = do_while(body, *started[: len(news)])[0]
    looped = functools.partial(run_loop, start, step)
    if finish is None:
        shape = ("batch", *(f"size_{axis}" for axis in range(1, values[0].ndim)))
        graph.output(result, Port("outputs", values[0].numpy().dtype.name, shape))
        return Graph(graph.model(), looped, example, name)
    last = to_onnx(finish, {"last": values[0]}, free={"last": varying[0]}).proto
    graph.output(include(graph, last, "finish", result)[0], ports(last.graph.output)[0])

    def whole(*inputs: Tensor) -> Tensor:
        result: Tensor = finish(looped(*inputs))
        return result

    return Graph(graph.model(), whole, example, name, ties=functools.partial(_unsteady, whole))


def _unsteady(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Find the examples for which a long chain makes much of a difference in the last digit."""
    nudged = (tensor * (1 + 2e-6) if tensor.is_floating_point() else tensor for tensor in inputs)
    return (function(*nudged) - function(*inputs)).abs().flatten(1).amax(1) > 5e-5
