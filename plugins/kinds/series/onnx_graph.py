"""The graph from a series' `values` and `lengths` to the network's `steps` and `lengths`."""

import numpy as np
import onnx

from mltk.plugins import MASK, PREFIX, GraphBuilder, Port, ints, where
from mltk.plugins.kinds.table.fields import NumberField, matrix_type
from mltk.plugins.kinds.table.spellings import nan_if_marked


def build(
    inputs: list[Port], channels: tuple[NumberField, ...], keep: int | None
) -> onnx.ModelProto:
    """Return the graph. It keeps the latest `keep` steps of a longer sequence."""
    graph = GraphBuilder("front")
    values, given = map(graph.input, inputs)
    width = values.size(1)
    lengths = given.op("Min", width)
    if keep is not None:
        skipped = (lengths - keep).op("Max", 0)
        width, lengths = width.op("Min", keep), lengths.op("Min", keep)
        places = skipped.unsqueeze(1) + width.arange()
        values = values.op("GatherND", places.unsqueeze(2), batch_dims=1)
    present = graph.name(width.arange() < lengths.unsqueeze(1), MASK)

    spreads = [channel.spread for channel in channels]
    dtype = matrix_type(channels)
    values = nan_if_marked(values, channels[0].markers, dtype)
    centred = values - np.array([spread.centre for spread in spreads], dtype)
    scaled = centred / np.array([spread.scale for spread in spreads], dtype)
    scaled = scaled if dtype == "float32" else scaled.cast("float32")
    missing = scaled.op("IsNaN")
    steps = where(missing, 0.0, scaled)
    if gaps := [position for position, spread in enumerate(spreads) if spread.gaps]:
        flags = missing.op("Gather", ints(*gaps), axis=2).cast("float32")
        steps = steps.op("Concat", flags, axis=2)
    steps = where(present.unsqueeze(2), steps, 0.0)
    shape = ("batch", "length", len(channels) + len(gaps))
    graph.output(steps, Port(f"{PREFIX}steps", "float32", shape))
    graph.output(lengths.op("Max", 1), Port(f"{PREFIX}lengths", "int64", ("batch",)))
    return graph.model()
