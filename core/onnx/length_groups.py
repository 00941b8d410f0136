"""Runs a network on one group of sequences of like length after another, inside the graph.

onnxruntime's recurrent operators take every row through as many steps as the longest has, and in
a batch of sentences over half of those are padding. A GPU does better with the batch whole.
"""

from collections.abc import Sequence

import onnx

from mltk.core.onnx.builder import GraphBuilder, Value, do_while, ints, op, ports
from mltk.core.onnx.ir import ir
from mltk.core.onnx.joining import include
from mltk.core.onnx.ports import PREFIX
from mltk.core.onnx.recurrent import RECURRENT

_INPUTS = [f"{PREFIX}steps", f"{PREFIX}lengths"]
_SCOPE = f"{PREFIX}group/"  # Of a group's inputs, and of the outputs that were put together again.
_FEWEST, _MOST_GROUPS = 12, 12  # With fewer rows in a group, a step's product is slow.


def suits(network: onnx.ModelProto, given: Sequence[Value]) -> bool:
    """Say whether it is recurrent, with outputs for each sequence or for each position."""
    if [value.native.name for value in given] != _INPUTS:
        return False
    length = ports(network.graph.input)[0].shape[1]
    return any(node.op_type in RECURRENT for node in network.graph.node) and all(
        port.shape
        and all(isinstance(size, int) for size in port.shape[1 + (port.shape[1:2] == (length,)) :])
        for port in ports(network.graph.output)
    )


def include_in_groups(
    graph: GraphBuilder, network: onnx.ModelProto, steps: Value, lengths: Value
) -> list[Value]:
    """Return what `include` does, but for the outputs at padded positions."""
    batch, outputs = lengths.op("Shape"), ports(network.graph.output)
    order = graph.ops("TopK", 2, lengths, batch)[1]
    count = (batch[0] / _FEWEST).op("Clip", 1, _MOST_GROUPS)
    size = (batch[0] - 1) / count + 1
    # The last group is filled up with the shortest sequence.
    groups = order[(count.arange().unsqueeze(1) * size + size.arange()).op("Min", batch - 1)]
    longest = steps.op("Shape", start=1, end=2)

    def run_group(number: Value, _: Value) -> list[Value]:
        body, rows = number.graph, groups[number]
        own = body.name(lengths[rows], f"{_SCOPE}lengths")
        end = own.op("ReduceMax")
        cut = body.name(steps[rows].op("Slice", ints(0), end, ints(1)), f"{_SCOPE}steps")
        results = include(body, network, "network", cut, own)
        padded = [
            value.op("Pad", op("Concat", ints(0), longest - end, axis=0), "", ints(1))
            if any(isinstance(size, str) for size in port.shape[1:])
            else value
            for value, port in zip(results, outputs, strict=True)
        ]
        return [number + 1 < count, number.op("Identity"), *padded]

    _, *stacked = do_while(run_group, count, stacked=len(outputs))
    places = order.op("ScatterElements", order, batch[0].arange())
    pairs = op("Concat", (places / size).unsqueeze(1), (places % size).unsqueeze(1), axis=1)
    return [
        graph.name(value.op("GatherND", pairs), f"{_SCOPE}{n}") for n, value in enumerate(stacked)
    ]


def ungrouped(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model that runs the network once, on the whole batch."""
    if not any(f"{_SCOPE}0" in node.output for node in model.graph.node):
        return model
    graph = GraphBuilder("ungrouped", ir.from_proto(model))
    values = ir.convenience.create_value_mapping(graph.native)
    body = values[f"{_SCOPE}steps"].graph
    loop = next(n for n in graph.native if any(a.value is body for a in n.attributes.values()))
    assert isinstance(body, ir.Graph)
    results = list(body.outputs[2:])
    body.outputs.clear()
    nodes = [node for node in body if f"{PREFIX}network/" in (node.outputs[0].name or "")]
    for name in _INPUTS:
        values[_SCOPE + name.removeprefix(PREFIX)].replace_all_uses_with(values[name])
    for number, result in enumerate(results):
        padder = result.producer()
        whole = result if padder in nodes or not padder else padder.inputs[0]
        assert whole
        values[f"{_SCOPE}{number}"].replace_all_uses_with(whole)
    body.remove(nodes)
    loop.prepend(nodes)
    for node in body:  # Or what the loop read would still count as used.
        node.resize_inputs(0)
    return graph.model(pruned=True)
