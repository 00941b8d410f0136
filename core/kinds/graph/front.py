"""The graph from a user's nodes and plain edge list to the tensors that `GraphShape` describes.

An edge is handled as the one number `target * nodes + source`, so that one sort puts the edges
in order of target, and brings repeats together.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx

from mltk.core.graphs import GraphBuilder, ints
from mltk.core.kinds.graph.features import NodeFeatures
from mltk.core.kinds.graph.graphs import WEIGHTS
from mltk.core.kinds.table.front import encode
from mltk.core.tensors import INNER, Port

if TYPE_CHECKING:
    from mltk.core.kinds.graph.schema import GraphSchema

CHECKSUM = f"{INNER}checksum"
_ZERO, _ONE, _PRIME = np.int64(0), np.int64(1), np.int64(2**24 - 3)


def build(schema: GraphSchema, *, checksum: bool = False) -> onnx.ModelProto:
    """With `checksum`, the one output is a number that tells this graph from others."""
    graph = GraphBuilder("front")
    for port in schema.inputs:
        graph.input(port)
    size = graph.op("Shape", "nodes", end=1)
    count = graph.op("Squeeze", size)
    everyone = graph.op("Range", _ZERO, count, _ONE)
    keys, edges, weights = _edges(graph, schema, count, everyone)
    if checksum:
        graph.output(_checksum(graph, keys, weights), Port(CHECKSUM, "int64", ()))
        return graph.model()
    if schema.checksum is not None:
        same = graph.op("Equal", _checksum(graph, keys, weights), np.int64(schema.checksum))
        edges = graph.insisting(
            same,
            edges,
            "This model is tied to the graph that it was trained on. Give the same nodes in the "
            "same order, and the same edges; only their features may change.",
        )

    def give(name: str, value: str, dtype: str, *shape: int | str) -> None:
        graph.output(value, Port(INNER + name, dtype, shape))

    features = _features(graph, schema.features, size)
    give("nodes", features, "float32", "nodes", len(schema.shape.features))
    give("edges", edges, "int64", 2, "links")
    give("weights", weights, "float32", "links")
    if not schema.whole:
        give("asked", everyone, "int64", "nodes")
        return graph.model()
    fits = graph.op("Equal", graph.op("Size", "graph"), count)
    owners = graph.insisting(fits, "graph", "The input graph needs one number for each node.")
    owners = _among(
        graph, everyone, owners, count, "Graphs are numbered from 0, and have a node each."
    )
    graphs = graph.op("Add", graph.op("ReduceMax", owners, keepdims=1), _ONE)
    zeros, ones = graph.op("Expand", _ZERO, graphs), graph.op("Expand", _ONE, size)
    give("graph", owners, "int64", "nodes")
    give(
        "sizes", graph.op("ScatterElements", zeros, owners, ones, reduction="add"), "int64", "batch"
    )
    return graph.model()


def _features(graph: GraphBuilder, features: NodeFeatures, size: str) -> str:
    parts, ids = encode(graph, features)
    if ids:
        levels = [len(category.levels) for category in features.shape.categories]
        owners = np.repeat(np.arange(len(levels)), levels)
        spread = graph.op("Gather", graph.op("Concat", *ids, axis=1), owners, axis=1)
        hot = graph.op("Equal", spread, np.concatenate([np.arange(n) + 1 for n in levels]))
        parts.append(graph.cast(hot, "float32"))
    if not parts:
        return graph.op("Expand", np.float32(1), graph.op("Concat", size, ints(1), axis=0))
    return parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=1)


def _among(graph: GraphBuilder, everyone: str, numbers: str, count: str, refusal: str) -> str:
    """The numbers, if all are from 0 to below `count`. Gather alone would take -1 as the last."""
    beyond = graph.op("Where", graph.op("Less", numbers, _ZERO), count, numbers)
    return graph.op("Gather", everyone, beyond, refusal=refusal)


def _edges(
    graph: GraphBuilder, schema: GraphSchema, count: str, everyone: str
) -> tuple[str, str, str]:
    """The distinct edges' keys, their ends and their weights."""
    given = _among(graph, everyone, "edges", count, "An edge names a node that is not there.")
    source, target = graph.op("Gather", given, _ZERO), graph.op("Gather", given, _ONE)
    ways = [(source, target)] if schema.directed else [(source, target), (target, source)]
    parts = [graph.op("Add", graph.op("Mul", t, count), s) for s, t in [*ways, (everyone,) * 2]]
    listed = graph.op("Concat", *parts, axis=0)
    ranked, order = graph.ops("TopK", 2, listed, graph.op("Shape", listed), largest=0)
    before = graph.op("Pad", ranked, ints(1, -1), np.int64(-1))
    first = graph.op("Greater", ranked, before)
    keys = graph.op("Compress", ranked, first)
    target, source = graph.op("Div", keys, count), graph.op("Mod", keys, count)
    edges = graph.op("Reshape", graph.op("Concat", source, target, axis=0), ints(2, -1))
    ones = graph.op("Expand", np.float32(1), graph.op("Shape", keys))
    if schema.weight is None:
        return keys, edges, ones

    # Repeats in one direction add up. Of an undirected edge's two directions the greater counts,
    # so that listing it both ways is the same as listing it once.
    fits = graph.op("Equal", graph.op("Size", WEIGHTS), graph.op("Size", parts[0]))
    given = graph.insisting(fits, WEIGHTS, f"{WEIGHTS} needs one number for each edge.")
    scaled = graph.op("Relu", graph.op("Div", given, np.float32(schema.weight)))
    scaled = graph.op("Where", graph.op("IsNaN", given), np.float32(1), scaled)
    blanks = [graph.op("Expand", np.float32(0), graph.op("Shape", part)) for part in parts]
    places = graph.op("Sub", graph.op("CumSum", graph.cast(first, "int64"), _ZERO), _ONE)
    zeros, totals = graph.op("Sub", ones, ones), []
    for way in range(len(ways)):
        values = graph.op("Concat", *blanks[:way], scaled, *blanks[way + 1 :], axis=0)
        values = graph.op("Gather", values, order)
        totals.append(graph.op("ScatterElements", zeros, places, values, reduction="add"))
    own = graph.op("Equal", source, target)
    return keys, edges, graph.op("Where", own, ones, graph.op("Max", *totals))


def _checksum(graph: GraphBuilder, keys: str, weights: str) -> str:
    """The sum of cubes modulo a prime. A plain sum would not notice two edges swapping ends."""
    steps = graph.cast(graph.op("Mul", weights, np.float32(1000.3)), "int64")
    base = graph.op("Mod", graph.op("Add", graph.op("Mul", keys, np.int64(7919)), steps), _PRIME)
    square = graph.op("Mod", graph.op("Mul", base, base), _PRIME)
    return graph.op("ReduceSum", graph.op("Mod", graph.op("Mul", square, base), _PRIME), keepdims=0)
