"""Finds the text in what a user gives: a column of a table, plain lines, or strings."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltk.core import registry
from mltk.core.errors import MltkError, listing, quoted
from mltk.core.kinds.schema import spaced, with_layout
from mltk.core.kinds.text.conll import suffix
from mltk.core.readers.dates import looks_like_date
from mltk.core.readers.delimited import MAX_CELL
from mltk.core.readers.source import Source
from mltk.core.readers.table import Column, Table, cell_text, name_key, text_array
from mltk.core.readers.tables import Data, path_of, read_blocks
from mltk.core.settings import Reading

TEXT = "text"  # The name of a column that has none.
_TOP = 20  # A header is among this many lines.
_DIVIDED, _QUOTED = re.compile(r"[\t,;|]"), re.compile(r'"[^"]*"')
_ROWS, _CHARACTERS = 4096, 4_000_000  # In a block.

Numbered = tuple[int, str]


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
    if (path := path_of(data)) and layout[0] == "1" and not reading.no_header:
        reading = _as_in_training(Source(path, reading), layout)
    if path and (rows := _single(Source(path, reading), column, layout)):
        yield from _tables(Source(path, reading), column, rows)
        return
    for table in read_blocks(data, reading, {*expected, *layout, TEXT}):
        if len(table.cells) > 1:
            table = with_layout(table, layout, target)
        only = next(iter(table.cells)) if len(table.cells) == 1 else None
        if table.find(column) is None and (found := table.find(TEXT) or only):
            table = Table(table.source, table.cells | {column: table.cells[found]}, table.rows)
        yield table


def _as_in_training(source: Source, layout: tuple[str, ...]) -> Reading:
    """The training file had no header, so this one has none unless its first line is one."""
    if is_lines(source.path) or suffix(source.path) in (".csv", ".tsv"):
        cells = [name_key(c.strip(' "')) for c in _DIVIDED.split(next(source.lines(), "").strip())]
        if TEXT not in cells and tuple(cells) != layout:
            source._notice("read with no header, as in training.")
            return replace(source.reading, no_header=True)
    return source.reading


def _single(source: Source, column: str, layout: tuple[str, ...]) -> Iterator[Numbered] | None:
    """The texts of a file that holds nothing else, in which a comma divides nothing."""
    plain, reading = is_lines(source.path), source.reading
    if reading.separator or not (plain or suffix(source.path) in (".csv", ".tsv")):
        return None
    top = [line.strip() for line in itertools.islice(source.lines(), _TOP)]
    first = next(filter(None, top), "")
    if reading.no_header:
        if plain:
            filled = [_QUOTED.sub("", line) for line in top if line]
            even = any({line.count(m) + 1 for line in filled} == {len(layout)} for m in ",;|")
            tabular = len(layout) > 1 and ("\t" in first or (even and len(filled) > 4))
            return None if tabular else _lines(source)
        return None if _DIVIDED.search(_QUOTED.sub("", first)) else _cells(source, 0)

    own, known = {name_key(column), TEXT}, set(map(name_key, layout))
    for number, line in enumerate(top, 1):
        cells = [name_key(cell.strip(' "')) for cell in _DIVIDED.split(line)]
        if own.intersection(cells) and len(cells) > 1:
            if not plain or "\t" in line or len(known.intersection(cells)) > 1:
                return None
        elif cells[0] in own and not plain and (line == first or not top[number - 2]):
            if line != first:
                source._notice(f"passed over the lines above the header ({quoted(first)}).")
            return _cells(source, number)
        elif cells[0] in own and line == first:
            source._notice(f"took line {number}, {quoted(line)}, as a heading.")
            return itertools.islice(_lines(source), number, None)
    if plain:
        return _lines(source)
    if not first or _DIVIDED.search(_QUOTED.sub("", first)):
        return None
    source._notice(f"took {quoted(first)} as a heading. If it is a text, pass --no-header.")
    return _cells(source, top.index(first) + 1)


def _lines(source: Source) -> Iterator[Numbered]:
    """An empty line is an empty text, except at the end."""
    last = 0
    for number, line in enumerate(source._records(), 1):
        if line.strip():
            yield from zip(range(last + 1, number), itertools.repeat(""))
            yield number, line
            last = number


def _cells(source: Source, above: int) -> Iterator[Numbered]:
    """Of a CSV file with one column. An empty line is no row, and a pair of quotes is no text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = itertools.islice(source.lines(), above, None)
    try:
        for number, row in enumerate(csv.reader(lines, delimiter="\0", strict=True), above + 1):
            if row and (not row[0] or row[0].strip()):
                yield number, row[0]
    except csv.Error as error:
        raise MltkError(
            f"{source} has a quote that breaks the rules of CSV ({error}). Mend it or, if each "
            "line is a text, give the file a name that ends in .txt."
        ) from None


def _tables(source: Source, column: str, rows: Iterable[Numbered]) -> Iterator[Table]:
    held: list[Numbered] = []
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
