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

from mltk.plugins import (
    ID_NAME,
    MAX_CELL,
    READERS,
    Array,
    Column,
    Data,
    MltkError,
    ReadOptions,
    Source,
    Table,
    cell_text,
    entries,
    evenly_spaced,
    listing,
    looks_like_date,
    name_key,
    path_of,
    quoted,
    read_blocks,
    text_array,
    with_layout,
)
from mltk.plugins.kinds.text.conll import suffix

TEXT = "text"  # The name of a column that has none.
_TOP = 20  # A header is among this many lines.
_DIVIDER, _QUOTED = re.compile(r"[\t,;|]"), re.compile(r'"[^"]*"')
_CODE = re.compile(r"[-+$€£]?[\d.,]+%?|[A-Za-z]{1,8}[-_#]?\d[\d-]*|[\da-fA-F-]{16,64}|\S{1,64}@\S+")
_ROWS, _CHARACTERS = 4096, 4_000_000  # In a block.

Numbered = tuple[int, str]


class Lines(Table):
    """A table of one column, which also keeps its texts as they were, untrimmed."""

    def __init__(self, source: Source, column: str, texts: Sequence[str], rows: Array) -> None:
        super().__init__(source, {column: text_array(texts)}, rows)
        self.raw = texts


def text_column(table: Table, named: str | None, others: Collection[str | None]) -> str:
    """Return the named column, or else the one with the most text, apart from `others`."""
    taken = {table[name].name for name in others if name}
    if named is not None:
        if table[named].name in taken:
            raise MltkError(f"--text {named} is also the target, or is left out. Name another.")
        return table[named].name
    left = [name for name in table.cells if name not in taken]
    if len(left) == 1 and not ID_NAME.search(left[0]):
        return left[0]
    sample = table.take(evenly_spaced(len(table), 1000))
    scores = {name: _text_score(sample[name]) for name in left if len(left) > 1}
    if not any(scores.values()):
        raise MltkError(
            f"{table.source} has no column of text among {listing(table.cells)}. Name one with "
            "--text or, for sequences of numbers, give --id and --time."
        )
    return max(scores, key=scores.__getitem__)


def text_columns_of(table: Table, others: Collection[str | None]) -> list[str]:
    """Return every column of phrases, apart from `others`."""
    taken = {table[name].name for name in others if name}
    sample = table.take(evenly_spaced(len(table), 1000))

    def has_phrases(column: Column) -> bool:
        texts = [text for text in column.distinct[0] if text]
        spaced = sum(" " in text or not text.isascii() for text in texts)
        return 2 * spaced > len(texts) and _text_score(column) > 0 and not texts[0].startswith("{")

    return [name for name in table.cells if name not in taken and has_phrases(sample[name])]


def _text_score(column: Column) -> float:
    """Count the letters in distinct cells. Single words, such as ids and links, count less."""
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
    """Tell whether no reader of tables claims the file by its name."""
    return path.is_file() and suffix(path)[1:] not in entries(READERS)


def as_strings(data: Any) -> Sequence[Any] | None:
    """Return the texts, if the data is a list, an array or a Series of them."""
    flat = isinstance(data, pd.Series | np.ndarray) and data.ndim == 1
    listed = isinstance(data, list | tuple) and not any(map(pd.api.types.is_list_like, data))
    return list(data) if flat or listed else None


def text_blocks(
    data: Data,
    reading: ReadOptions,
    column: str,
    layout: tuple[str, ...],
    target: str | None,
    expected: Collection[str],
) -> Iterator[Table]:
    """Yield new examples, in tables that all have the text under the name `column`."""
    if (strings := as_strings(data)) is not None:
        source = Source(Path("the data"), reading)
        yield from _to_blocks(source, column, enumerate(map(cell_text, strings)))
        return
    if (path := path_of(data)) and layout[0] == "1" and not reading.no_header:
        reading = _as_in_training(Source(path, reading), layout)
    if path and (rows := _one_column(Source(path, reading), column, layout)):
        yield from _to_blocks(Source(path, reading), column, rows)
        return
    for table in read_blocks(data, reading, {*expected, *layout, TEXT}):
        if len(table.cells) > 1:
            table = with_layout(table, layout, target)
        only = next(iter(table.cells)) if len(table.cells) == 1 else None
        if table.find(column) is None and (fallback := table.find(TEXT) or only):
            if name_key(fallback) != TEXT and not reading.no_header:
                top = table.cells[fallback][:_TOP].to_pylist()
                _check_stand_in(table.source, fallback, top, column, layout)
                table.source.notice(f"took its one column, {quoted(fallback)}, as the text.")
            table = Table(table.source, table.cells | {column: table.cells[fallback]}, table.rows)
        yield table


def _check_stand_in(
    source: Source, heading: str, texts: list[str], column: str, layout: tuple[str, ...]
) -> None:
    """Refuse a file's one column, under another name than training's, if it is not the text."""
    is_name = len(heading.split()) <= 2 and not heading.isdigit()
    other = name_key(heading) in map(name_key, layout) or ID_NAME.search(heading)
    codes = [bool(_CODE.fullmatch(text)) or looks_like_date(text[:100]) for text in texts if text]
    if is_name and (other or (codes and all(codes))):
        raise MltkError(
            f"{source} has no column {quoted(column)}, and its one column, {quoted(heading)}, does "
            f"not seem to be the text. If it is, name it {quoted(TEXT)}."
        )


def _as_in_training(source: Source, layout: tuple[str, ...]) -> ReadOptions:
    """Return options that read no header, as in training, unless the first line is one."""
    if is_lines(source.path) or suffix(source.path) in (".csv", ".tsv"):
        cells = [name_key(c.strip(' "')) for c in _DIVIDER.split(next(source.lines(), "").strip())]
        if TEXT not in cells and tuple(cells) != layout:
            source.notice("read with no header, as in training.")
            return replace(source.reading, no_header=True)
    return source.reading


def _one_column(source: Source, column: str, layout: tuple[str, ...]) -> Iterator[Numbered] | None:
    """Return the texts of a file that holds nothing else, in which a comma divides nothing."""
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
            return None if tabular else _read_lines(source)
        return None if _DIVIDER.search(_QUOTED.sub("", first)) else _read_cells(source, 0)

    own, known = {name_key(column), TEXT}, set(map(name_key, layout))
    for number, line in enumerate(top, 1):
        cells = [name_key(cell.strip(' "')) for cell in _DIVIDER.split(line)]
        if own.intersection(cells) and len(cells) > 1:
            if not plain or "\t" in line or len(known.intersection(cells)) > 1:
                return None
        elif cells[0] in own and not plain and (line == first or not top[number - 2]):
            if line != first:
                source.notice(f"passed over the lines above the header ({quoted(first)}).")
            return _read_cells(source, number)
        elif cells[0] in own and line == first:
            source.notice(f"took line {number}, {quoted(line)}, as a heading.")
            return itertools.islice(_read_lines(source), number, None)
    if plain:
        return _read_lines(source)
    if not first or _DIVIDER.search(_QUOTED.sub("", first)):
        return None
    below = [line.strip('"') for line in top[top.index(first) + 1 :]]
    _check_stand_in(source, first.strip('"'), below, column, layout)
    source.notice(f"took {quoted(first)} as a heading. If it is a text, pass --no-header.")
    return _read_cells(source, top.index(first) + 1)


def _read_lines(source: Source) -> Iterator[Numbered]:
    """Yield each line as a text. An empty line is an empty text, except at the end."""
    last = 0
    for number, line in enumerate(source.records(), 1):
        if line.strip():
            yield from zip(range(last + 1, number), itertools.repeat(""))
            yield number, line
            last = number


def _read_cells(source: Source, above: int) -> Iterator[Numbered]:
    """Yield the cells of a one-column CSV file. An empty line is no row; `""` is an empty text."""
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


def _to_blocks(source: Source, column: str, rows: Iterable[Numbered]) -> Iterator[Table]:
    pending: list[Numbered] = []
    size, empty = 0, True
    for row in itertools.chain(rows, [None]):
        if row is not None:
            pending.append(row)
            size += len(row[1])
        if pending and (row is None or len(pending) == _ROWS or size > _CHARACTERS):
            numbers, texts = zip(*pending, strict=True)
            yield Lines(source, column, texts, np.array(numbers))
            pending, size, empty = [], 0, False
    if empty:
        raise MltkError(f"{source} has no text.")
