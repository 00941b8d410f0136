"""Joins front graph, network and back graph into one.

onnx.compose is not used: it breaks a Loop whose body reads weights from outside.
"""

from collections.abc import Callable, Iterator

import onnx
from onnx import helper

from mltk.core.errors import MltkError
from mltk.core.graphs import IR_VERSION, GraphBuilder
from mltk.core.tensors import INNER


def compose(
    front: onnx.ModelProto, network: onnx.ModelProto, ending: Callable[[GraphBuilder, str], None]
) -> onnx.ModelProto:
    """The network's first output goes to the `ending`; its others are outputs of the whole."""
    network = tidied(network)
    given, taken = front.graph.output, network.graph.input
    if len(given) != len(taken):
        raise MltkError(
            f"The network's graph has {len(taken)} inputs; it must have the example's {len(given)}."
        )
    first, *extras = (output.name for output in network.graph.output)
    outer = {value.name for value in front.graph.input} | {"prediction", "probabilities"}
    for name in outer.intersection(extras):
        raise MltkError(
            f"The network's output '{name}' has the name of a column or an answer. Rename it."
        )
    kept: dict[str, str] = {
        value.name: source.name for value, source in zip(taken, given, strict=True)
    }
    kept |= {name: name for name in ("", *extras)}  # "" is an optional input that is left out.

    def inner(name: str) -> str:
        return kept.get(name, f"{INNER}network/{name}")

    rename(network.graph, inner, f"{INNER}network/")
    builder = GraphBuilder("back")
    ending(builder, inner(first))
    back = builder.model()

    parts = (front, network, back)
    outputs = [*back.graph.output, *network.graph.output[1:]]
    nodes = [node for part in parts for node in part.graph.node]
    weights = [tensor for part in parts for tensor in part.graph.initializer]
    graph = helper.make_graph(nodes, "mltk", front.graph.input, outputs, weights)
    versions = {
        opset.domain: opset.version
        for part in (front, back, network)
        for opset in part.opset_import
    }
    opsets = [helper.make_opsetid(*opset) for opset in versions.items()]
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        functions=network.functions,
        ir_version=IR_VERSION,
        producer_name="mltk",
    )
    return pruned(model)


def pruned(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model, less the nodes and the weights that no output depends on."""
    graph = model.graph
    nodes = _needed(list(graph.node), list(graph.output))
    used = {name for node in nodes for name in reads(node)} | {value.name for value in graph.output}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    return model


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without the converter's notes, which hold source paths, and with a named batch."""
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
    """A graph and the bodies of its loops and branches, at any depth."""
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


def reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in _bodies(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from reads(inner)


def _needed(
    nodes: list[onnx.NodeProto], outputs: list[onnx.ValueInfoProto]
) -> list[onnx.NodeProto]:
    """Without the nodes that no output depends on, which onnxruntime would run all the same."""
    wanted = {output.name for output in outputs}
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(reads(node))
    return kept[::-1]
