"""A table whose cells are all text, whatever format it came from.

With one form for every format, a table means the same as CSV, Parquet or a DataFrame.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import MltkError, listing, quoted, suggestion
from mltk.core.readers.source import Source
from mltk.core.tensors import Array

MAX_COLUMNS = 20_000
_MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>", "nat", "\\n"})
# These are missing among numbers and dates, and mean something among categories.
_NO_VALUE = frozenset(
    {
        "none",
        "nil",
        "missing",
        "unknown",
        "-",
        "--",
        "–",
        "—",
        ".",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
    }
)
_NOT_MARKERS = frozenset({"Na", "Nan", "Nat"})  # Sodium, and two names.


def block_rows(columns: int) -> int:
    """How many rows to hold at once."""
    return max(256, min(16_384, 1_000_000 // max(columns, 1)))


def fold(text: str) -> str:
    """Text without the differences that a reader's eye passes over."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _without_zeros(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", text)


def name_key(name: str) -> str:
    """`Bill Length`, `bill_length` and `BILL-LENGTH` are one name."""
    return re.sub(r"[\s_.-]+", "", fold(name)) or name


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table: an Arrow array of trimmed text with no nulls."""

    name: str
    cells: Any
    table: Table

    @functools.cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The different texts, and for each cell the index of its own."""
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def texts(self) -> Array:
        values, codes = self.distinct
        return np.array(values, object)[codes]

    def is_missing(self, text: str, *, measured: bool = False) -> bool:
        """Whether a cell's text stands for no value; `measured` for a number or a date."""
        low = text.lower()
        if text in self.table.source.reading.not_missing:
            return False
        if self.table.own_markers and _without_zeros(low) in self.table.own_markers:
            return True
        if low in _MISSING and (measured or text not in _NOT_MARKERS):
            return True
        return measured and low in _NO_VALUE

    def present(self, *, measured: bool = False) -> Array:
        values, codes = self.distinct
        return np.array([not self.is_missing(v, measured=measured) for v in values], bool)[codes]

    def fault(self, position: int, problem: str) -> MltkError:
        """An error about one cell, which names its place."""
        place = f"{self.table.source}, row {self.table.rows[position]}, column {quoted(self.name)}"
        return MltkError(f"{place}: {quoted(self.cells[int(position)].as_py())} {problem}")


class Table:
    """Named columns, and the number by which the user knows each row."""

    def __init__(self, source: Source, cells: dict[str, Any], rows: Array) -> None:
        self.source = source
        self.rows = rows
        self.cells = cells
        self.own_markers = {_without_zeros(m.strip().lower()) for m in source.reading.missing}
        self.evidence: dict[str, str | None] = {}  # What its cells show of how it was written.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        """The column of this name, in any letter case."""
        found = self.find(name)
        if found is None:
            mend = suggestion(name, self.cells)
            if name.isdigit() and not self.source.reading.no_header:
                mend = "If the file has no header, pass --no-header."
            raise MltkError(f"{self.source} has no column {quoted(name)}. {mend}")
        return Column(found, self.cells[found], self)

    def find(self, name: str) -> str | None:
        if name in self.cells:
            return name
        alike = self._by_key.get(name_key(name), [])
        alike = [other for other in alike if fold(other) == fold(name)] or alike
        if len(alike) > 1:
            raise MltkError(
                f"{self.source} has the columns {listing(alike)}, and either could be "
                f"{quoted(name)}. Rename one."
            )
        return alike[0] if alike else None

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

    def trimmed(self) -> Table:
        """Without empty columns at the end, as a trailing separator makes."""
        cells = dict(self.cells)
        while len(cells) > 1 and pc.all(pc.equal(cells[next(reversed(cells))], "")).as_py():
            cells.popitem()
        return Table(self.source, cells, self.rows)

    @staticmethod
    def join(blocks: Sequence[Table]) -> Table:
        """Blocks of one file as one table. A column that a block lacks is missing there."""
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
        names = unique_names(source, [cell_text(name) for name in frame.columns])
        if source.reading.no_header and pd.api.types.is_integer_dtype(frame.columns):
            names = [str(number) for number in range(1, len(names) + 1)]
        columns = [_series_text(series) for _, series in frame.items()]
        return Table(source, dict(zip(names, columns, strict=True)), rows)


def unique_names(source: Source, header: Sequence[str]) -> list[str]:
    """A header with its gaps and repeats named as pandas names them."""
    if len(header) > MAX_COLUMNS:
        raise MltkError(f"{source} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names: dict[str, int] = {}  # Each name, and how many times it has been repeated.
    for position, text in enumerate(header):
        name = stem = " ".join(text.split()) or f"Unnamed: {position}"
        while name in names:
            names[stem] += 1
            name = f"{stem}.{names[stem]}"
        names[name] = 0
    return list(names)


def text_array(texts: Iterable[str]) -> Any:
    return pc.utf8_trim_whitespace(pa.array(texts, pa.large_string()))


def cell_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def _series_text(series: pd.Series[Any]) -> Any:
    types = pd.api.types
    numeric = types.is_integer_dtype(series.dtype) or types.is_float_dtype(series.dtype)
    if numeric or (series.dtype != object and types.is_string_dtype(series.dtype)):
        try:
            values = pa.table({"": series})[0]
            if pa.types.is_float64(values.type):  # Codes with gaps; they must not become 1.2e+10.
                with contextlib.suppress(pa.ArrowInvalid):
                    values = values.cast(pa.int64())
            text = values.cast(pa.large_string())
            return pc.utf8_trim_whitespace(text.combine_chunks().fill_null(""))
        except (pa.ArrowException, TypeError):  # Sparse and other types that Arrow lacks.
            pass
    return text_array([cell_text(value) for value in series])
