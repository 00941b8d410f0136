"""A table whose cells are all text, whatever format it came from.

With one form for every format, a table means the same as CSV, Parquet or a DataFrame.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import CellError, InputError, MltkError, listing, quoted, suggestion
from mltk.core.io.source import Source
from mltk.core.io.typed import (
    as_text,
    cell_text as cell_text,
    series_text,
    text_array as text_array,
    typed_numbers,
)
from mltk.core.onnx.ports import Array

MAX_COLUMNS = 20_000
MISSING_WORDS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>", "nat", "\\n"}
)
# These are missing among numbers and dates, and mean something among categories.
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!"}
NO_MEASUREMENT = {"none", "nil", "missing", "unknown", "--", *"-–—.", *_SPREADSHEET_ERRORS}
NOT_MISSING = frozenset({"Na", "Nan", "Nat"})  # Sodium, and two names.


def block_rows(columns: int) -> int:
    """Return how many rows to hold at once."""
    return max(256, min(16_384, 1_000_000 // max(columns, 1)))


def fold_text(text: str) -> str:
    """Normalise a text's case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def without_zeros(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", text)


def name_key(name: str) -> str:
    """Return a key under which `Bill Length`, `bill_length` and `BILL-LENGTH` are one name."""
    return re.sub(r"[\s_.-]+", "", fold_text(name)) or name


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table: an Arrow array of trimmed text with no nulls."""

    name: str
    cells: Any
    table: Table

    @functools.cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The distinct texts, and each cell's index among them."""
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def texts(self) -> Array:
        """Return its cells."""
        values, codes = self.distinct
        return np.array(values, object)[codes]

    def first(self, code: int) -> int:
        """Return the position of the first cell that has one of the distinct texts."""
        return int(np.argmax(self.distinct[1] == code))

    def take(self, positions: Array) -> Column:
        """Return some of the cells. They stay the whole table's, so they cannot be cited."""
        return replace(self, cells=self.cells.take(positions))

    def respelt(self, texts: Iterable[str]) -> Column:
        """Return the column with one of these texts in the place of each distinct one."""
        return replace(self, cells=text_array(texts).take(self.distinct[1]))

    def is_missing(self, text: str, *, measured: bool = False) -> bool:
        """Tell whether a text stands for no value. `measured` is for numbers and dates."""
        low = text.lower()
        if text in self.table.source.reading.not_missing:
            return False
        if self.table.own_markers and without_zeros(low) in self.table.own_markers:
            return True
        if low in MISSING_WORDS and (measured or text not in NOT_MISSING):
            return True
        return measured and low in NO_MEASUREMENT

    def present(self, *, measured: bool = False) -> Array:
        """Return which cells are not missing."""
        values, codes = self.distinct
        return np.array([not self.is_missing(v, measured=measured) for v in values], bool)[codes]

    def cite(self, position: int) -> str:
        """Return a cell's text with its row, for a message."""
        return f"{quoted(self.cells[int(position)].as_py())} in row {self.table.rows[position]}"

    def mixture(self, positions: tuple[int, int], what: str, advice: str) -> InputError:
        """Return an error about two cells that are written in ways that do not go together."""
        first, second = map(self.cite, sorted(positions))
        place = f"{self.table.source}, column {quoted(self.name)}"
        return InputError(f"{place} mixes {what}: {first} and {second}.", advice)

    def fault(self, position: int, problem: str, advice: str = "") -> InputError:
        """Return an error about one cell, which names its place."""
        row = self.table.rows[position]
        problem = f"{quoted(self.cells[int(position)].as_py())} {problem}"
        cause = f"{self.table.source.place(row)}, column {quoted(self.name)}: {problem}"
        return CellError(
            cause, advice, table=str(self.table.source), field=self.name, row=row, problem=problem
        )


class Table:
    """Named columns, and the number by which the user knows each row."""

    def __init__(self, source: Source, cells: dict[str, Any], rows: Array) -> None:
        self.source = source
        self.rows = rows
        self.cells = cells
        self.own_markers = {without_zeros(m.strip().lower()) for m in source.reading.missing}
        self.evidence: dict[str, str | None] = {}  # What its cells show of how it was written.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def layout(self) -> tuple[str, ...]:
        """The names of the file's own columns."""
        return tuple(name for name in self.cells if name not in self.source.derived)

    def __getitem__(self, name: str) -> Column:
        """Return the column of this name, in any letter case."""
        actual = self.find(name)
        if actual is None:
            cause = f"{self.source} has no column {quoted(name)}."
            if name.isdigit() and not self.source.reading.no_header:
                raise InputError(cause, "If the file has no header, pass --no-header.")
            raise MltkError(f"{cause} {suggestion(name, self.cells)}")
        return Column(actual, as_text(self.cells[actual]), self)

    def find(self, name: str) -> str | None:
        matches = [name] if name in self.cells else self._by_key.get(name_key(name), [])
        if len(matches) == 1:
            if matches[0] in self.source.repeats and name_key(name) in self._expected_keys:
                self.check_unrepeated(matches[0])
            return matches[0]
        matches = [other for other in matches if fold_text(other) == fold_text(name)] or matches
        if len(matches) > 1:
            raise MltkError(
                f"{self.source} has the columns {listing(matches)}, and either could be "
                f"{quoted(name)}. Rename one."
            )
        return matches[0] if matches else None

    @functools.cached_property
    def _expected_keys(self) -> set[str]:
        return set(map(name_key, self.source.expected))

    def check_unrepeated(self, name: str) -> None:
        """Refuse to choose between different columns that have the same heading."""
        for twin in self.source.repeats.get(name, ()):
            known = twin in self.source.expected or twin not in self.cells
            if not (known or self.cells[twin].equals(self.cells[name])):
                raise MltkError(
                    f"{self.source} has the heading {quoted(name)} more than once, above different "
                    "values, and either column could be meant. Rename or remove one."
                )

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.cells:
            names.setdefault(name_key(name), []).append(name)
        return names

    def take(self, positions: Array) -> Table:
        indices = pa.array(positions, pa.int64())
        cells = {name: column.take(indices) for name, column in self.cells.items()}
        return Table(self.source, cells, self.rows[positions])

    def as_text(self) -> Table:
        """Return the table with text for any numbers that were kept native."""
        return Table(self.source, {n: as_text(cells) for n, cells in self.cells.items()}, self.rows)

    def trimmed(self) -> Table:
        """Drop the empty columns at the end, which a trailing separator makes."""
        cells = dict(self.cells)
        while len(cells) > 1 and pc.all(pc.equal(cells[next(reversed(cells))], "")).as_py():
            cells.popitem()
        return Table(self.source, cells, self.rows)

    @staticmethod
    def join(blocks: Sequence[Table]) -> Table:
        """Concatenate one file's blocks. A column that a block lacks is missing there."""
        names = dict.fromkeys(name for block in blocks for name in block.cells)
        cells = {
            name: pa.concat_arrays(
                [b.cells[name] if name in b.cells else text_array([""] * len(b)) for b in blocks]
            )
            for name in names
        }
        return Table(blocks[0].source, cells, np.concatenate([block.rows for block in blocks]))

    @staticmethod
    def of_frame(source: Source, frame: pd.DataFrame, rows: Array) -> Table:
        """Make a table of a DataFrame. Messages call its rows by the numbers `rows`."""
        names = unique_names(source, [cell_text(name) for name in frame.columns])
        if source.reading.no_header and pd.api.types.is_integer_dtype(frame.columns):
            names = [str(number) for number in range(1, len(names) + 1)]
        columns = []
        for _, series in frame.items():
            numbers = typed_numbers(series) if source.native else None
            columns.append(series_text(series) if numbers is None else numbers)
        return Table(source, dict(zip(names, columns, strict=True)), rows)


def unique_names(source: Source, header: Sequence[str]) -> list[str]:
    """Return the header, with its gaps and repeats named as pandas names them."""
    if len(header) > MAX_COLUMNS:
        raise MltkError(f"{source} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names: dict[str, int] = {}  # Each name, and how many times it has been repeated.
    repeats: dict[str, list[str]] = {}
    for position, text in enumerate(header):
        name = stem = " ".join(text.split()) or f"Unnamed: {position}"
        while name in names:
            names[stem] += 1
            name = f"{stem}.{names[stem]}"
        names[name] = 0
        if name != stem:
            repeats.setdefault(stem, []).append(name)
    if repeats:
        renamed = listing(twin for twins in repeats.values() for twin in twins)
        source.notice(f"the header repeats {listing(repeats)}; the repeats are named {renamed}.")
    source.repeats = repeats
    return list(names)
