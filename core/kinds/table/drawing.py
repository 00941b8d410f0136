"""From what a sampler's network gives to the user's columns: the front graph, in reverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mltk.core.kinds.table.fields import CategoryField, DateField, NumberField
from mltk.core.tensors import INNER, Array, Feeds, Port

if TYPE_CHECKING:
    from mltk.core.graphs import GraphBuilder
    from mltk.core.kinds.table.schema import TableSchema

NOISE = "noise"


def outputs(schema: TableSchema) -> dict[str, str]:
    """The sampler's output for each column, in the order of the training file."""
    used, names = {field.name for field in schema.fields}, {}
    for column in filter(used.__contains__, schema.layout):
        name = column
        while name == NOISE or name.startswith(INNER) or (name != column and name in used):
            name = f"output_{name}"
        names[column] = name
    return names


def back(schema: TableSchema, graph: GraphBuilder, row: str) -> None:
    """`row` holds the scaled numbers, and then a merit for each id of each category."""
    from mltk.core.graphs import ints

    shape = schema.shape
    starts = len(shape.numbers) + np.cumsum([0, *(1 + len(c.levels) for c in shape.categories)])

    def choice(category: int) -> str:  # The id 0, of a level that was too rare, has no name.
        merits = graph.op(
            "Slice", row, ints(starts[category] + 1), ints(starts[category + 1]), ints(1)
        )
        return graph.op("ArgMax", merits, axis=1, keepdims=0)

    fields = {field.name: field for field in schema.fields}
    places = {number.name: place for place, number in enumerate(shape.numbers)}
    for column, name in outputs(schema).items():
        if isinstance(field := fields[column], CategoryField):
            chosen = choice(schema.categories.index(field))
            graph.output(
                graph.op("Gather", np.array(field.levels, object), chosen),
                Port(name, "string", ("batch",)),
            )
            continue
        number = shape.numbers[places[column]]
        scaled = graph.op("Gather", row, np.int64(places[column]), axis=1)
        scaled = graph.op("Clip", scaled, np.float32(number.edges[0]), np.float32(number.edges[-1]))
        value = graph.op("Mul", graph.cast(scaled, "float64"), np.float64(number.scale))
        value = graph.op("Add", value, np.float64(number.centre))
        if (parts := _parts(field)) is not None:
            value = graph.op("Div", graph.op("Round", graph.op("Mul", value, parts)), parts)
        if number.flag is not None:
            value = graph.op(
                "Where", graph.cast(choice(number.flag), "bool"), np.float64("nan"), value
            )
        graph.output(value, Port(name, "float64", ("batch",)))


def _parts(field: NumberField | DateField) -> np.float64 | None:
    """Into how many the training values divided a unit."""
    if isinstance(field, DateField):
        return np.float64(86_400 if 1.0 in field.periods else 1)
    return None if field.decimals is None else np.float64(10**field.decimals)


def columns(schema: TableSchema, drawn: Feeds) -> Feeds:
    """The sampler's outputs under the columns' names, with dates as dates."""
    found: dict[str, Array] = {column: drawn[name] for column, name in outputs(schema).items()}
    for field in schema.dates:
        seconds = np.round(found[field.name] * 86_400).astype("timedelta64[s]") + np.datetime64(
            0, "s"
        )
        found[field.name] = seconds if 1.0 in field.periods else seconds.astype("datetime64[D]")
    for number in schema.numbers:  # Adding 0 turns -0 into 0.
        found[number.name] = 0.0 + (
            found[number.name]
            if number.decimals is not None
            else found[number.name].astype(np.float32)
        )
    return found
