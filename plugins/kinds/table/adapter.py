"""A row is an object of cells."""

from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_CELLS,
    Adapter,
    Feeds,
    Json,
    MltkError,
    ReadOptions,
    Reference,
    Runner,
    check_limit,
    input_of,
    listing,
    object_schema,
)
from mltk.plugins.kinds.records import cells
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.fields import CategoryField, DateField, Field, NumberField
from mltk.plugins.kinds.table.inputs import InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.records import Records, Row
from mltk.plugins.kinds.table.zones import SEVERAL, local_days

MAX_DESCRIBED = 50_000  # Characters of SMILES in a request, which take about five seconds.
ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"

_MOST_CHOICES = 200  # In the page's list. A column with rare values beyond that is typed in.


class TableAdapter(Adapter):
    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        super().__init__(preprocessor, reading)
        self._records = Records(self.preprocessor, reading.missing)
        self._names = [field.name for field in self.preprocessor.fields]
        # Their cells may name files, so a client sends what the exported file takes.
        self._undecoded = {
            field.name: field
            for field in self.preprocessor.input_fields
            if not field.featurizer.decodes_requests
        }
        self.takes_tables = not self._undecoded

    def items(self, examples: list[Any]) -> list[Row]:
        if not self._undecoded:
            return self._rows(examples)
        blanks = dict.fromkeys(self._undecoded, "")
        blanked = [each | blanks if type(each) is dict else each for each in examples]
        rows = list(map(list, self._rows(blanked)))
        for name, field in self._undecoded.items():
            place, port = self._names.index(name), field.featurizer.port(name)
            for row, example in zip(rows, examples, strict=True):
                if name not in example or example[name] not in (None, ""):
                    [row[place]] = input_of(example, port)
        return list(rows)

    def _rows(self, examples: list[Any]) -> list[Row]:
        if (rows := self._records.rows(examples)) is not None:
            self._records.warn_of_rows(rows)
            return rows
        names = [*self._names, *self.preprocessor.input_names.values()]
        decoded = cells(examples, names, "Example")
        check_limit(len(decoded) * len(self._names), MAX_CELLS, "cells")
        if not all(decoded):
            raise MltkError(f"Example {decoded.index({})} lacks the fields {listing(self._names)}.")
        for field in self.preprocessor.molecules:
            characters = sum(len(str(row.get(field.name))) for row in decoded)
            check_limit(characters, MAX_DESCRIBED, "characters of SMILES")
        blocks = list(self.preprocessor.stream(decoded, self.reading, ()))
        if unread := next((block.table for block in blocks if not block.feeds), None):
            raise unread[self.preprocessor.molecules[0].name].fault(0, smiles.INVALID)
        return [row for block in blocks for row in self._records.rows_of(block.feeds)]

    def check(self, feeds: Feeds) -> None:
        self._records.warn_of_feeds(feeds)

    def decode_plain(self, data: Any) -> Feeds | None:
        return self._records.decode(data)

    def answer(self, items: list[Row], run: Runner) -> Feeds:
        return self.answer_tensors(self._records.feeds(items), run)

    def example(self) -> Json:
        return {field.name: typical(field) for field in self.preprocessor.fields}

    def reference(self) -> Reference:
        table = self.preprocessor
        row = [_typical_input(field) for field in table.fields]
        places = {field.name: (table.matrix, n) for n, field in enumerate(table.numbers)}
        places |= {column: (name, None) for column, name in table.input_names.items()}
        ordered = {name: places[name] for name in table.layout if name in places}
        return Reference(self._records.feeds([row]), ordered)

    def character_limits(self) -> dict[str, int]:
        return {field.name: MAX_DESCRIBED for field in self.preprocessor.molecules}

    def json_schema(self) -> Json:
        return object_schema({n: {} if n in self._undecoded else CELL_SCHEMA for n in self._names})

    def fields(self) -> list[Json]:
        by_name = {field.name: field for field in self.preprocessor.fields}
        return [control(by_name[name]) for name in self.preprocessor.layout if name in by_name]


def typical(field: Field) -> object:
    if isinstance(field, CategoryField):
        return field.mode or field.fill or field.levels[0]
    if isinstance(field, InputField):
        return ""
    if isinstance(field, MoleculeField):
        return ASPIRIN
    if isinstance(field, NumberField):
        return field.typical
    days = field.spread.centre
    if field.zone == SEVERAL:
        return f"{np.datetime64(round(days * 24 * 60), 'm')}Z"
    days = local_days(days, field.zone) if field.zone else days
    if field.has_time:
        return str(np.datetime64(round(days * 24 * 60), "m"))
    return str(np.datetime64(int(days + 1e-6), "D"))


def _typical_input(field: Field) -> object:
    """Return the median, the commonest category or the empty text, as the file takes it."""
    if isinstance(field, CategoryField):
        return field.fill if field.mode is None else field.mode
    if isinstance(field, MoleculeField):
        return [spread.centre for spread in field.spreads]
    return field.missing if isinstance(field, InputField) else field.spread.centre


def control(field: Field) -> Json:
    """Describe the input of the page's form for one column."""
    if isinstance(field, MoleculeField):
        return {"name": field.name, "type": "text", "each_line": True}
    if isinstance(field, InputField):
        return {"name": field.name, "type": "text"}
    if isinstance(field, DateField) and field.zone == SEVERAL:  # A picker gives no offset.
        return {"name": field.name, "type": "code"}
    about: Json
    if isinstance(field, CategoryField):
        listed = len(field.known) <= _MOST_CHOICES or not field.rare
        about = {"type": "choice", "choices": list(field.known)} if listed else {"type": "code"}
        missing = _typical_input(field) == ""
    elif isinstance(field, DateField):
        about, missing = {"type": "date", "has_time": field.has_time}, field.spread.sparse
    else:
        about, missing = {"type": "number"}, field.spread.sparse
    return {"name": field.name, **about} | ({"usually_missing": True} if missing else {})
