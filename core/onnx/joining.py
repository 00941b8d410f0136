"""Joins finished models into one graph, and takes a part out of one.

onnx.compose and onnx.utils.Extractor both break a Loop whose body reads weights from outside.
"""

import copy
from collections.abc import Sequence

import onnx

from mltk.core.onnx.builder import GraphBuilder, Value, ports, typed
from mltk.core.onnx.ir import ir
from mltk.core.onnx.ports import PREFIX, Port


def include(
    graph: GraphBuilder, model: onnx.ModelProto, scope: str = "", *given: Value
) -> list[Value]:
    """Add a copy of a model's nodes to a graph, and return its outputs, to be used as any value.

    The model's first inputs are `given`. Each other is the value of its name in `graph.named`, or
    else becomes an input of the graph. So models can follow one another or lie side by side:

        tensors = [*include(graph, table, "table"), *include(graph, photo, "photo")]
        [outputs] = include(graph, network, "network", *tensors)

    A `scope` keeps names apart: `steps` or `mltk/steps` becomes `mltk/<scope>/steps`, and is in
    `graph.named` as that. Only one model of a graph can do without.
    """
    part = ir.from_proto(copy.deepcopy(model))  # Renaming a weight would change the original.
    others = ports(model.graph.input[len(given) :])
    sources = [*given, *(graph.named.get(port.name) or graph.input(port) for port in others)]
    bound = dict(zip(part.graph.inputs, sources, strict=True))
    outputs = [bound.get(value) or Value(graph, value) for value in part.graph.outputs]
    part.graph.outputs.clear()
    if scope:
        _rename(part, f"{PREFIX}{scope}/")
    for value, source in bound.items():
        value.replace_all_uses_with(source.native)

    nodes, weights = list(part.graph), list(part.graph.initializers.values())
    part.graph.remove(nodes)
    part.graph.initializers.clear()
    for value in (*weights, *(value for node in nodes for value in node.outputs)):
        value.type = value.shape = None  # The names of free sizes held within the model alone.
        graph.named[value.name or ""] = Value(graph, value)
    for weight in weights:
        graph.root.graph.register_initializer(weight)
    graph.native.extend(nodes)
    graph.root.opset_imports.update(part.opset_imports)
    graph.root.functions.update(part.functions)
    return outputs


def _rename(model: ir.Model, prefix: str) -> None:
    for graph in model.graphs():
        values = (value for node in graph for value in node.outputs)
        items: list[ir.Value | ir.Node] = [*graph.inputs, *graph.initializers.values(), *values]
        for item in dict.fromkeys([*items, *graph]):
            item.name = item.name and prefix + item.name.removeprefix(PREFIX)


def extract(
    model: onnx.ModelProto, given: Sequence[Port | str], wanted: list[str]
) -> onnx.ModelProto:
    """Return the part that makes the values `wanted`, from those `given` and the model's inputs.

    A value that is given by its name alone is float32, of any shape.
    """
    whole = ir.from_proto(model)
    values = ir.convenience.create_value_mapping(whole.graph)
    cuts = [
        values[each] if isinstance(each, str) else typed(values[each.name], each) for each in given
    ]
    for value in cuts:
        value.dtype = value.dtype or ir.DataType.FLOAT
    inputs = list(dict.fromkeys([*whole.graph.inputs, *cuts]))
    whole.graph = part = ir.convenience.extract(whole.graph, inputs, wanted)
    for unused in [value for value in part.inputs if not value.uses()]:
        part.inputs.remove(unused)
    return ir.to_proto(whole)
