"""CSV, TSV and their kin: finds the separator, and survives quotes that were never closed."""

import contextlib
import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator

from mltk.core.errors import MltkError
from mltk.core.io.source import Source

MAX_CELL = 1_000_000  # Characters.
_SAMPLE = 200  # Lines that the separator is chosen on.
_REREADS = 20  # Times that stray quotes may have the lines read again, which bounds the time.
_SEPARATORS = "\t;,|"  # The first wins a tie: in `1,5;2,5` the commas are decimal marks.
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]*', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")
_OPENED = re.compile(r'"(?:[^"]++|"")*+"?')
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')


def read(source: Source) -> Iterator[list[str]]:
    """Yield the rows, empty ones too, so that they are numbered as in a spreadsheet."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = source.lines()
    sample = list(itertools.islice(lines, _SAMPLE))
    separator = source.reading.separator
    if sample and (declared := _DECLARED.fullmatch(sample[0])):
        separator, sample[0] = separator or declared[1], "\n"
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise MltkError(f"--separator takes one character or the word tab, not {separator!r}.")
    separator = separator or max(_SEPARATORS, key=lambda mark: _score_separator(sample, mark)[0])
    agreeing, width = _score_separator(sample, separator)
    if not agreeing and source.reading.separator is None:
        separator = "\0"  # One column, in which a comma may be a decimal mark.
    source.favours_point, source.separator = separator == ",", separator
    yield from _rows(source, itertools.chain(sample, lines), separator, width)


def _score_separator(sample: list[str], separator: str) -> tuple[float, int]:
    """Return the share of rows that agree on a number of cells above one, and that number."""
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):  # A wrong separator makes cells of any length.
        rows.extend(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    rows = [row for row in rows if "".join(row).strip()]
    counts = Counter(len(row) for row in rows if len(row) > 1)
    lone_numbers = all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in rows if len(row) > 1)
    if not counts or (separator == "," and len(rows[0]) == 1 and lone_numbers):
        return 0, 1
    width = max(counts, key=lambda width: (counts[width], width))
    return counts[width] / len(rows), width


def _rows(source: Source, lines: Iterator[str], separator: str, width: int) -> Iterator[list[str]]:
    pushed_back: deque[str] = deque()  # Lines that a stray quote swallowed.
    row_lines: list[str] = []  # The lines of the row being read.

    def next_line() -> str | None:
        line = pushed_back.popleft() if pushed_back else next(lines, None)
        if line is not None:
            row_lines.append(line)
        return line

    rereads = 0
    for number in itertools.count(1):
        row_lines.clear()
        if (line := next_line()) is None:
            return
        if '"' not in line and separator != " ":
            yield line.rstrip("\r\n").split(separator)
            continue
        feed = itertools.chain([line], iter(next_line, None))
        try:
            row = next(csv.reader(feed, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            row = None
        if sum(map(len, row_lines)) > MAX_CELL and _overflows(row_lines, row, separator, width):
            raise MltkError(
                f'{source}, row {number}: a quote (") opens a cell of over {MAX_CELL:,} '
                "characters, which is the limit. Shorten the cell, or close the quote."
            )
        if row is None or _spans_stray_quotes(row_lines, row, separator, width):
            pushed_back.extendleft(reversed(row_lines[1:]))
            row = _split_malformed(line, separator, width)
            rereads += len(row_lines)
            if rereads > _REREADS * (number + len(pushed_back)):
                raise MltkError(
                    f'{source}, row {number}: this row and many above it open a quote (") and do '
                    "not close it. Close or remove them."
                )
        if row is None:
            raise MltkError(
                f'{source}, row {number}: a quote (") opens a cell and is not closed within '
                f"{MAX_CELL:,} characters. Close or remove it."
            )
        yield row


def _overflows(lines: list[str], row: list[str] | None, separator: str, width: int) -> bool:
    """Tell whether a row has a quoted cell past the limit, and not rows after a stray quote."""
    filled = [line for line in lines[1:] if line.strip()]
    if filled and sum(line.count(separator) == width - 1 for line in filled) >= 0.9 * len(filled):
        return False
    # csv's own limit is the process's, which any other library may have raised.
    if row is not None:
        return max(map(len, row)) > MAX_CELL
    return any(len(cell[0]) > MAX_CELL for cell in _OPENED.finditer("".join(lines)))


def _spans_stray_quotes(lines: list[str], row: list[str], separator: str, width: int) -> bool:
    """Tell whether a quoted cell that spans lines is really whole rows between two stray quotes."""
    # An address may well have the same number of commas on each of its lines; tabs, never.
    plausible = separator != "\t" and len(row) == width and (width <= 2 or len(lines) <= 4)
    if len(lines) == 1 or plausible:
        return False
    filled = [line for line in lines if line.strip()]
    return all(line.count(separator) == width - 1 for line in filled)


def _split_malformed(line: str, separator: str, width: int) -> list[str] | None:
    """Split a line whose quotes break the rules, in whichever way gives a full row."""
    cells = line.rstrip("\r\n").split(separator)
    if len(cells) == width or len(cells) == 1:
        matches = map(_QUOTED.fullmatch, cells)
        return [w[1].replace('""', '"') if w else c for w, c in zip(matches, cells, strict=True)]
    if len(line) <= MAX_CELL:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return cells if len(cells) == width else None
