"""Decodes rows that are dictionaries of plain values, without building a table.

A table takes milliseconds to set up, and a small model answers in a tenth of one. Only values
that mean the same whatever else is in their column are read here. If there is any other, the
caller takes the general way, so the two cannot differ.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    FLOAT32_MAX,
    Array,
    Column,
    Feeds,
    ReadOptions,
    Source,
    Table,
    cell_text,
    text_array,
)
from mltk.plugins.kinds.table.columns import TableColumns, warn_unknown
from mltk.plugins.kinds.table.fields import (
    CategoryField,
    DateField,
    Field,
    NumberField,
    numeric_markers,
)
from mltk.plugins.kinds.table.inputs import InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField

Row = Sequence[Any]  # A value for each of the table's fields.

_PLAIN = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]{5,15})?")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_KEPT, _LONGEST = 4096, 200  # Spellings that are remembered for a column, and their characters.


class _NotPlain(Exception):
    pass


class Records:
    def __init__(self, preprocessor: TableColumns, missing: tuple[str, ...]) -> None:
        self.preprocessor, self._reading = preprocessor, ReadOptions(missing=missing)
        self._markers = numeric_markers(missing)
        self._readers = [(field.name, self._reader(field)) for field in preprocessor.fields]
        self._levels = [(field, frozenset({"", *field.known})) for field in preprocessor.categories]
        places = {field.name: place for place, field in enumerate(preprocessor.fields)}
        types = {port.name: port.type.replace("string", "object") for port in preprocessor.inputs}
        self._matrix_type = types.get(preprocessor.matrix)
        self._inputs = [
            (name, places[column], types[name]) for column, name in preprocessor.input_names.items()
        ]

    def rows(self, records: Sequence[Mapping[str, Any]]) -> list[Row] | None:
        """None if a value is not plain, or a column is absent or spelt in another way."""
        try:
            return [[read(record[name]) for name, read in self._readers] for record in records]
        except (_NotPlain, KeyError, TypeError):
            return None

    def rows_of(self, feeds: Feeds) -> list[Row]:
        """Turn the file's inputs back into rows."""
        names = self.preprocessor.input_names
        numbers = list(feeds[self.preprocessor.matrix].T) if self.preprocessor.wide else []
        own = [feeds[names[field.name]] for field in self.preprocessor.fields[len(numbers) :]]
        return list(zip(*numbers, *own, strict=True))

    def feeds(self, rows: Sequence[Row]) -> Feeds:
        return self._inputs_of(list(zip(*rows, strict=True)))

    def _inputs_of(self, columns: list[Any]) -> Feeds:
        feeds = {name: np.array(columns[place], dtype) for name, place, dtype in self._inputs}
        if self.preprocessor.wide:
            count = len(self.preprocessor.numbers)
            feeds[self.preprocessor.matrix] = np.array(columns[:count], self._matrix_type).T.copy()
        return feeds

    def decode(self, data: Any) -> Feeds | None:
        """Return the file's inputs for a row, a list of rows or a dict of columns; or None."""
        if type(data) not in (dict, list):
            return None
        if type(data) is dict and all(type(v) in (list, np.ndarray) for v in data.values()):
            feeds = self._of_columns(data)
        else:
            rows = self.rows(data if type(data) is list else [data])
            feeds = self.feeds(rows) if rows else None
        if feeds:
            self.warn_of_feeds(feeds)
        return feeds

    def warn_of_rows(self, rows: Sequence[Row]) -> None:
        """Tell the user of unknown categories, as decoding a table does."""
        first = len(self.preprocessor.numbers)
        self._warn_unknown([row[first + n] for row in rows] for n in range(len(self._levels)))

    def warn_of_feeds(self, feeds: Feeds) -> None:
        """Do the same for the file's own inputs, which may be in any spelling."""
        columns = []
        for field, levels in self._levels:
            texts = feeds[self.preprocessor.input_names[field.name]]
            if not levels.issuperset(texts):
                texts = field.decode(self._cells(field.name, texts))[0]
            columns.append(texts)
        self._warn_unknown(columns)

    def _warn_unknown(self, columns: Iterable[Sequence[str] | Array]) -> None:
        unknown = {}
        for (field, levels), texts in zip(self._levels, columns, strict=True):
            if not levels.issuperset(texts):
                unknown[field.name] = Counter(text for text in texts if text not in levels)
        warn_unknown(unknown)

    def _of_columns(self, columns: Mapping[str, Any]) -> Feeds | None:
        try:
            sizes = set(map(len, columns.values()))
            found = [self._column(read, columns[name]) for name, read in self._readers]
        except (_NotPlain, KeyError, TypeError):
            return None
        return self._inputs_of(found) if len(sizes) == 1 and 0 not in sizes else None

    def _column(self, read: Callable[[Any], Any], values: Any) -> Any:
        if type(values) is list:
            return list(map(read, values))
        numeric = read == self._number and values.ndim == 1 and values.dtype.kind in "fiu"
        if numeric and not self._markers and not (np.abs(values) > FLOAT32_MAX).any():
            return values
        return list(map(read, values.tolist()))

    def _reader(self, field: Field) -> Callable[[Any], Any]:
        if isinstance(field, NumberField):
            return self._fraction(field) if field.percents else self._number
        if isinstance(field, CategoryField):
            return self._category(field)
        if isinstance(field, DateField):
            return functools.partial(_date, field)
        return functools.partial(self._further, field)

    def _number(self, value: Any) -> float:
        kind = type(value)
        if kind is str and _PLAIN.fullmatch(value):
            value = float(value)
        elif value is None or (kind is str and not value):
            return math.nan
        elif not isinstance(value, int | float):
            raise _NotPlain
        if value != value:
            return math.nan
        if not -FLOAT32_MAX <= value <= FLOAT32_MAX or value in self._markers:
            raise _NotPlain
        return float(value)

    def _fraction(self, field: NumberField) -> Callable[[Any], float]:
        limit = field.notation.surely_fraction

        def read(value: Any) -> float:
            if abs(number := self._number(value)) >= limit:
                raise _NotPlain
            return number

        return read

    def _category(self, field: CategoryField) -> Callable[[Any], str]:
        @functools.lru_cache(_KEPT, typed=True)
        def read(value: Any) -> str:
            if type(value) not in _SCALARS or len(str(value)) > _LONGEST:
                raise _NotPlain
            return str(field.decode(self._cells(field.name, [value]))[0][0])

        return read

    def _further(self, field: InputField | MoleculeField, value: Any) -> Any:
        if isinstance(field, MoleculeField) or (value is not None and type(value) is not str):
            raise _NotPlain
        return field.decode(self._cells(field.name, [value]))[0]

    def _cells(self, name: str, values: Sequence[Any] | Array) -> Column:
        source = Source(Path("the data"), self._reading)
        cells = text_array(list(map(cell_text, values)))
        return Table(source, {name: cells}, np.arange(len(values)))[name]


def _date(field: DateField, value: Any) -> float:
    if value is None:
        return math.nan
    if field.zone or type(value) is not str or not _ISO.fullmatch(value):
        raise _NotPlain
    try:
        return float((np.datetime64(value, "us") - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    except ValueError:
        raise _NotPlain from None
