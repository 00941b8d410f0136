"""Walks and rewrites ONNX graphs, with the bodies of their loops and branches."""

import itertools
from collections.abc import Callable, Iterator

import onnx
from onnx import helper

from mltk.core.onnx.builder import GraphBuilder


def prune(model: onnx.ModelProto) -> onnx.ModelProto:
    """Remove the nodes and weights that no output depends on. onnxruntime would run such nodes."""
    graph, nodes = model.graph, []
    used = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if used.intersection(node.output):
            nodes.append(node)
            used.update(reads(node))
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, weights))
    return model


def extract(model: onnx.ModelProto, given: list[str], wanted: list[str]) -> onnx.ModelProto:
    """Return the part that makes the values `wanted`, with the float32 `given` as inputs too."""
    part = onnx.ModelProto()
    part.CopyFrom(model)
    inputs = [*model.graph.input]
    inputs += [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in given]
    nodes = [node for node in model.graph.node if not set(given).intersection(node.output)]
    outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
    part.graph.CopyFrom(helper.make_graph(nodes, "part", [], outputs, model.graph.initializer))
    used = {name for node in prune(part).graph.node for name in reads(node)}
    part.graph.input.extend(value for value in inputs if value.name in used)
    return part


def strip_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy without the converter's notes, which hold paths, and with a named batch."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.metadata_props[:]
    for graph in graphs_in(copy.graph):
        del graph.value_info[:]
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")
    for value in (*copy.graph.input, *copy.graph.output):
        for first in value.type.tensor_type.shape.dim[:1]:
            if first.dim_param:
                first.dim_param = "batch"
    return copy


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and the bodies of its loops and branches, at any depth."""
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from graphs_in(body)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def rename(outermost: onnx.GraphProto, new: Callable[[str], str], prefix: str) -> None:
    """Give every value its `new` name, and every node a prefix."""
    for graph in graphs_in(outermost):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = new(value.name)
        for node in graph.node:
            node.name = node.name and prefix + node.name
            node.input[:] = map(new, list(node.input))
            node.output[:] = map(new, list(node.output))


def replace_nodes(
    model: onnx.ModelProto,
    name: str,
    matches: Callable[[onnx.NodeProto], bool],
    build: Callable[[GraphBuilder, onnx.NodeProto], str],
) -> onnx.ModelProto:
    """Replace each matching node, in bodies too; `build` returns its first output anew."""
    numbers = itertools.count()
    for owner in reversed(list(graphs_in(model.graph))):  # Bodies first: their nodes get copied.
        nodes = []
        for node in owner.node:
            if not matches(node):
                nodes.append(node)
                continue
            graph = GraphBuilder(f"{name}_{next(numbers)}")
            graph.name(build(graph, node), node.output[0])
            replacement = graph.model().graph
            nodes += replacement.node
            model.graph.initializer.extend(replacement.initializer)
        owner.ClearField("node")
        owner.node.extend(nodes)
    return model


def reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in _bodies(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from reads(inner)
