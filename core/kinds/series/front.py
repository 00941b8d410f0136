"""The graph from a series' `values` and `lengths` to the network's `steps` and `lengths`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx

from mltk.core.graphs import GraphBuilder, ints
from mltk.core.tensors import INNER, PRESENT, Port

if TYPE_CHECKING:
    from mltk.core.kinds.series.schema import SeriesSchema

_ONE, _ZERO = np.int64(1), np.int64(0)


def build(schema: SeriesSchema) -> onnx.ModelProto:
    graph = GraphBuilder("front")
    values, given = map(graph.input, schema.inputs)
    width = graph.op("Gather", graph.op("Shape", values), _ONE)
    lengths = graph.op("Min", given, width)
    if not schema.each_step:  # Keep the latest steps of a sequence that is too long.
        limit = np.int64(schema.lengths.limit)
        skipped = graph.op("Max", graph.op("Sub", lengths, limit), _ZERO)
        width, lengths = graph.op("Min", width, limit), graph.op("Min", lengths, limit)
        places = graph.op("Add", graph.op("Unsqueeze", skipped, ints(1)), _range(graph, width))
        values = graph.op("GatherND", values, graph.op("Unsqueeze", places, ints(2)), batch_dims=1)
    graph.name(
        graph.op("Less", _range(graph, width), graph.op("Unsqueeze", lengths, ints(1))), PRESENT
    )

    spreads = [channel.spread for channel in schema.channels]
    centred = graph.op("Sub", values, np.array([spread.centre for spread in spreads], np.float32))
    scaled = graph.op("Div", centred, np.array([spread.scale for spread in spreads], np.float32))
    missing = graph.op("IsNaN", scaled)
    steps = graph.op("Where", missing, np.float32(0), scaled)
    if gaps := [position for position, spread in enumerate(spreads) if spread.gaps]:
        flags = graph.cast(graph.op("Gather", missing, ints(*gaps), axis=2), "float32")
        steps = graph.op("Concat", steps, flags, axis=2)
    steps = graph.op("Where", graph.op("Unsqueeze", PRESENT, ints(2)), steps, np.float32(0))
    shape = ("batch", "length", len(schema.shape.channels))
    graph.output(steps, Port(f"{INNER}steps", "float32", shape))
    graph.output(graph.op("Max", lengths, _ONE), Port(f"{INNER}lengths", "int64", ("batch",)))
    return graph.model()


def _range(graph: GraphBuilder, count: str) -> str:
    return graph.op("Range", _ZERO, count, _ONE)
