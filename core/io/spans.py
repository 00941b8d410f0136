"""Cells that label spans of a text's characters, as doccano, Label Studio and spaCy write them."""

import bisect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.compute as pc

from mltk.core.io.lists import parse_list
from mltk.core.io.table import Column, Table
from mltk.core.io.typed import is_text

_OPENING = r"""^(\{["']entities["']:\s*)?\[\s*[\[({]"""
_LABEL_KEYS = ("label", "labels", "entity_group", "entity", "type", "tag")
_LOST_SPACES = 3  # That a text may have begun with, in a CSV file.
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class Span(NamedTuple):
    start: int
    stop: int
    label: str
    text: str | None = None  # What it covers, if the tool records that.


def parse_spans(cell: str) -> list[Span] | None:
    value = parse_list(cell)
    items = value.get("entities") if isinstance(value, dict) else value
    if not isinstance(items, list):
        return None
    spans = list(map(_span, items))
    return [span for span in spans if span] if all(spans) else None


def _span(item: Any) -> Span | None:
    text = None
    if isinstance(item, dict):
        text, label = item.get("text"), next((item[k] for k in _LABEL_KEYS if k in item), None)
        ends = (item.get(f"{end}_offset", item.get(end)) for end in ("start", "end"))
        item = (*ends, label[0] if isinstance(label, list) and label else label)
    match item:
        case [int(start), int(stop), str(label)]:
            return Span(start, stop, label.strip(), text if isinstance(text, str) else None)
    return None


def holds_spans(column: Column) -> bool:
    first = pc.index(pc.match_substring_regex(column.cells, _OPENING), True).as_py()
    return first >= 0 and bool(parse_spans(column.cells[first].as_py()))


def span_columns(table: Table) -> list[str]:
    texts = (name for name, cells in table.cells.items() if is_text(cells))
    return [name for name in texts if holds_spans(Column(name, table.cells[name], table))]


def note_indents(frame: pd.DataFrame, table: Table) -> None:
    """Record the spaces that were trimmed from the start of texts, since spans count them."""
    for name in span_columns(table):
        spans = table[name].texts()
        for _, series in frame.items():
            for row, text in enumerate(series):
                if isinstance(text, str) and text[:1].isspace():
                    table.source.indents[text.strip(), spans[row]] = len(text) - len(text.lstrip())


def read_spans(column: Column, row: int, text: str, is_edge: Callable[[int], bool]) -> list[Span]:
    """Return the spans of a row, as places in its trimmed `text`, with no space at their ends.

    Tools count characters in several ways. The one is taken by which the spans begin and end
    where words do, which `is_edge` tells.
    """
    cell, source = column.cells[row].as_py(), column.table.source
    if (spans := [] if column.is_missing(cell) else parse_spans(cell)) is None:
        raise column.fault(row, 'is not a list of spans, such as [[0, 4, "CITY"]].')
    indents = [source.indents.get((text, cell), 0)] if source.typed else range(1 + _LOST_SPACES)
    first = None
    for indent in indents:
        for place in _countings(text):
            placed = (
                s._replace(start=place(s.start - indent), stop=place(s.stop - indent))
                for s in spans
            )
            moved = [_settled(span, text) for span in placed]
            if all(span and is_edge(span.start) and is_edge(span.stop) for span in moved):
                return [span for span in moved if span]
            first = first or moved
    assert first
    if None in first:
        start, stop, *_ = spans[first.index(None)]
        raise column.fault(
            row,
            f"has a span from {start} to {stop} that does not fit its text of {len(text):,} "
            "characters. Was the text changed after it was labelled?",
        )
    return [span for span in first if span]


def _countings(text: str) -> Iterator[Callable[[int], int]]:
    """Yield ways from an offset to a place: by code points, and by UTF-16 units as in a browser."""
    yield int
    if ends := [match.end() + n for n, match in enumerate(_ASTRAL.finditer(text), 1)]:
        yield lambda offset: offset - bisect.bisect_right(ends, offset)


def _settled(span: Span, text: str) -> Span | None:
    """Return the span on the nearest copy of its own text, if it has one, and without spaces."""
    start, stop = max(span.start, 0), max(span.stop, 0)
    if own := (span.text or "").replace("\\n", "\n").split():
        if text[start:stop].split() != own:
            copies = re.finditer(r"(?:\s|\\n)+".join(map(re.escape, own)), text)
            near = min(copies, key=lambda copy: abs(copy.start() - span.start), default=None)
            start, stop = near.span() if near else (0, 0)
    elif stop > len(text) + _LOST_SPACES:  # Spaces were trimmed from its end too.
        return None
    covered = text[start:stop].rstrip()
    stop = start + len(covered)
    return span._replace(start=stop - len(covered.lstrip()), stop=stop) if covered else None
