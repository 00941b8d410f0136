"""A row is an object of cells."""

from typing import Any

import numpy as np

from mltk.core.blueprint import Blueprint
from mltk.core.errors import listing
from mltk.core.kinds.schema import Runner
from mltk.core.kinds.table.fields import CategoryField, Field, NumberField
from mltk.core.kinds.table.records import Records, Row
from mltk.core.tensors import Feeds
from mltk.exports.server.kinds.adapter import CELL, Adapter, Json, cells, obj
from mltk.exports.server.limits import MAX_CELLS, check_most, invalid

_FORM = 100  # With more columns, a form is no help.


class TableAdapter(Adapter):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._records = Records(self.schema, blueprint.missing)
        self._names = [field.name for field in self.schema.fields]

    def items(self, examples: list[Any]) -> list[Row]:
        if (rows := self._records.rows(examples)) is not None:
            return rows
        found = cells(examples, [*self._names, *self.schema.input_names.values()], "Example")
        check_most(len(found) * len(self._names), MAX_CELLS, "cells")
        if not all(found):
            raise invalid(f"Example {found.index({})} lacks the fields {listing(self._names)}.")
        blocks = self.schema.stream(found, self.reading, ())
        return [row for block in blocks for row in self._records.rows_of(block.feeds)]

    def answer(self, items: list[Row], run: Runner) -> Feeds:
        return self.answer_tensors(self._records.feeds(items), run)

    def example(self) -> Json:
        return {field.name: typical(field) for field in self.schema.fields}

    def json_schema(self) -> Json:
        return obj(dict.fromkeys(self._names, CELL))

    def fields(self) -> list[Json]:
        by_name = {field.name: field for field in self.schema.fields}
        ordered = [by_name[name] for name in self.schema.layout if name in by_name]
        return list(map(_control, ordered)) if len(ordered) <= _FORM else []


def typical(field: Field) -> object:
    if isinstance(field, CategoryField):
        return field.fill or field.levels[0]
    if isinstance(field, NumberField):
        return float(f"{field.spread.centre:.7g}")
    return str(np.datetime64(int(field.spread.centre), "D"))


def _control(field: Field) -> Json:
    if isinstance(field, CategoryField):
        return {"name": field.name, "type": "choice", "choices": list(filter(None, field.levels))}
    return {"name": field.name, "type": "number" if isinstance(field, NumberField) else "date"}
