"""The graph from a series' `values` and `lengths` to the network's `steps` and `lengths`."""

import numpy as np
import onnx

from mltk.plugins import MASK, PREFIX, GraphBuilder, Port, Value, ints
from mltk.plugins.kinds.table.fields import NumberField, matrix_type
from mltk.plugins.kinds.table.spellings import nan_if_marked

_ONE, _ZERO = np.int64(1), np.int64(0)


def build(
    inputs: list[Port], channels: tuple[NumberField, ...], keep: int | None
) -> onnx.ModelProto:
    """Return the graph. It keeps the latest `keep` steps of a longer sequence."""
    graph = GraphBuilder("front")
    values, given = map(graph.input, inputs)
    width = graph.op("Gather", graph.op("Shape", values), _ONE)
    lengths = graph.op("Min", given, width)
    if keep is not None:
        limit = np.int64(keep)
        skipped = graph.op("Max", graph.op("Sub", lengths, limit), _ZERO)
        width, lengths = graph.op("Min", width, limit), graph.op("Min", lengths, limit)
        places = graph.op("Add", graph.op("Unsqueeze", skipped, ints(1)), _range(graph, width))
        values = graph.op("GatherND", values, graph.op("Unsqueeze", places, ints(2)), batch_dims=1)
    graph.name(
        graph.op("Less", _range(graph, width), graph.op("Unsqueeze", lengths, ints(1))), MASK
    )

    spreads = [channel.spread for channel in channels]
    dtype = matrix_type(channels)
    values = nan_if_marked(Value(graph, values), channels[0].markers, dtype).name
    centred = graph.op("Sub", values, np.array([spread.centre for spread in spreads], dtype))
    scaled = graph.op("Div", centred, np.array([spread.scale for spread in spreads], dtype))
    scaled = scaled if dtype == "float32" else graph.cast(scaled, "float32")
    missing = graph.op("IsNaN", scaled)
    steps = graph.op("Where", missing, np.float32(0), scaled)
    if gaps := [position for position, spread in enumerate(spreads) if spread.gaps]:
        flags = graph.cast(graph.op("Gather", missing, ints(*gaps), axis=2), "float32")
        steps = graph.op("Concat", steps, flags, axis=2)
    steps = graph.op("Where", graph.op("Unsqueeze", MASK, ints(2)), steps, np.float32(0))
    shape = ("batch", "length", len(channels) + len(gaps))
    graph.output(steps, Port(f"{PREFIX}steps", "float32", shape))
    graph.output(graph.op("Max", lengths, _ONE), Port(f"{PREFIX}lengths", "int64", ("batch",)))
    return graph.model()


def _range(graph: GraphBuilder, count: str) -> str:
    return graph.op("Range", _ZERO, count, _ONE)
