"""Walks and rewrites ONNX graphs, with the bodies of their loops and branches."""

from collections.abc import Callable, Iterator, Sequence

import onnx

from mltk.core.onnx.builder import GraphBuilder, Value
from mltk.core.onnx.ir import ir

Rule = Callable[..., Sequence[Value] | None]


def rewrite(model: onnx.ModelProto, part: str, rule: Rule) -> onnx.ModelProto:
    """Return the model with nodes replaced, in bodies too, and without what is then unused.

    `rule(node, *inputs)` is called for each node in order, with "" for an input that is left out.
    It returns values to stand for the node's outputs, or None to keep the node. What it adds is
    named after `part`.
    """
    graph = GraphBuilder(part, ir.from_proto(model))
    for node in list(graph.native.all_nodes()):
        graph.cursor = node
        inputs = ["" if value is None else Value(graph, value) for value in node.inputs]
        if results := rule(node, *inputs):
            assert node.graph is not None
            old, new = node.outputs[: len(results)], [value.native for value in results]
            ir.convenience.replace_nodes_and_values(node.graph, node, [node], [], old, new)
    return graph.model(pruned=True)


def clear_notes(model: onnx.ModelProto) -> None:
    """Delete the converter's notes, whose stack traces hold the training machine's paths.

    onnx_ir's pass for this leaves the notes on values.
    """
    del model.metadata_props[:]
    for graph in graphs_in(model.graph):
        values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
        for item in (graph, *graph.node, *values):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")


def strip_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with no notes and no inferred shapes, and with a named batch."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    clear_notes(copy)
    for graph in graphs_in(copy.graph):
        del graph.value_info[:]
    for value in (*copy.graph.input, *copy.graph.output):
        for first in value.type.tensor_type.shape.dim[:1]:
            if first.dim_param:
                first.dim_param = "batch"
    return copy


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and the bodies of its loops and branches, at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs_in(model.graph) for node in graph.node]
