"""Numbers as people write them: `1234.5`, `1.234,5`, `1 234,5`, `$1,234.50`, `(12)`, `12%`."""

import contextlib
import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import quoted
from mltk.core.readers.table import Column, Table
from mltk.core.tensors import Array

_BLANK, _NULL = (pa.scalar(text, pa.large_string()) for text in ("", None))
LARGEST = float(np.finfo(np.float32).max)
_CURRENCY = r"(?:US\$|R\$|[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF)"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−–])? ?(?:{_CURRENCY}\s*)?(?P<inner>[-−(])?"
    r"(?P<digits>[0-9.,](?:[0-9.,'’\s]*[0-9.,])?)(?P<power>[eE][-+]?[0-9]+)?"
    rf"(?:\s*(?:(?P<percent>%)|{_CURRENCY}))?(?P<close>\))?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{group}][0-9]{{2}})*[{group}][0-9]{{3}})"
        rf"|[1-9][0-9]{{0,2}}(?:[{group}'’\s][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%")
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_COULD_BE_GROUPED = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"


def parse(text: str, mark: str) -> float | None:
    """The value of a text whose decimal mark is `mark`, or None if it is not a number."""
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    parts = _DRESSED.fullmatch(text) if len(text) < 400 else None
    if parts is None:
        return math.inf if _INFINITE.fullmatch(text) else None
    bracketed = bool(parts["open"]) or parts["inner"] == "("
    if bracketed != bool(parts["close"]) or not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    digits = re.sub(f"[^0-9{mark}]", "", parts["digits"]).replace(mark, ".")
    if digits in ("", "."):
        return None
    value = float(digits + (parts["power"] or "")) / (100 if parts["percent"] else 1)
    return -value if bracketed or parts["inner"] or parts["sign"] not in (None, "+") else value


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers."""

    column: Column
    values: Array  # float64; NaN where the cell is missing or is not a number.
    wrong: Array  # Where it is not a number.
    mark: str | None = None  # The decimal mark, if the column is written with commas or groups.
    doubt: int | None = None  # A cell such as 1,234 that nothing in the file decides.

    def checked(self, mend: str = "") -> Array:
        """The values, or an error that names the first cell that does not have a sure one."""
        for position in np.flatnonzero(self.wrong)[:1]:
            mend = f"Correct it, or pass it to --missing{mend}."
            raise self.column.fault(position, f"is not a number. {mend}")
        for position in np.flatnonzero(np.abs(self.values) > LARGEST)[:1]:
            raise self.column.fault(position, "is not a finite 32-bit number. Correct or empty it.")
        if self.doubt is not None:
            raise self.column.fault(
                self.doubt,
                "could hold a decimal mark or a thousands separator. "
                "Say which the decimal mark is: --decimal , or --decimal .",
            )
        return self.values


def read_numbers(column: Column, usual: str | None = None) -> Numbers:
    """`usual` is the decimal mark that the column had in training, for when the file cannot say."""
    plain = _plain(column)
    if plain is not None and not pc.any(_matches(column, _COULD_BE_GROUPED)).as_py():
        return Numbers(column, plain, np.zeros(len(plain), bool))
    source = column.table.source
    mark: str | None = source.reading.decimal
    if mark is None and plain is not None and (source._typed or _shows_point(column)):
        mark = "."
    if mark == "." and plain is not None:
        return Numbers(column, plain, np.zeros(len(plain), bool))

    texts, codes = column.distinct
    known = np.array([not column.is_missing(text, measured=True) for text in texts], bool)
    readings = {m: _parse_all(texts, known, m) for m in ".,"}
    point, comma = readings["."], readings[","]
    differ = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
    mark = mark or _better(point, comma)
    doubt = None
    if mark is None and differ.any():
        mark, sure = _settle(column, [texts[i] for i in np.flatnonzero(differ)], usual)
        doubt = None if sure else int(np.argmax(differ[codes]))
    elif mark is not None:
        source._decimal = source._decimal or mark
    values = readings[mark or "."]
    special = mark == "," or any("," in text for text in texts)
    wrong = known & np.isnan(values)
    return Numbers(column, values[codes], wrong[codes], (mark or ".") if special else None, doubt)


def _plain(column: Column) -> Array | None:
    """The quick way, for a column that holds nothing but programmers' numbers and blanks."""
    if not column.table.own_markers:
        with contextlib.suppress(pa.ArrowInvalid):
            cells = pc.if_else(pc.equal(column.cells, _BLANK), _NULL, column.cells)
            return np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def _matches(column: Column, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column.cells, pattern)


def _shows_point(column: Column) -> bool:
    sure = pc.and_not(_matches(column, r"\."), _matches(column, _COULD_BE_GROUPED))
    return bool(pc.any(sure).as_py())


def _parse_all(texts: list[str], known: Array, mark: str) -> Array:
    return np.array(
        [parse(t, mark) if k else None for t, k in zip(texts, known, strict=True)], float
    )


def _better(point: Array, comma: Array) -> str | None:
    """The mark under which more of the texts are numbers."""
    lead = int(np.isnan(comma).sum() - np.isnan(point).sum())
    return None if lead == 0 else "." if lead > 0 else ","


def _settle(column: Column, unsure: list[str], usual: str | None) -> tuple[str | None, bool]:
    """The mark for a column that cannot show its own, and whether the result can be trusted."""
    source = column.table.source
    commas = any("," in text for text in unsure)
    mark = _mark_of(column.table) or (usual if commas or not source._favours_point else None)
    if mark is None and commas and not source._favours_point:
        return None, False
    if mark is None and source._semicolons and len(unsure) > 1:
        return None, not pc.any(_matches(column, "^[0-9]{1,3}$")).as_py()  # 950 and 1.200
    if (mark == ",") != commas:
        groups = "commas" if commas else "points"
        source._notice(f"in {quoted(column.name)}, {groups} group thousands; --decimal overrides.")
    return mark, True


def _mark_of(table: Table) -> str | None:
    """The decimal mark that the file's other columns show."""
    if table.source._decimal is None and "mark" not in table.evidence:
        marks = set()
        for cells in table.cells.values():
            texts = cells.filter(pc.match_substring_regex(cells, "[.,]"))[:200].to_pylist()
            point, comma = (_parse_all(texts, np.ones(len(texts), bool), m) for m in ".,")
            if not (np.isnan(point).any() and np.isnan(comma).any()):
                marks.add(_better(point, comma))
        marks.discard(None)
        table.source._decimal = table.evidence["mark"] = marks.pop() if len(marks) == 1 else None
    return table.source._decimal


def has_percents(column: Column) -> bool:
    return bool(pc.any(pc.ends_with(column.cells, "%")).as_py())
