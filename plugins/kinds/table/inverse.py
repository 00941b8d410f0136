"""From what a sampler's network gives to the user's columns: the preprocessing, in reverse."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mltk.plugins import DURATION, MAGNITUDE, PREFIX, Array, Feeds, Port, offset_name
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, DateField, NumberField

if TYPE_CHECKING:
    from mltk.plugins import GraphBuilder, Value

NOISE = "noise"


def outputs(table: TableColumns) -> dict[str, str]:
    """Return the sampler's output for each column, in the order of the training file."""
    used, names = {field.name for field in table.fields}, {}
    for column in filter(used.__contains__, table.layout):
        name = column
        while name == NOISE or name.startswith(PREFIX) or (name != column and name in used):
            name = f"output_{name}"
        names[column] = name
    return names


def build(table: TableColumns, graph: GraphBuilder, row: Value) -> None:
    """Add the nodes after `row`: the scaled numbers, then a score for each id of each category."""
    shape = table.shape
    starts = len(shape.numbers) + np.cumsum([0, *(1 + len(c.levels) for c in shape.categories)])

    def choice(category: int) -> Value:  # The id 0, of a level that was too rare, has no name.
        scores = row.slice(starts[category] + 1, starts[category + 1], axis=1)
        return scores.op("ArgMax", axis=1, keepdims=0)

    fields = {field.name: field for field in table.fields}
    places = {number.name: place for place, number in enumerate(shape.numbers)}
    for column, name in outputs(table).items():
        if isinstance(field := fields[column], CategoryField):
            levels = graph.constant(np.array(field.levels, object))
            chosen = levels[choice(table.categories.index(field))]
            graph.output(chosen, Port(name, "string", ("batch",)))
            continue
        assert isinstance(field, NumberField | DateField)  # The others need a target.
        number = shape.numbers[places[column]]
        scaled = row.op("Gather", places[column], axis=1)
        ends = field.spread.drawn or number.edges
        scaled = scaled.op("Clip", np.float32(ends[0]), np.float32(ends[-1]))
        value = scaled.cast("float64") * np.float64(number.scale) + np.float64(number.centre)
        # A zone's whole days begin at its own midnight.
        ahead = np.float64((field.offset or 0) / 1440 if isinstance(field, DateField) else 0)
        value = value + ahead if ahead else value
        if (parts := _parts(field)) is not None:
            value = (value * parts).op("Round") / parts
        value = value - ahead if ahead else value
        if number.flag is not None:
            value = choice(number.flag).cast("bool").op("Where", np.float64("nan"), value)
        graph.output(value, Port(name, "float64", ("batch",)))


def _parts(field: NumberField | DateField) -> np.float64 | None:
    """Into how many the training values divided a unit."""
    if isinstance(field, DateField):
        return np.float64(86_400 if field.has_time else 1)
    return None if field.decimals is None else np.float64(10**field.decimals)


def columns(table: TableColumns, drawn: Feeds) -> Feeds:
    """Return the sampler's outputs under the columns' names, written as the training data was."""
    result: dict[str, Array] = {column: drawn[name] for column, name in outputs(table).items()}
    result |= {field.name: _format_dates(field, result[field.name]) for field in table.dates}
    result |= {field.name: _format_numbers(field, result[field.name]) for field in table.numbers}
    return result


def _format_dates(field: DateField, days: Array) -> Array:
    seconds = np.round(days * 86_400) + 60 * (field.offset or 0)
    times: Array = seconds.astype("timedelta64[s]") + np.datetime64(0, "s")
    if field.offset is not None:
        zone = offset_name(field.offset)
        return _texts(days, (text + zone for text in times.astype(str).tolist()))
    if 0 < field.spread.centre < 1 and field.spread.scale < 1:  # Times of day, with no date.
        return _texts(days, (text[11:] for text in times.astype(str).tolist()))
    return times if field.has_time else times.astype("datetime64[D]")


def _format_numbers(field: NumberField, values: Array) -> Array:
    values = 0.0 + values  # Adding 0 turns -0 into 0.
    if field.unit == DURATION:
        return _texts(values, map(str, pd.to_timedelta(values, "s").round("us")))
    unit = "" if field.unit in ("", MAGNITUDE) else f" {field.unit}"
    if not (suffix := "%" if field.percents else unit):
        return values if field.decimals is not None else values.astype(field.dtype)
    layout = ".7g" if field.decimals is None else f".{max(0, field.decimals - 2 * field.percents)}f"
    shown = values * (100 if field.percents else 1)
    return _texts(values, (f"{value:{layout}}{suffix}" for value in shown.tolist()))


def _texts(values: Array, texts: Iterable[str]) -> Array:
    return np.where(np.isnan(values), "", np.array(list(texts), object))
