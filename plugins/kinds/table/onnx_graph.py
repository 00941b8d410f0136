"""The graph from raw columns to the tensors `numbers` and `categories`.

A node costs about as much as a small matrix product, so columns are joined first and the work
is done on the matrix. The columns come out in the order of `TableColumns.shape`.
"""

import itertools

import numpy as np
import onnx

from mltk.plugins import PREFIX, GraphBuilder, Port, Value, ints
from mltk.plugins.kinds.table import ngrams, spellings, target_statistics, text_vectors
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, ColumnStats, DateField, matrix_type


def build(table: TableColumns) -> onnx.ModelProto:
    graph = GraphBuilder("front")
    for port in table.inputs:
        graph.input(port)
    add_outputs(graph, table)
    return graph.model()


def add_outputs(graph: GraphBuilder, table: TableColumns) -> None:
    """Add the two tensors to a graph that has the table's inputs."""
    floats, ids = encode(graph, table)
    # A tensor with no columns still has the batch's size, which it takes from the other.
    nothing = graph.op("Slice", (floats + ids)[0], ints(0), ints(0), ints(1))
    shape = table.shape
    for name, dtype, parts, width in (
        ("numbers", "float32", floats, len(shape.numbers)),
        ("categories", "int64", ids, len(shape.categories)),
    ):
        parts = parts or [graph.cast(nothing, dtype)]
        joined = parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=1)
        graph.output(joined, Port(PREFIX + name, dtype, ("batch", width)))


def encode(graph: GraphBuilder, table: TableColumns) -> tuple[list[str], list[str]]:
    """Return matrices `[batch, some columns]` to join side by side: of numbers, and of ids."""
    source = table.input_names
    floats: list[str] = []
    ids: list[str] = []
    positions = None
    if table.categories:
        columns = [Value(graph, source[field.name]) for field in table.categories]
        positions = spellings.match(table.categories, columns)
        own = positions.ids([_level_ids(field) for field in table.categories])
        ids.append(own.reshape(len(columns), -1).op("Transpose").name)
    shared = [(matrix_type(table.numbers), table.numbers)] if table.wide and table.numbers else []
    for dtype, group in shared or itertools.groupby(table.numbers, lambda field: field.dtype):
        fields = list(group)
        raw = table.matrix if table.wide else _stack(graph, [source[f.name] for f in fields])
        raw = spellings.nan_if_marked(Value(graph, raw), fields[0].markers, dtype).name
        scaled, gaps = _scale(graph, raw, [field.spread for field in fields], np.dtype(dtype).type)
        floats.append(scaled)
        ids += gaps
    for field in table.dates:
        days = _stack(graph, [source[field.name]])
        scaled, gaps = _scale(graph, days, [field.spread], np.float64)
        floats += [scaled, *_cycles(graph, days, field)]
        ids += gaps + _weekday(graph, days, field)
    for molecule in table.molecules:
        floats.append(_scale(graph, source[molecule.name], list(molecule.spreads), np.float32)[0])
    texts = {
        field.name: spellings.blank_if_missing(Value(graph, source[field.name]), table.markers).name
        for field in (table.texts if table.text_encoders or table.vector_encoder else ())
    }
    floats += [ngrams.to_onnx(graph, own, texts[own.column]) for own in table.text_encoders]
    if table.vector_encoder:
        floats.append(text_vectors.to_onnx(graph, table.vector_encoder, texts))
    if table.target_encoder:
        codes = {
            f.name: spellings.nan_if_marked(Value(graph, source[f.name]), f.markers, f.dtype)
            for f in table.numbers
            if f.name in table.target_encoder.codes
        }
        floats.append(target_statistics.to_onnx(graph, table.target_encoder, positions, codes))
    return floats, ids


def _stack(graph: GraphBuilder, columns: list[str]) -> str:  # N of [B] -> [B, N]
    """Three nodes however many the columns, where unsqueezing each would take one a column."""
    if len(columns) == 1:
        return graph.op("Unsqueeze", columns[0], ints(1))
    end_to_end = graph.op("Concat", *columns, axis=0)
    return graph.op("Transpose", graph.op("Reshape", end_to_end, ints(len(columns), -1)))


def _level_ids(field: CategoryField) -> dict[str, int]:
    ids = {level: position for position, level in enumerate(field.with_ids, 1)}
    return ids | {"": ids.get(field.fill, 0)}


def _scale(
    graph: GraphBuilder, raw: str, spreads: list[ColumnStats], dtype: type[np.floating]
) -> tuple[str, list[str]]:
    """Return the scaled matrix and, for columns that had gaps in training, ids that mark them."""
    centres, scales = np.array([(spread.centre, spread.scale) for spread in spreads], dtype).T
    centred = graph.op("Sub", raw, centres) if centres.any() else raw
    scaled = graph.op("Div", centred, scales) if (scales != 1).any() else centred
    scaled = scaled if dtype is np.float32 else graph.cast(scaled, "float32")
    # x if x > alpha, else 0. NaN is above nothing, and IsNaN and Where are far slower.
    filled = graph.op("ThresholdedRelu", scaled, alpha=float(np.finfo(np.float32).min))
    if (fills := np.array([spread.fill for spread in spreads], np.float32)).any():
        filled = graph.op("Where", graph.op("IsNaN", scaled), fills, scaled)
    gaps = [position for position, spread in enumerate(spreads) if spread.gaps]
    if not gaps:
        return filled, []
    flags = graph.cast(graph.op("IsNaN", graph.op("Gather", scaled, ints(*gaps), axis=1)), "int64")
    return filled, [graph.op("Add", flags, np.int64(1))]


def _cycles(graph: GraphBuilder, days: str, field: DateField) -> list[str]:
    """Return the sine and cosine of the place in each cycle, so that its end meets its start."""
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
