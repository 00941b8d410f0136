"""The graph from a user's nodes and plain edge list to the tensors that `GraphShape` describes.

An edge is handled as the one number `target * nodes + source`, so that one sort puts the edges
in order of target, and brings repeats together.
"""

import numpy as np
import onnx

from mltk.plugins import PREFIX, GraphBuilder, Port, ints
from mltk.plugins.kinds.graph.features import Features
from mltk.plugins.kinds.graph.graphs import EDGE_FEATURES, WEIGHTS
from mltk.plugins.kinds.graph.inputs import GraphInputs
from mltk.plugins.kinds.table.onnx_graph import add_outputs, encode

CHECKSUM = f"{PREFIX}checksum"
_ZERO, _ONE, _PRIME = np.int64(0), np.int64(1), np.int64(2**24 - 3)


def build(fitted: GraphInputs, *, checksum: bool = False) -> onnx.ModelProto:
    """Build the graph. With `checksum`, its one output tells this graph from others."""
    graph = GraphBuilder("front")
    for port in fitted.inputs:
        graph.input(port)
    size = graph.op("Shape", "nodes", end=1)
    count = graph.op("Squeeze", size)
    everyone = graph.op("Range", _ZERO, count, _ONE)
    keys, edges, weights, features = _edges(graph, fitted, count, everyone)
    if checksum:
        graph.output(_checksum(graph, keys, weights), Port(CHECKSUM, "int64", ()))
        return graph.model()
    if fitted.checksum is not None:
        same = graph.op("Equal", _checksum(graph, keys, weights), np.int64(fitted.checksum))
        edges = graph.assert_that(
            same,
            edges,
            "This model is tied to the graph that it was trained on. Give the same nodes in the "
            "same order, and the same edges; only their features may change.",
        )

    def give(name: str, value: str, dtype: str, *shape: int | str) -> None:
        graph.output(value, Port(PREFIX + name, dtype, shape))

    nodes = _features(graph, fitted.features, size)
    give("nodes", nodes, "float32", "nodes", len(fitted.shape.features))
    give("edges", edges, "int64", 2, "links")
    give("weights", weights, "float32", "links")
    if fitted.whole:
        owners, sizes = _membership(graph, everyone, count, size)
        give("graph", owners, "int64", "nodes")
        give("sizes", sizes, "int64", "batch")
    else:
        give("asked", everyone, "int64", "nodes")
    if features:
        give(EDGE_FEATURES, features, "float32", "links", len(fitted.shape.edge_features))
    if fitted.table:
        add_outputs(graph, fitted.table)
    return graph.model()


def _membership(graph: GraphBuilder, everyone: str, count: str, size: str) -> tuple[str, str]:
    """Return each node's graph, and each graph's count of nodes."""
    fits = graph.op("Equal", graph.op("Size", "graph"), count)
    owners = graph.assert_that(fits, "graph", "The input graph needs one number for each node.")
    refusal = "Graphs are numbered from 0, and have a node each."
    owners = _among(graph, everyone, owners, count, refusal)
    graphs = graph.op("Add", graph.op("ReduceMax", owners, keepdims=1), _ONE)
    zeros, ones = graph.op("Expand", _ZERO, graphs), graph.op("Expand", _ONE, size)
    return owners, graph.op("ScatterElements", zeros, owners, ones, reduction="add")


def _features(graph: GraphBuilder, features: Features, size: str) -> str:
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
    """Return the numbers, if all are in `range(count)`. Gather alone would take -1 as the last."""
    beyond = graph.op("Where", graph.op("Less", numbers, _ZERO), count, numbers)
    return graph.op("Gather", everyone, beyond, refusal=refusal)


def _edges(
    graph: GraphBuilder, fitted: GraphInputs, count: str, everyone: str
) -> tuple[str, str, str, str]:
    """Return the distinct edges' keys, ends, weights and features; "" if they have none."""
    given = _among(graph, everyone, "edges", count, "An edge names a node that is not there.")
    source, target = graph.op("Gather", given, _ZERO), graph.op("Gather", given, _ONE)
    ways = [(source, target)] if fitted.directed else [(source, target), (target, source)]
    parts = [graph.op("Add", graph.op("Mul", t, count), s) for s, t in [*ways, (everyone,) * 2]]
    listed = graph.op("Concat", *parts, axis=0)
    ranked, order = graph.ops("TopK", 2, listed, graph.op("Shape", listed), largest=0)
    # Not a Pad that also crops: old releases of onnxruntime get that wrong for a single element.
    before = graph.op("Concat", ints(-1), graph.op("Slice", ranked, ints(0), ints(-1)), axis=0)
    first = graph.op("Greater", ranked, before)
    keys = graph.op("Compress", ranked, first)
    target, source = graph.op("Div", keys, count), graph.op("Mod", keys, count)
    edges = graph.op("Reshape", graph.op("Concat", source, target, axis=0), ints(2, -1))
    ones = graph.op("Expand", np.float32(1), graph.op("Shape", keys))
    places = graph.op("Sub", graph.op("CumSum", graph.cast(first, "int64"), _ZERO), _ONE)
    own, features = graph.op("Equal", source, target), ""
    if fitted.edge_features:
        features = _edge_features(graph, fitted, parts, order, places, own)
    if fitted.weight is None:
        return keys, edges, ones, features

    # Repeats in one direction add up. Of an undirected edge's two directions the greater counts,
    # so that listing it both ways is the same as listing it once.
    fits = graph.op("Equal", graph.op("Size", WEIGHTS), graph.op("Size", parts[0]))
    given = graph.assert_that(fits, WEIGHTS, f"{WEIGHTS} needs one number for each edge.")
    scaled = graph.op("Relu", graph.op("Div", given, np.float32(fitted.weight)))
    scaled = graph.op("Where", graph.op("IsNaN", given), np.float32(1), scaled)
    blanks = [graph.op("Expand", np.float32(0), graph.op("Shape", part)) for part in parts]
    zeros, totals = graph.op("Sub", ones, ones), []
    for way in range(len(ways)):
        values = graph.op("Concat", *blanks[:way], scaled, *blanks[way + 1 :], axis=0)
        values = graph.op("Gather", values, order)
        totals.append(graph.op("ScatterElements", zeros, places, values, reduction="add"))
    return keys, edges, graph.op("Where", own, ones, graph.op("Max", *totals)), features


def _edge_features(
    graph: GraphBuilder, fitted: GraphInputs, parts: list[str], order: str, places: str, own: str
) -> str:
    """Give an edge the mean features of its listings, and a node's edge to itself (`own`) zeros.

    The keys in `parts`, end to end and put in `order`, are of the distinct edges at `places`.
    """
    assert fitted.edge_features
    listed, width = graph.op("Shape", parts[0]), len(fitted.shape.edge_features) + 1
    given = _features(graph, fitted.edge_features, listed)
    fits = graph.op("Equal", graph.op("Shape", given, end=1), listed)
    given = graph.assert_that(
        graph.op("Squeeze", fits), given, f"{EDGE_FEATURES} needs one row for each edge."
    )
    ones = graph.op("Expand", np.float32(1), graph.op("Concat", listed, ints(1), axis=0))
    counted = graph.op("Concat", given, ones, axis=1)  # The last column will count the listings.
    size = graph.op("Concat", graph.op("Shape", parts[-1]), ints(width), axis=0)
    loops = graph.op("Expand", np.float32(1), size)
    rows = graph.op(
        "Gather", graph.op("Concat", *[counted] * (len(parts) - 1), loops, axis=0), order
    )
    # A scatter in two dimensions is six times slower than this one.
    starts = graph.op("Mul", graph.op("Unsqueeze", places, ints(1)), np.int64(width))
    cells = graph.op("Reshape", graph.op("Add", starts, np.arange(width)), ints(-1))
    zeros = graph.op("Expand", np.float32(0), graph.op("Mul", graph.op("Shape", own), ints(width)))
    flat = graph.op("Reshape", rows, ints(-1))
    totals = graph.op("ScatterElements", zeros, cells, flat, reduction="add")
    totals = graph.op("Reshape", totals, ints(-1, width))
    sums, counts = graph.ops("Split", 2, totals, ints(width - 1, 1), axis=1)
    means = graph.op("Div", sums, counts)
    return graph.op("Where", graph.op("Unsqueeze", own, ints(1)), np.float32(0), means)


def _checksum(graph: GraphBuilder, keys: str, weights: str) -> str:
    """Sum cubes modulo a prime. A plain sum would not notice two edges swapping ends."""
    steps = graph.cast(graph.op("Mul", weights, np.float32(1000.3)), "int64")
    base = graph.op("Mod", graph.op("Add", graph.op("Mul", keys, np.int64(7919)), steps), _PRIME)
    square = graph.op("Mod", graph.op("Mul", base, base), _PRIME)
    return graph.op("ReduceSum", graph.op("Mod", graph.op("Mul", square, base), _PRIME), keepdims=0)
