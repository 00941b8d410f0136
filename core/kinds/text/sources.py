"""Finds the text in what a user gives: a column of a table, plain lines, or strings."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltk.core import registry
from mltk.core.errors import MltkError, listing
from mltk.core.kinds.schema import spaced, with_layout
from mltk.core.kinds.text.conll import suffix
from mltk.core.readers.dates import looks_like_date
from mltk.core.readers.source import Source
from mltk.core.readers.table import Column, Table, cell_text, name_key, text_array
from mltk.core.readers.tables import Data, path_of, read_blocks
from mltk.core.settings import Reading

TEXT = "text"  # The name of a column that has none.
_ROWS, _CHARACTERS = 4096, 4_000_000  # In a block.


def text_column(table: Table, named: str | None, others: Collection[str | None]) -> str:
    """The column that is named, or else the one, apart from `others`, with the most to read."""
    taken = {table[name].name for name in others if name}
    if named is not None:
        if table[named].name in taken:
            raise MltkError(f"--text {named} is also the target, or is left out. Name another.")
        return table[named].name
    if len(left := [name for name in table.cells if name not in taken]) == 1:
        return left[0]
    sample = table.take(spaced(len(table), 1000))
    merits = {name: _merit(sample[name]) for name in table.cells if name not in taken}
    if not any(merits.values()):
        raise MltkError(
            f"{table.source} has no column of text among {listing(table.cells)}. Name one with "
            "--text or, for sequences of numbers, give --id and --time."
        )
    return max(merits, key=merits.__getitem__)


def _merit(column: Column) -> float:
    """Letters in different cells. Those of a single word, as an id or a link is, count less."""
    texts = [text[:2000] for text in column.distinct[0] if not looks_like_date(text[:100])]
    if len(column.cells) > 200 and len(texts) < 0.02 * len(column.cells):
        return 0  # Categories.
    letters = ((sum(map(str.isalpha, text)), text) for text in texts)
    return sum(
        count * (1 if " " in text or not text.isascii() else 0.1)
        for count, text in letters
        if 2 * count > len(text.replace(" ", ""))
    )


def is_lines(path: Path) -> bool:
    """Whether no reader of tables claims the file by its name."""
    return path.is_file() and suffix(path)[1:] not in registry.entries(registry.READERS)


def as_strings(data: Any) -> Sequence[Any] | None:
    """The texts, if the data is a list, an array or a Series of them."""
    flat = isinstance(data, pd.Series | np.ndarray) and data.ndim == 1
    listed = isinstance(data, list | tuple) and not any(map(pd.api.types.is_list_like, data))
    return list(data) if flat or listed else None


def text_blocks(
    data: Data,
    reading: Reading,
    column: str,
    layout: tuple[str, ...],
    target: str | None,
    expected: Collection[str],
) -> Iterator[Table]:
    """New examples, in tables that all have the text under the name `column`."""
    if (strings := as_strings(data)) is not None:
        source = Source(Path("the data"), reading)
        yield from _tables(source, column, enumerate(map(cell_text, strings)))
        return
    if (path := path_of(data)) and (rows := _single(Source(path, reading), column, layout)):
        yield from _tables(Source(path, reading), column, rows)
        return
    for table in read_blocks(data, reading, {*expected, *layout}):
        if len(table.cells) > 1:
            table = with_layout(table, layout, target)
        if table.find(column) is None:
            found = table.find(TEXT) or (len(table.cells) == 1 and next(iter(table.cells)))
            if found:
                if not reading.no_header and found != table.find(TEXT):
                    table.source._notice(
                        f"took the one column, headed {listing([found])}, as the text."
                    )
                table = Table(table.source, table.cells | {column: table.cells[found]}, table.rows)
        yield table


def _single(
    source: Source, column: str, layout: tuple[str, ...]
) -> Iterator[tuple[int, str]] | None:
    """The numbered texts of a file that holds nothing else, in which a comma divides nothing."""
    plain = is_lines(source.path)
    if source.reading.separator or not (plain or suffix(source.path) in (".csv", ".tsv")):
        return None
    first = next(filter(str.strip, source.lines()), "").strip()
    if not source.reading.no_header and name_key(first.strip('"')) in (name_key(column), TEXT):
        csv.field_size_limit(max(csv.field_size_limit(), _CHARACTERS))
        cells = csv.reader(
            source.lines(), delimiter="\0", quoting=csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL
        )
        # An empty line is no row, and a pair of quotes is an empty text.
        rows = (
            (number, row[0])
            for number, row in enumerate(cells, 1)
            if row and (not row[0] or row[0].strip())
        )
        return itertools.islice(rows, 1, None)
    if source.reading.no_header:
        tabular = len(layout) > 1 and "\t" in first
    else:
        names = ({name_key(cell.strip('"')) for cell in first.split(mark)} for mark in "\t,;|")
        tabular = any(name_key(column) in found for found in names)
    return None if tabular or not plain else enumerate(source.lines(), 1)


def _tables(source: Source, column: str, rows: Iterable[tuple[int, str]]) -> Iterator[Table]:
    held: list[tuple[int, str]] = []
    size, empty = 0, True
    for row in itertools.chain(rows, [None]):
        if row is not None:
            held.append(row)
            size += len(row[1])
        if held and (row is None or len(held) == _ROWS or size > _CHARACTERS):
            numbers, texts = zip(*held, strict=True)
            yield Table(source, {column: text_array(texts)}, np.array(numbers))
            held, size, empty = [], 0, False
    if empty:
        raise MltkError(f"{source} has no text.")
