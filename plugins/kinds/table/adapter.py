"""A row is an object of cells."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_CELLS,
    SEVERAL,
    Adapter,
    Feeds,
    Json,
    MltkError,
    ReadOptions,
    Reference,
    Runner,
    check_limit,
    listing,
    local_days,
    object_schema,
)
from mltk.plugins.kinds.records import cells
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.fields import CategoryField, DateField, Field, NumberField
from mltk.plugins.kinds.table.inputs import InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.records import Records, Row

MAX_DESCRIBED = 50_000  # Characters of SMILES in a request, which take about five seconds.
ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"

_MOST_CHOICES = 200  # In the page's list. A column with rare values beyond that is typed in.


class TableAdapter(Adapter):
    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        super().__init__(preprocessor, reading)
        # Cells that may name files are never decoded. Their featurizers read a client's JSON.
        further = self.preprocessor.further
        decoded = tuple(each for each in further if each.featurizer.decodes_requests)
        self._others = [field for each in further if each not in decoded for field in each.fields]
        self._plain = replace(preprocessor, further=decoded) if self._others else preprocessor
        self._records = Records(self._plain, reading.missing)
        self._names = [field.name for field in self._plain.fields]
        self.takes_tables = not self._others
        self.empty_axes = tuple(str(n) for port in preprocessor.more_ports for n in port.shape[1:])

    @property
    def further_scripts(self) -> dict[str, Path]:
        scripts = {each.kind: each.featurizer.script for each in self.preprocessor.further}
        return {kind: script for kind, script in scripts.items() if script}

    def items(self, examples: list[Any]) -> list[Row]:
        """Return a row of the plain fields for each example, and then its other inputs."""
        if not self._others:
            return self._rows(examples)
        if any(type(example) is not dict for example in examples):
            raise MltkError(f"An example is an object with the fields {listing(self.example())}.")
        others = [field.featurizer.from_json(field.name, examples) for field in self._others]
        return [(*row, *own) for row, *own in zip(self._rows(examples), *others, strict=True)]

    def _rows(self, examples: list[Any]) -> list[Row]:
        if (rows := self._records.rows(examples)) is not None:
            self._records.warn_of_rows(rows)
            return rows
        names = [*self._names, *self._plain.input_names.values()]
        decoded = cells(examples, names, "Example")
        check_limit(len(decoded) * len(self._names), MAX_CELLS, "cells")
        if not all(decoded):
            raise MltkError(f"Example {decoded.index({})} lacks the fields {listing(self._names)}.")
        for field in self.preprocessor.molecules:
            characters = sum(len(str(row.get(field.name))) for row in decoded)
            check_limit(characters, MAX_DESCRIBED, "characters of SMILES")
        blocks = list(self._plain.stream(decoded, self.reading, ()))
        if unread := next((block.table for block in blocks if not block.feeds), None):
            raise unread[self.preprocessor.molecules[0].name].fault(0, smiles.INVALID)
        return [row for block in blocks for row in self._records.rows_of(block.feeds)]

    def check(self, feeds: Feeds) -> None:
        self._records.warn_of_feeds(feeds)

    def decode_plain(self, data: Any) -> Feeds | None:
        if not self._others:
            return self._records.decode(data)
        examples = data if type(data) is list else [data]
        as_sent = examples and all(map(_holds_objects, examples))
        return self._feeds(self.items(examples)) if as_sent else None

    def answer(self, items: list[Row], run: Runner) -> Feeds:
        return self.answer_tensors(self._feeds(items), run)

    def _feeds(self, items: list[Row]) -> Feeds:
        feeds = self._records.feeds(items)
        for place, field in enumerate(self._others, len(self._names)):
            own = [item[place] for item in items]
            feeds[self.preprocessor.input_names[field.name]] = np.array(own)
        return feeds

    def size(self, items: list[Any]) -> int:
        others = (own for item in items for own in item[len(self._names) :])
        return super().size(items) + (sum(own.size for own in others) if self._others else 0)

    def example(self) -> Json:
        example: Json = {}
        for field in self.preprocessor.fields:
            if isinstance(field, InputField):
                example |= {c["name"]: c["example"] for c in field.featurizer.controls(field.name)}
            else:
                example[field.name] = typical(field)
        return example

    def reference(self) -> Reference:
        table = self.preprocessor
        feeds = self._records.feeds([[_typical_input(field) for field in self._plain.fields]])
        for field in self._others:
            blank = field.featurizer.blank(field.name)
            feeds |= {table.input_names.get(name, name): values for name, values in blank.items()}
        places: dict[str, tuple[str, int | None]]
        places = {field.name: (table.matrix, n) for n, field in enumerate(table.numbers)}
        places |= {column: (name, None) for column, name in table.input_names.items()}
        ordered = {name: places[name] for name in table.layout if name in places}
        joint = {}
        for name, own in (item for e in table.further for item in e.featurizer.effects.items()):
            if own != (name,):
                first, *joint[name] = (table.input_names.get(each, each) for each in own)
                ordered = {n: at for n, at in ordered.items() if n not in own} | {
                    name: (first, None)
                }
        return Reference(feeds, ordered, joint)

    def character_limits(self) -> dict[str, int]:
        return {field.name: MAX_DESCRIBED for field in self.preprocessor.molecules}

    def json_schema(self) -> Json:
        schemas: Json = dict.fromkeys(self._names, CELL_SCHEMA)
        for field in self._others:
            schemas |= {
                c["name"]: c.get("schema", {}) for c in field.featurizer.controls(field.name)
            }
        return object_schema(schemas)

    def fields(self) -> list[Json]:
        by_name = {field.name: field for field in self.preprocessor.fields}
        ordered = (by_name[name] for name in self.preprocessor.layout if name in by_name)
        return [each for field in ordered for each in _controls(field)]


def _holds_objects(example: Any) -> bool:
    """Tell whether an example has a list of objects, such as events, as a request's may."""
    lists = (v for v in example.values() if type(v) is list) if type(example) is dict else ()
    return any(all(type(item) is dict for item in own) for own in lists)


def _controls(field: Field) -> list[Json]:
    if not isinstance(field, InputField):
        return [control(field)]
    controls = field.featurizer.controls(field.name)
    return [
        {key: value for key, value in own.items() if key not in ("example", "schema")}
        for own in controls
    ]


def typical(field: Field) -> object:
    if isinstance(field, CategoryField):
        return field.mode or field.fill or field.levels[0]
    assert not isinstance(field, InputField)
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
    assert not isinstance(field, InputField)
    if isinstance(field, DateField) and field.zone == SEVERAL:  # A picker gives no offset.
        return {"name": field.name, "type": "code"}
    about: Json
    if isinstance(field, CategoryField):
        listed = len(field.known) <= _MOST_CHOICES or not field.rare
        about = {"type": "choice", "choices": list(field.known)} if listed else {"type": "code"}
        missing = _typical_input(field) == ""
    elif isinstance(field, DateField):
        about, missing = {"type": "date", "has_time": field.has_time}, field.spread.sparse
        about |= {"unit": field.zone} if field.zone and field.has_time else {}
    else:
        about, missing = {"type": "number"}, field.spread.sparse
        about |= {"unit": field.unit_name} if field.unit_name else {}
    return {"name": field.name, **about} | ({"usually_missing": True} if missing else {})
