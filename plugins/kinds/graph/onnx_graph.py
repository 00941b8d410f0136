"""The graph from a user's nodes and plain edge list to the tensors that `GraphShape` describes.

An edge is handled as the one number `target * nodes + source`, so that one sort puts the edges
in order of target, and brings repeats together.
"""

import numpy as np
import onnx

from mltk.plugins import PREFIX, GraphBuilder, Port, Value, ints, op, where
from mltk.plugins.kinds.graph.features import Features
from mltk.plugins.kinds.graph.graphs import EDGE_FEATURES, WEIGHTS
from mltk.plugins.kinds.graph.inputs import GraphInputs
from mltk.plugins.kinds.table.onnx_graph import add_outputs, encode

CHECKSUM = f"{PREFIX}checksum"
_PRIME = 2**24 - 3


def build(fitted: GraphInputs, *, checksum: bool = False) -> onnx.ModelProto:
    """Build the graph. With `checksum`, its one output tells this graph from others."""
    graph = GraphBuilder("front")
    for port in fitted.inputs:
        graph.input(port)
    size = graph.named["nodes"].op("Shape", end=1)
    count = size.op("Squeeze")
    everyone = count.arange()
    keys, edges, weights, features = _edges(graph, fitted, count, everyone)
    if checksum:
        graph.output(_checksum(keys, weights), Port(CHECKSUM, "int64", ()))
        return graph.model()
    if fitted.checksum is not None:
        same = _checksum(keys, weights).equals(fitted.checksum)
        edges = edges.provided(
            same,
            "This model is tied to the graph that it was trained on. Give the same nodes in the "
            "same order, and the same edges; only their features may change.",
        )

    def give(name: str, value: Value, dtype: str, *shape: int | str) -> None:
        graph.output(value, Port(PREFIX + name, dtype, shape))

    nodes = _features(graph, fitted.features, size)
    give("nodes", nodes, "float32", "nodes", len(fitted.shape.features))
    give("edges", edges, "int64", 2, "links")
    give("weights", weights, "float32", "links")
    if fitted.whole:
        owners, sizes = _membership(graph.named["graph"], everyone, count, size)
        give("graph", owners, "int64", "nodes")
        give("sizes", sizes, "int64", "batch")
    else:
        give("asked", everyone, "int64", "nodes")
    if features:
        give(EDGE_FEATURES, features, "float32", "links", len(fitted.shape.edge_features))
    if fitted.table:
        add_outputs(graph, fitted.table)
    return graph.model()


def _membership(owners: Value, everyone: Value, count: Value, size: Value) -> tuple[Value, Value]:
    """Return each node's graph, and each graph's count of nodes."""
    fits = owners.op("Size").equals(count)
    owners = owners.provided(fits, "The input graph needs one number for each node.")
    refusal = "Graphs are numbered from 0, and have a node each."
    owners = _among(everyone, owners, count, refusal)
    graphs = owners.op("ReduceMax", keepdims=1) + 1
    zeros, ones = op("Expand", 0, graphs), op("Expand", 1, size)
    return owners, zeros.op("ScatterElements", owners, ones, reduction="add")


def _features(graph: GraphBuilder, features: Features, size: Value) -> Value:
    parts, ids = encode(graph, features)
    if ids:
        levels = [len(category.levels) for category in features.shape.categories]
        owners = np.repeat(np.arange(len(levels)), levels)
        spread = op("Concat", *ids, axis=1).op("Gather", owners, axis=1)
        hot = spread.equals(np.concatenate([np.arange(n) + 1 for n in levels]))
        parts.append(hot.cast("float32"))
    if not parts:
        return op("Expand", 1.0, size.op("Concat", ints(1), axis=0))
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=1)


def _among(everyone: Value, numbers: Value, count: Value, refusal: str) -> Value:
    """Return the numbers, if all are in `range(count)`. Gather alone would take -1 as the last."""
    return everyone.op("Gather", where(numbers < 0, count, numbers), refusal=refusal)


def _edges(
    graph: GraphBuilder, fitted: GraphInputs, count: Value, everyone: Value
) -> tuple[Value, Value, Value, Value | None]:
    """Return the distinct edges' keys, ends, weights and features, if they have any."""
    refusal = "An edge names a node that is not there."
    given = _among(everyone, graph.named["edges"], count, refusal)
    source, target = given[0], given[1]
    ways = [(source, target)] if fitted.directed else [(source, target), (target, source)]
    parts = [t * count + s for s, t in [*ways, (everyone,) * 2]]
    listed = op("Concat", *parts, axis=0)
    ranked, order = graph.ops("TopK", 2, listed, listed.op("Shape"), largest=0)
    # Not a Pad that also crops: old releases of onnxruntime get that wrong for a single element.
    first = ranked > op("Concat", ints(-1), ranked.slice(0, -1), axis=0)
    keys = ranked.op("Compress", first)
    target, source = keys / count, keys % count
    edges = source.op("Concat", target, axis=0).reshape(2, -1)
    ones = keys.full_like(1.0)
    places = first.cumsum() - 1
    own, features = source.equals(target), None
    if fitted.edge_features:
        features = _edge_features(graph, fitted, parts, order, places, own)
    if fitted.weight is None:
        return keys, edges, ones, features

    # Repeats in one direction add up. Of an undirected edge's two directions the greater counts,
    # so that listing it both ways is the same as listing it once.
    fits = graph.named[WEIGHTS].op("Size").equals(parts[0].op("Size"))
    given = graph.named[WEIGHTS].provided(fits, f"{WEIGHTS} needs one number for each edge.")
    scaled = (given / np.float32(fitted.weight)).op("Relu")
    scaled = where(given.op("IsNaN"), 1.0, scaled)
    blanks = [part.full_like(0.0) for part in parts]
    zeros, totals = ones - ones, []
    for way in range(len(ways)):
        values = op("Concat", *blanks[:way], scaled, *blanks[way + 1 :], axis=0)[order]
        totals.append(zeros.op("ScatterElements", places, values, reduction="add"))
    return keys, edges, where(own, ones, op("Max", *totals)), features


def _edge_features(
    graph: GraphBuilder,
    fitted: GraphInputs,
    parts: list[Value],
    order: Value,
    places: Value,
    own: Value,
) -> Value:
    """Give an edge the mean features of its listings, and a node's edge to itself (`own`) zeros.

    The keys in `parts`, end to end and put in `order`, are of the distinct edges at `places`.
    """
    assert fitted.edge_features
    listed, width = parts[0].op("Shape"), len(fitted.shape.edge_features) + 1
    given = _features(graph, fitted.edge_features, listed)
    fits = given.op("Shape", end=1).equals(listed)
    given = given.provided(fits.op("Squeeze"), f"{EDGE_FEATURES} needs one row for each edge.")
    ones = op("Expand", 1.0, listed.op("Concat", ints(1), axis=0))
    counted = given.op("Concat", ones, axis=1)  # The last column will count the listings.
    loops = op("Expand", 1.0, op("Concat", parts[-1].op("Shape"), ints(width), axis=0))
    rows = op("Concat", *[counted] * (len(parts) - 1), loops, axis=0)[order]
    # A scatter in two dimensions is six times slower than this one.
    cells = (places.unsqueeze(1) * width + np.arange(width)).reshape(-1)
    zeros = op("Expand", 0.0, own.op("Shape") * ints(width))
    totals = zeros.op("ScatterElements", cells, rows.reshape(-1), reduction="add")
    sums, counts = graph.ops("Split", 2, totals.reshape(-1, width), ints(width - 1, 1), axis=1)
    return where(own.unsqueeze(1), 0.0, sums / counts)


def _checksum(keys: Value, weights: Value) -> Value:
    """Sum cubes modulo a prime. A plain sum would not notice two edges swapping ends."""
    steps = (weights * 1000.3).cast("int64")
    base = (keys * 7919 + steps) % _PRIME
    square = base * base % _PRIME
    return (square * base % _PRIME).op("ReduceSum", keepdims=0)
