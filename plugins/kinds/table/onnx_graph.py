"""The graph from raw columns to the tensors `numbers` and `categories`.

A node costs about as much as a small matrix product, so columns are joined first and the work
is done on the matrix. The columns come out in the order of `TableColumns.shape`.
"""

import itertools

import numpy as np
import onnx
import pandas as pd

from mltk.plugins import PREFIX, GraphBuilder, Port, Value, ints, op, take, where
from mltk.plugins.kinds.table import spellings, target_statistics
from mltk.plugins.kinds.table.columns import CALENDAR, TableColumns
from mltk.plugins.kinds.table.encoders import standardise_in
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
    nothing = (floats + ids)[0].slice(0, 0, axis=1)
    shape = table.shape
    for name, dtype, parts, width in (
        ("numbers", "float32", floats, len(shape.numbers)),
        ("categories", "int64", ids, len(shape.categories)),
    ):
        parts = parts or [nothing.cast(dtype)]
        joined = parts[0] if len(parts) == 1 else op("Concat", *parts, axis=1)
        graph.output(joined, Port(PREFIX + name, dtype, ("batch", width)))


def encode(graph: GraphBuilder, table: TableColumns) -> tuple[list[Value], list[Value]]:
    """Return matrices `[batch, some columns]` to join side by side: of numbers, and of ids."""
    names = table.input_names

    def source(column: str) -> Value:
        return graph.named[names[column]]

    floats: list[Value] = []
    ids: list[Value] = []
    positions = None
    if table.categories:
        columns = [source(field.name) for field in table.categories]
        positions = spellings.match(table.categories, columns)
        own = positions.ids([_level_ids(field) for field in table.categories])
        ids.append(own.reshape(len(columns), -1).op("Transpose"))
    shared = [(matrix_type(table.numbers), table.numbers)] if table.wide and table.numbers else []
    for dtype, group in shared or itertools.groupby(table.numbers, lambda field: field.dtype):
        fields = list(group)
        raw = graph.named[table.matrix] if table.wide else _stack([source(f.name) for f in fields])
        raw = spellings.nan_if_marked(raw, fields[0].markers, dtype)
        scaled, gaps = _scale(raw, [field.spread for field in fields], np.dtype(dtype).type)
        floats.append(scaled)
        ids += gaps
    for field in table.dates:
        days = _stack([source(field.name)])
        scaled, gaps = _scale(days, [field.spread], np.float64)
        floats += [scaled, *_cycles(days, field), *_calendar(days, field)]
        ids += gaps + _weekday(days, field)
    for molecule in table.molecules:
        floats.append(_scale(source(molecule.name), list(molecule.spreads), np.float32)[0])
    for inputs in (each for each in table.further if each.numbers):
        featurizer, values = inputs.featurizer, {name: source(name) for name in inputs.columns}
        for name in (name for name in inputs.columns if featurizer.port(name).type == "string"):
            values[name] = spellings.blank_if_missing(values[name], table.markers)
        values |= {port.name: graph.named[port.name] for port in featurizer.more_ports}
        floats.append(standardise_in(featurizer.to_onnx(values), inputs.numbers))
    if table.target_encoder:
        codes = {
            f.name: spellings.nan_if_marked(source(f.name), f.markers, f.dtype)
            for f in table.numbers
            if f.name in table.target_encoder.codes
        }
        floats.append(target_statistics.to_onnx(table.target_encoder, positions, codes))
    return floats, ids


def _stack(columns: list[Value]) -> Value:  # N of [B] -> [B, N]
    """Three nodes however many the columns, where unsqueezing each would take one a column."""
    if len(columns) == 1:
        return columns[0].unsqueeze(1)
    return op("Concat", *columns, axis=0).reshape(len(columns), -1).op("Transpose")


def _level_ids(field: CategoryField) -> dict[str, int]:
    ids = {level: position for position, level in enumerate(field.with_ids, 1)}
    return ids | {"": ids.get(field.fill, 0)}


def _scale(
    raw: Value, spreads: list[ColumnStats], dtype: type[np.floating]
) -> tuple[Value, list[Value]]:
    """Return the scaled matrix and, for columns that had gaps in training, ids that mark them."""
    centres, scales = np.array([(spread.centre, spread.scale) for spread in spreads], dtype).T
    centred = raw - centres if centres.any() else raw
    scaled = centred / scales if (scales != 1).any() else centred
    scaled = scaled if dtype is np.float32 else scaled.cast("float32")
    # x if x > alpha, else 0. NaN is above nothing, and IsNaN and Where are far slower.
    filled = scaled.op("ThresholdedRelu", alpha=float(np.finfo(np.float32).min))
    if (fills := np.array([spread.fill for spread in spreads], np.float32)).any():
        filled = where(scaled.op("IsNaN"), fills, scaled)
    gaps = [position for position, spread in enumerate(spreads) if spread.gaps]
    if not gaps:
        return filled, []
    flags = scaled.op("Gather", ints(*gaps), axis=1).op("IsNaN").cast("int64")
    return filled, [flags + 1]


def _cycles(days: Value, field: DateField) -> list[Value]:
    """Return the sine and cosine of the place in each cycle, so that its end meets its start."""
    if not field.periods:
        return []
    turns = days / np.repeat(field.periods, 2)
    # Whole turns go while in float64; float32 could not tell the minutes of a day apart.
    phase = (turns - turns.op("Floor")).cast("float32")
    phase += np.tile(np.array([0, 0.25], np.float32), len(field.periods))
    waves = (phase * np.float32(2 * np.pi)).op("Sin")
    return [where(waves.op("IsNaN"), 0.0, waves)]


def _calendar(days: Value, field: DateField) -> list[Value]:
    """Return the month and its day. They repeat every four years, from 1901 to 2099."""
    if field.calendar is None:
        return []
    dates = pd.date_range("1970-01-01", "1973-12-31")
    table = np.stack([2 * (getattr(dates, u) - 1) / (n - 1) - 1 for u, n in CALENDAR.items()], 1)
    places = (days + np.float64(field.calendar)).op("Floor").cast("int64").squeeze(1) % len(dates)
    return [where(days.op("IsNaN"), 0.0, take(table.astype(np.float32), places))]


def _weekday(days: Value, field: DateField) -> list[Value]:
    if not field.weekdays:
        return []
    since_monday = (days.op("Floor").cast("int64") + 3) % 7  # Day 0: Thursday.
    return [where(days.op("IsNaN"), 0, since_monday + 1)]
