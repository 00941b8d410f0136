"""For a family that is made of others: exports each part, and joins their graphs into one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mltk.core.contract.head import Head
from mltk.core.contract.types import Graph
from mltk.core.onnx.builder import GraphBuilder, ports
from mltk.core.onnx.joining import include
from mltk.core.onnx.ports import Port
from mltk.core.training.parts import Part
from mltk.exports.onnx.convert import Inputs, export_network


def export_part(
    part: Part, model: nn.Module, tensors: Sequence[Tensor], shape: Any, head: Head
) -> Graph:
    """Return the graph that a part's family makes of its network, from a batch of the `shape`."""
    (family, options, _), own = part.resolve(), part.own_shape(shape)
    example = Inputs(zip(own.axes, tensors[part.tensors(shape)], strict=True))
    example.free = {name: (axis,) for name, axis in own.axes.items()}
    return export_network(family, model, example, options=options, shape=own, head=head)["model"]


def stack_graphs(
    members: Sequence[Graph],
    blend: Graph,
    *,
    metadata: Mapping[str, Any] | None = None,
    example: Mapping[str, Tensor] | None = None,
) -> Graph:
    """Return the graph in which the members share their inputs, and `blend` takes their outputs.

    `blend` has an input for the first output of each member, in their order. Members may take
    just the last tensors of an `example`, as that of the export hook.
    """
    example = example or members[0].example
    widest = max((member.proto.graph.input for member in members), key=len)
    unread = list(example.items())[: -len(widest)]
    graph = GraphBuilder("stack")
    inputs = list(map(graph.input, [*(_of_any_size(*each) for each in unread), *ports(widest)]))
    firsts = [
        include(graph, member.proto, f"member_{n}", *inputs[-len(member.example) :])[0]
        for n, member in enumerate(members)
    ]
    blended = include(graph, blend.proto, "blend", *firsts)
    for value, port in zip(blended, ports(blend.proto.graph.output), strict=True):
        graph.output(value, port)

    def function(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        return blend.function(*(_first(m.function, tensors[-len(m.example) :]) for m in members))

    def ties(*tensors: Tensor) -> Tensor:
        each = [m.ties(*tensors[-len(m.example) :]) for m in members if m.ties]
        return torch.stack(each).any(0)

    hard = ties if any(member.ties for member in members) else None
    return Graph(graph.model(pruned=True), function, example, metadata=metadata or {}, ties=hard)


def _of_any_size(name: str, tensor: Tensor) -> Port:
    sizes = tuple(f"{name}_{axis}" for axis in range(tensor.ndim))
    return Port(name, tensor.numpy().dtype.name, sizes)


def _first(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Tensor:
    outputs = function(*tensors)
    first: Tensor = outputs[0] if isinstance(outputs, tuple) else outputs
    return first
