"""Converts a computation that repeats until it is done, such as decoding, to one ONNX Loop.

The start and one step are converted as plain graphs and joined here. torch.while_loop would do,
but takes several times as long to convert, and its state cannot grow.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from mltk.core.contract import Graph
from mltk.core.graphs import IR_VERSION
from mltk.exports.compose import rename, tidied
from mltk.exports.convert import to_onnx


def run_loop(start: nn.Module, step: nn.Module, *inputs: Tensor) -> Tensor:
    """What `to_onnx_loop(start, step, ...)` computes, in torch."""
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
    first = tidied(to_onnx(start, example, outputs=names, free=free).proto)
    inputs = {name: value.clone() for name, value in zip(names, values, strict=True)}
    sizes = dict(zip(names, varying, strict=True))
    second = tidied(to_onnx(step, inputs, outputs=["go", *news], free=sizes).proto)

    outer, body, count = first.graph, second.graph, len(news)
    fixed = {value.name for value in body.input[count:]}  # The body reads these from outside.
    rename(body, lambda name: name if name in fixed or not name else f"step/{name}", "step/")
    for value in (*body.input, *body.output[1:]):
        value.type.tensor_type.ClearField("shape")
    counters = [
        helper.make_tensor_value_info("step/round", TensorProto.INT64, []),
        helper.make_tensor_value_info("step/went_on", TensorProto.BOOL, []),
    ]
    loop = helper.make_node(
        "Loop",
        ["", "always", *names[:count]],
        ["outputs", *(f"last_{name}" for name in names[1:count])],
        body=helper.make_graph(body.node, "step", [*counters, *body.input[:count]], body.output),
    )
    kind = outer.output[0].type.tensor_type
    shape = ["batch", *(f"size_{axis}" for axis in range(1, len(kind.shape.dim)))]
    always = helper.make_tensor("always", TensorProto.BOOL, [], [True])
    graph = helper.make_graph(
        [*outer.node, loop],
        "loop",
        outer.input,
        [helper.make_tensor_value_info("outputs", kind.elem_type, shape)],
        [*outer.initializer, *body.initializer, always],
    )
    opsets = {opset.domain: opset for part in (first, second) for opset in part.opset_import}
    proto: onnx.ModelProto = helper.make_model(
        graph, opset_imports=opsets.values(), ir_version=IR_VERSION
    )
    looped = functools.partial(run_loop, start, step)
    if finish is None:
        return Graph(proto, looped, example, name)
    last = tidied(
        to_onnx(
            finish, {"outputs": values[0]}, outputs=["finished"], free={"outputs": varying[0]}
        ).proto
    ).graph
    rename(
        last, lambda old: old if old in ("", "outputs", "finished") else f"finish/{old}", "finish/"
    )
    proto.graph.node.extend(last.node)
    proto.graph.initializer.extend(last.initializer)
    proto.graph.output[0].CopyFrom(last.output[0])

    def whole(*inputs: Tensor) -> Tensor:
        result: Tensor = finish(looped(*inputs))
        return result

    return Graph(proto, whole, example, name, ties=functools.partial(_unsteady, whole))


def _unsteady(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """The examples on a ridge, where a long chain makes much of a difference in the last digit."""
    nudged = (tensor * (1 + 2e-6) if tensor.is_floating_point() else tensor for tensor in inputs)
    return (function(*nudged) - function(*inputs)).abs().flatten(1).amax(1) > 5e-5
