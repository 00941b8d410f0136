"""CSV, TSV and their kin: finds the separator, and survives quotes that were never closed."""

import contextlib
import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator

from mltk.core.errors import MltkError
from mltk.core.readers.source import Source

MAX_CELL = 1_000_000  # Characters.
_SAMPLE = 200  # Lines that the separator is chosen on.
_SEPARATORS = "\t;,|"  # The first wins a tie: in `1,5;2,5` the commas are decimal marks.
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]*', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')


def read(source: Source) -> Iterator[list[str]]:
    """The rows of the file, empty ones too, so that they are numbered as a spreadsheet does."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = source.lines()
    sample = list(itertools.islice(lines, _SAMPLE))
    separator = source.reading.separator
    if sample and (declared := _DECLARED.fullmatch(sample[0])):
        separator, sample[0] = separator or declared[1], "\n"
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise MltkError(f"--separator takes one character or the word tab, not {separator!r}.")
    separator = separator or max(_SEPARATORS, key=lambda mark: _shape(sample, mark)[0])
    agreeing, width = _shape(sample, separator)
    if not agreeing and source.reading.separator is None:
        separator = "\0"  # One column, in which a comma may be a decimal mark.
    source._favours_point, source._semicolons = separator == ",", separator == ";"
    yield from _rows(source, itertools.chain(sample, lines), separator, width)


def _shape(sample: list[str], separator: str) -> tuple[float, int]:
    """The share of rows that agree on a number of cells above one, and that number."""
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
    again: deque[str] = deque()  # Lines that a stray quote swallowed.
    taken: list[str] = []  # The lines of the row being read.

    def next_line() -> str | None:
        line = again.popleft() if again else next(lines, None)
        if line is not None:
            taken.append(line)
        return line

    for number in itertools.count(1):
        taken.clear()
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
        if row is None or _swallowed(taken, row, separator, width):
            again.extendleft(reversed(taken[1:]))
            row = _one_line(line, separator, width)
        if row is None:
            raise MltkError(
                f'{source}, row {number}: a quote (") opens a cell and is not closed within '
                f"{MAX_CELL:,} characters. Close or remove it."
            )
        yield row


def _swallowed(lines: list[str], row: list[str], separator: str, width: int) -> bool:
    """Whether a quoted cell that spans lines is really whole rows between two stray quotes."""
    # An address may well have the same number of commas on each of its lines; tabs, never.
    plausible = separator != "\t" and len(row) == width and (width <= 2 or len(lines) <= 4)
    if len(lines) == 1 or plausible:
        return False
    filled = [line for line in lines if line.strip()]
    return all(line.count(separator) == width - 1 for line in filled)


def _one_line(line: str, separator: str, width: int) -> list[str] | None:
    """A line whose quotes break the rules, read in whichever way gives a full row."""
    cells = line.rstrip("\r\n").split(separator)
    if len(cells) == width or len(cells) == 1:
        wholes = map(_QUOTED.fullmatch, cells)
        return [w[1].replace('""', '"') if w else c for w, c in zip(wholes, cells, strict=True)]
    if len(line) <= MAX_CELL:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return cells if len(cells) == width else None
