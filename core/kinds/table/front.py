"""The graph from raw columns to the tensors `numbers` and `categories`.

A node costs about as much as a small matrix product, so columns are joined first and the work
is done on the matrix. The columns come out in the order of `TableSchema.shape`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx

from mltk.core.graphs import GraphBuilder, ints
from mltk.core.kinds.table.fields import CategoryField, DateField, Spread
from mltk.core.tensors import INNER, Port

if TYPE_CHECKING:
    from mltk.core.kinds.table.schema import TableSchema


def build(schema: TableSchema) -> onnx.ModelProto:
    graph = GraphBuilder("front")
    for port in schema.inputs:
        graph.input(port)
    floats, ids = encode(graph, schema)
    # A tensor with no columns still has the batch's size, which it takes from the other.
    nothing = graph.op("Slice", (floats + ids)[0], ints(0), ints(0), ints(1))
    shape = schema.shape
    for name, dtype, parts, width in (
        ("numbers", "float32", floats, len(shape.numbers)),
        ("categories", "int64", ids, len(shape.categories)),
    ):
        parts = parts or [graph.cast(nothing, dtype)]
        joined = parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=1)
        graph.output(joined, Port(INNER + name, dtype, ("batch", width)))
    return graph.model()


def encode(graph: GraphBuilder, schema: TableSchema) -> tuple[list[str], list[str]]:
    """Matrices `[batch, some columns]` to be joined side by side: of numbers, and of ids."""
    source = schema.input_names
    floats: list[str] = []
    ids: list[str] = []
    if schema.categories:
        ids.append(_stack(graph, [_encode(graph, source[f.name], f) for f in schema.categories]))
    if schema.numbers:
        raw = (
            schema.matrix
            if schema.wide
            else _stack(graph, [source[f.name] for f in schema.numbers])
        )
        scaled, gaps = _scale(graph, raw, [field.spread for field in schema.numbers], np.float32)
        floats.append(scaled)
        ids += gaps
    for field in schema.dates:
        days = _stack(graph, [source[field.name]])
        scaled, gaps = _scale(graph, days, [field.spread], np.float64)
        floats += [scaled, *_cycles(graph, days, field)]
        ids += gaps + _weekday(graph, days, field)
    return floats, ids


def _stack(graph: GraphBuilder, columns: list[str]) -> str:  # N of [B] -> [B, N]
    """Three nodes however many the columns, where unsqueezing each would take one a column."""
    if len(columns) == 1:
        return graph.op("Unsqueeze", columns[0], ints(1))
    end_to_end = graph.op("Concat", *columns, axis=0)
    return graph.op("Transpose", graph.op("Reshape", end_to_end, ints(len(columns), -1)))


def _encode(graph: GraphBuilder, column: str, field: CategoryField) -> str:
    ids = {level: position for position, level in enumerate(field.levels, 1)}
    ids[""] = ids.get(field.fill, 0)
    return graph.op(
        "LabelEncoder",
        column,
        keys_strings=list(ids),
        values_int64s=list(ids.values()),
        default_int64=0,
    )


def _scale(
    graph: GraphBuilder, raw: str, spreads: list[Spread], dtype: type[np.floating]
) -> tuple[str, list[str]]:
    """The scaled matrix and, for the columns that had gaps in training, ids that mark them."""
    centres, scales = np.array([(spread.centre, spread.scale) for spread in spreads], dtype).T
    centred = graph.op("Sub", raw, centres) if centres.any() else raw
    scaled = graph.op("Div", centred, scales) if (scales != 1).any() else centred
    scaled = scaled if dtype is np.float32 else graph.cast(scaled, "float32")
    # x if x > alpha, else 0. NaN is above nothing, and IsNaN and Where are far slower.
    filled = graph.op("ThresholdedRelu", scaled, alpha=float(np.finfo(np.float32).min))
    gaps = [position for position, spread in enumerate(spreads) if spread.gaps]
    if not gaps:
        return filled, []
    flags = graph.cast(graph.op("IsNaN", graph.op("Gather", scaled, ints(*gaps), axis=1)), "int64")
    return filled, [graph.op("Add", flags, np.int64(1))]


def _cycles(graph: GraphBuilder, days: str, field: DateField) -> list[str]:
    """The sine and the cosine of the place in each cycle, so that its end meets its start."""
    if not field.periods:
        return []
    turns = graph.op("Div", days, np.repeat(field.periods, 2))
    # Whole turns go while in float64; float32 could not tell the minutes of a day apart.
    phase = graph.cast(graph.op("Sub", turns, graph.op("Floor", turns)), "float32")
    phase = graph.op("Add", phase, np.tile(np.array([0, 0.25], np.float32), len(field.periods)))
    waves = graph.op("Sin", graph.op("Mul", phase, np.float32(2 * np.pi)))
    return [graph.op("Where", graph.op("IsNaN", waves), np.float32(0), waves)]


def _weekday(graph: GraphBuilder, days: str, field: DateField) -> list[str]:
    if not field.weekdays:
        return []
    missing = graph.op("IsNaN", days)
    whole = graph.cast(graph.op("Floor", days), "int64")
    since_monday = graph.op(
        "Mod", graph.op("Add", whole, np.int64(3)), np.int64(7)
    )  # Day 0: Thursday.
    return [graph.op("Where", missing, np.int64(0), graph.op("Add", since_monday, np.int64(1)))]
