"""Finds the table among a sheet's rows: below a title, between empty rows, above a footnote."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mltk.core.errors import MltkError, counted, notice, quoted
from mltk.core.io.source import Source
from mltk.core.io.table import Table, block_rows, cell_text, name_key, text_array, unique_names

Row = tuple[int, list[str]]  # Its number as a spreadsheet shows it, and its cells.

_SAMPLE = 100  # The header is among this many rows.
_FOOTER = 10  # And a footer among this many.
_NOTE = re.compile(r"\s*((sources?|notes?):|[#*©]|```)", re.IGNORECASE)
_UNIT = re.compile(r"|[-=:]+|\[[^'\"]*\]|\(\D*\)|[%$€£]|°[CF]|[kmc]?[gms]")


def blocks(source: Source, grid: Iterable[Sequence[Any]]) -> Iterator[Table]:
    """Yield the table in a grid. Its header is likely to have the names in `source.expected`."""
    rows = _nonempty_rows(source, grid)
    sample = list(itertools.islice(rows, _SAMPLE))
    if not sample:
        return
    extents = Counter(_extent(cells) for _, cells in sample)
    width = max(extents, key=lambda extent: (extents[extent], extent))
    start = _find_header(sample, width, () if source.reading.no_header else source.expected)
    if start:
        title = next(cell for cell in sample[0][1] if cell.strip())
        notice(f"{source}: passed over {counted(start, 'line')} above the table ({quoted(title)}).")
    if source.reading.no_header:  # Only its place tells a column, so an empty one counts too.
        header, body, margin = None, sample[start:], 0
        names = [str(number) for number in range(1, max(len(cells) for _, cells in body) + 1)]
    else:
        header, body = sample[start][1], sample[start + 1 :]
        names = header[: max(_extent(header), min(width, len(header)))]
        if len(body) > 1 and all(_UNIT.fullmatch(cell.strip()) for cell in body[0][1]):
            source.notice(f"passed over row {body.pop(0)[0]}, which holds units or a rule.")
        if width == len(header) + 1 and all(len(cells) == width for _, cells in body):
            names = ["", *names]  # R writes row names with no heading above them.
        # Empty columns to the left of the table are a margin, not data.
        margin = min(_indent(cells) for _, cells in sample[start:])
    names = unique_names(source, names[margin:])
    data = _without_footer(source, itertools.chain(body, rows), header, len(names), margin)
    padded = _pad_rows(source, data, margin, len(names))
    while block := list(itertools.islice(padded, block_rows(len(names)))):
        cells = text_array([cell for _, row in block for cell in row])
        starts = np.arange(len(block)) * len(names)
        columns = {name: cells.take(pa.array(starts + i)) for i, name in enumerate(names)}
        yield Table(source, columns, np.array([number for number, _ in block]))


def _nonempty_rows(source: Source, grid: Iterable[Sequence[Any]]) -> Iterator[Row]:
    for number, row in enumerate(grid, 1):
        cells = list(row)
        try:
            text = "".join(cells)
        except TypeError:  # Typed cells, whose numbers are spelt here, with a point.
            cells = [cell_text(cell) for cell in cells]
            text = "".join(cells)
            source.typed = source.favours_point = True
        if text.strip():
            yield number, cells


def _extent(cells: list[str]) -> int:
    return len(cells) - _indent(reversed(cells))


def _indent(cells: Iterable[str]) -> int:
    return next(position for position, cell in enumerate(cells) if cell.strip())


def _find_header(sample: list[Row], width: int, expected: Collection[str]) -> int:
    keys = {name_key(name) for name in expected}
    if keys:
        scores = [
            (len(keys.intersection(map(name_key, cells))), min(_extent(cells), width))
            for _, cells in sample[: 1 + 100_000 // width]
        ]
        if (best := max(scores))[0]:
            return scores.index(best)
    counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = Counter(counts).most_common(1)[0][0]
    first = next(position for position, count in enumerate(counts) if 2 * count > usual)
    # A title with a separator in it is nearly as wide as the header, which has no numbers.
    full = next(position for position, (_, cells) in enumerate(sample) if _extent(cells) >= width)
    no_numbers = not any(re.fullmatch(r"[-+\d.,\s]+", cell) for cell in sample[full][1])
    return max(first, full) if no_numbers else first


def _without_footer(
    source: Source, rows: Iterator[Row], header: list[str] | None, width: int, margin: int
) -> Iterator[Row]:
    """Leave out repeats of the header, as in joined files, and notes at the end."""
    pending: list[Row] = []
    last = 0  # The number of the latest row that was surely data.
    for number, cells in rows:
        if header and cells[1:] == header[1:] and cells[0].lstrip("\ufeff") == header[0]:
            continue
        gap = bool(pending) or number > last + 1
        if last and len(pending) < _FOOTER and _is_note(cells[margin:], width, gap):
            pending.append((number, cells))
            continue
        yield from pending
        pending.clear()
        last = number
        yield number, cells
    if pending:
        number, cells = pending[0]
        notice(f"{source}: passed over the footer from row {number} on ({quoted(cells[margin])}).")


def _is_note(cells: list[str], width: int, gap: bool) -> bool:
    """Tell whether a row reads as a footnote. `gap` means an empty row is above it."""
    if width == 1 or not cells or not cells[0].strip():
        return False
    short = len(cells) < width
    if not short and "".join(cells[1:]).strip():
        return False
    return bool(_NOTE.match(cells[0])) or (gap and (short or width > 2))


def _pad_rows(source: Source, rows: Iterator[Row], margin: int, width: int) -> Iterator[Row]:
    count = first = number = short = 0
    for number, row in rows:
        count, first = count + 1, first or number
        cells = row[margin : margin + width]
        if len(row) != width and "".join(row[:margin] + row[margin + width :]).strip():
            if not source.typed:
                raise MltkError(
                    f"{source}, row {number} has {_extent(row) - margin} cells, and the table has "
                    f"{counted(width, 'column')}. "
                    "Put quotes around a cell that holds the separator."
                )
            source.notice("passed over cells beside the table, under no heading.")
        if len(cells) < width:
            short = short or number
            cells += [""] * (width - len(cells))
        yield number, cells
    if short:
        source.notice(f"row {short} is short of cells. Those that a row lacks count as missing.")
    if count and (empty := number - first + 1 - count):
        source.notice(f"passed over {counted(empty, 'row')} with no data.")
