"""Numbers as people write them: `1234.5`, `1.234,5`, `1 234,5`, `$1,234.50`, `(12)`, `12 kg`."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import quoted
from mltk.core.io import units
from mltk.core.io.table import Column, Table
from mltk.core.io.typed import as_text, is_text
from mltk.core.onnx.ports import Array

_NULL = pa.scalar(None, pa.large_string())
_BLANKS = pa.array(["", "NA", "N/A", "?", "null", "NULL"], pa.large_string())
FLOAT32_MAX = float(np.finfo(np.float32).max)
FloatType = Literal["float32", "float64"]
_WITNESSES = 200  # Columns that are asked for the decimal mark.
_LEAST_FRACTION, _MOST_FRACTION = 0.05, 3  # Of a column in which 48% and 0.48 can be told alike.
_MAX_ROUNDING = 2e-4  # Of a standard deviation.
_CURRENCY = r"(?:US\$|R\$|[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF)"
_FORMATTED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−–])? ?(?:{_CURRENCY}\s*)?(?P<inner>[-−(])?"
    r"(?P<digits>[0-9.,](?:[0-9.,'’\s]*[0-9.,])?)(?P<power>[eE][-+]?[0-9]+)?"
    rf"(?P<minus> ?(?:--|[-−–]))?(?:\s*(?:(?P<percent>%)|{_CURRENCY}))?"
    r"(?:(?P<close>\))|(?P<last>-))?"
)
_SYMBOL = re.compile(rf"[%％]|{_CURRENCY}")
_SAME_SYMBOL = {"％": "%", "US$": "$", "USD": "$", "EUR": "€", "GBP": "£"}
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{group}][0-9]{{2}})*[{group}][0-9]{{3}})"
        rf"|[1-9][0-9]{{0,2}}(?:[{group}'’\s][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%")
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_THREE_DECIMALS = re.compile(r"\d[.,]\d{3}(?![\d.,])")
_COULD_BE_GROUPED = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"


def parse_number(text: str, mark: str) -> float | None:
    """Return the value of a text whose decimal mark is `mark`, or None if it is not a number."""
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    parts = _FORMATTED.fullmatch(text) if len(text) < 400 else None
    if parts is None:
        return math.inf if _INFINITE.fullmatch(text) else None
    bracketed = bool(parts["open"]) or parts["inner"] == "("
    if bracketed != bool(parts["close"]) or not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    digits = re.sub(f"[^0-9{mark}]", "", parts["digits"]).replace(mark, ".")
    if digits in ("", "."):
        return None
    value = float(digits + (parts["power"] or "")) / (100 if parts["percent"] else 1)
    negative = bracketed or parts["inner"] or parts["sign"] not in (None, "+")
    # Ledgers put the sign last. On a price tag, `12,-` is 12 and no cents.
    if parts["last"] or (parts["minus"] and not digits.endswith(".")):
        return None if negative or parts["sign"] or parts["minus"] == "--" else -value
    return -value if negative else value


def is_number(text: str) -> bool:
    """Tell whether a text is a number with either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


@dataclass(frozen=True)
class Notation:
    """How a column of numbers was written in training, and how large its values were."""

    mark: str | None
    unit: str
    symbol: str | None  # A currency, "%" or "". None if it was not recorded.
    centre: float
    scale: float

    @property
    def reach(self) -> float:
        return abs(self.centre) + 4 * self.scale

    @property
    def surely_fraction(self) -> float:
        """Among percents, the size below which a bare number is a fraction, as 0.48 is 48%."""
        return 1 if abs(self.centre) >= _LEAST_FRACTION else min(1, self.reach)

    def read(self, column: Column) -> Array:
        return read_numbers(column, self.mark, self.unit).held_to(self)


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers."""

    column: Column
    values: Array  # float64; NaN where the cell is missing or is not a number.
    wrong: Array  # Where it is not a number.
    mark: str | None = None  # The decimal mark, if the column is written with commas or groups.
    doubt: int | None = None  # A cell such as 1,234 that nothing in the file decides.
    unit: str = ""  # As the cells spell it, or `units.DURATION` or `units.MAGNITUDE`.
    clash: tuple[int, int] | None = None  # Two cells in different units, such as 48% and 48.
    swayed: tuple[int, str] | None = None  # Such a cell that the others decided, and their mark.
    symbols: Array | None = None  # Each cell's currency or "%", or "". None if all are plain.

    @property
    def symbol(self) -> str:
        """The currency or the "%" that the cells have, or ""."""
        found = () if self.symbols is None else self.symbols[np.abs(self.values) > 0]
        return next(filter(None, found), "")

    def held_to(self, notation: Notation) -> Array:
        """Return the values, or raise for the first that is in other terms than training's."""
        symbol, column = notation.symbol, self.column
        if self.swayed and self.swayed[1] != notation.mark:
            return replace(self, doubt=self.swayed[0]).checked()
        if self.symbols is None and symbol != "%":
            return self.checked()
        values = replace(self, clash=None).checked()
        symbols = np.full(len(values), "", object) if self.symbols is None else self.symbols
        sizes = np.abs(values)
        foreign = (sizes > 0) & (symbols != "") & (symbols != symbol)  # Zero is zero in any unit.
        if not symbol:  # A workbook's amounts and fractions come with no sign of their format.
            measured = notation.unit not in ("", units.MAGNITUDE)
            fits = np.where(symbols == "%", notation.reach <= _MOST_FRACTION, symbol is None)
            foreign &= ~(fits | ((symbols != "%") & (not measured)))
        if foreign.any():
            then = symbol or notation.unit
            held = f"were in {quoted(then)}" if then else "had no % sign"
            mend = "Convert it." if then else "Write it as they were."
            at = int(foreign.argmax())
            problem = f"is in {quoted(symbols[at])}, and training's values {held}."
            raise column.fault(at, f"{problem} {mend}")
        if not column.table.source.reading.decimal:
            # Money has no third decimal unless it is as little as the price of a litre.
            tiny = (symbols != "") & (symbols != "%") & (sizes * 50 < abs(notation.centre))
            for at in np.flatnonzero(tiny & (sizes >= 1)).tolist():
                if _THREE_DECIMALS.search(column.cells[at].as_py()):
                    return replace(self, doubt=at, clash=None).checked()
        if symbol == "%":
            # A typed 1 is 100%, as a workbook stores it. In text, it may well be 1%.
            fraction = (sizes <= notation.reach) & (column.table.source.typed | (sizes % 1 > 0))
            if (bare := (symbols == "") & (sizes >= notation.surely_fraction) & ~fraction).any():
                value = values[at := int(bare.argmax())]
                raise column.fault(
                    at,
                    f"has no % sign, and training's values had one. Write {value:g}% or "
                    f"{value / 100:g} for so many percent.",
                )
        return values if symbol else self.checked()

    def checked(self, advice: str = "") -> Array:
        """Return the values, or raise for the first cell that is invalid or ambiguous."""
        if len(invalid := np.flatnonzero(self.wrong)):
            among = f" The column holds {units.describe_unit(self.unit)}." if self.unit else ""
            advice = f"Correct it, or pass it to --missing{advice}."
            raise self.column.fault(invalid[0], f"is not a number.{among}", advice)
        if self.clash:
            raise self.column.mixture(self.clash, "units", f"Write them all in one{advice}.")
        if len(huge := np.flatnonzero(np.abs(self.values) > FLOAT32_MAX)):
            raise self.column.fault(huge[0], "is not a finite 32-bit number. Correct or empty it.")
        if self.doubt is not None:
            raise self.column.fault(
                self.doubt,
                "could hold a decimal mark or a thousands separator.",
                "Say with --decimal whether the decimal mark is a comma or a point.",
            )
        return self.values


def read_numbers(column: Column, usual: str | None = None, unit: str | None = None) -> Numbers:
    """Parse a column of numbers. `usual`, training's decimal mark, decides if the file cannot.

    `unit` is the one that cells may have, or "" for none. By default the column shows it.
    """
    numbers = _read_unitless(column, usual)
    if unit == "" or not numbers.wrong.any():
        return numbers
    texts, codes = column.distinct
    declared = unit is not None
    if unit is None:
        counts = np.bincount(codes[numbers.wrong], minlength=len(texts))
        step = np.count_nonzero(counts) // 1000 + 1  # A sample will do.
        some = np.flatnonzero(counts)[::step]
        bare = math.ceil(np.count_nonzero(~np.isnan(numbers.values)) / step)
        unit = units.infer_unit([texts[i] for i in some], counts[some].tolist(), bare)
    if not unit:
        return numbers

    cells = [units.without_unit(text, unit) for text in texts]
    own = np.array([units.unit_key(cell.unit) == units.unit_key(unit) for cell in cells])[codes]
    other = np.array([bool(cell.unit) for cell in cells])[codes] & ~own
    if units.unit_key(unit) in ("cr", "dr"):  # Credit and debit are signs, as is having neither.
        other |= ~np.isnan(numbers.values)
    numbers = _read_unitless(column.respelt([cell.text for cell in cells]), usual)
    values = numbers.values * np.array([cell.factor for cell in cells])[codes]
    numbers = replace(numbers, column=column, values=values, unit=unit)
    if declared or not (own.any() and other.any()):
        return replace(numbers, values=np.where(other, np.nan, values), wrong=numbers.wrong | other)
    return replace(numbers, clash=(int(own.argmax()), int(other.argmax())))


def _read_unitless(column: Column, usual: str | None) -> Numbers:
    if (plain := parse_plain(column)) is not None and _points_are_decimal(column):
        return Numbers(column, plain, np.zeros(len(plain), bool))
    source, (texts, codes) = column.table.source, column.distinct
    present = np.array([not column.is_missing(text, measured=True) for text in texts], bool)
    parsed = {m: _parse_all(texts, present, m) for m in ".,"}
    point, comma = parsed["."], parsed[","]
    differ = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
    mark = source.reading.decimal or _likelier_mark(point, comma)
    doubt = None
    if mark is None and differ.any():
        mark, certain = _resolve_mark(column, [texts[i] for i in np.flatnonzero(differ)], usual)
        doubt = None if certain else int(np.argmax(differ[codes]))
    elif mark is not None:
        source.decimal = source.decimal or mark
    swayed = None
    if mark and source.favours_point and not source.reading.decimal:
        # Alone, 1.234 would have a decimal point, and 1,234 training's mark.
        unlike = np.flatnonzero(differ).tolist()
        alone = {i: (usual or ".") if "," in texts[i] else "." for i in unlike}
        if others := [code for code in alone if alone[code] != mark]:
            swayed = column.first(others[0]), mark
    values = parsed[mark or "."]
    special = mark == "," or any("," in text for text in texts)
    wrong = present & np.isnan(values)
    mark = (mark or ".") if special else None
    found = (match[0] if (match := _SYMBOL.search(text)) else "" for text in texts)
    symbols = np.array([_SAME_SYMBOL.get(symbol, symbol) for symbol in found], object)
    clash = _mixed_symbols(column, values, symbols)
    own = symbols[codes] if any(symbols) else None
    return Numbers(
        column, values[codes], wrong[codes], mark, doubt, clash=clash, swayed=swayed, symbols=own
    )


def _mixed_symbols(column: Column, values: Array, symbols: Array) -> tuple[int, int] | None:
    """Find cells in two currencies, or with and without `%`, from those of the distinct texts."""
    by_symbol: dict[str, list[int]] = {}
    for code in np.flatnonzero(np.abs(values) > 0).tolist():  # Zero is zero in any unit.
        by_symbol.setdefault(symbols[code], []).append(code)
    bare = by_symbol.pop("", [])
    if bare and "%" in by_symbol:
        # A spreadsheet shows 0.48 for a cell that has lost its format. Among 0.3%, it is unclear.
        fractions = np.median(np.abs(values[by_symbol["%"]])) >= _LEAST_FRACTION
        if unclear := [code for code in bare if not (fractions and abs(values[code]) < 1)]:
            by_symbol[""] = unclear
    firsts = [column.first(group[0]) for group in by_symbol.values()]
    return (firsts[0], firsts[1]) if len(firsts) > 1 else None


def parse_plain(column: Column) -> Array | None:
    """Parse with Arrow, which is fast, if the column holds only plain numbers and blanks."""
    if not (column.table.own_markers or column.table.source.reading.not_missing):
        with contextlib.suppress(pa.ArrowInvalid):
            blank = pc.is_in(column.cells, _BLANKS)
            cells = pc.if_else(blank, _NULL, column.cells) if blank.true_count else column.cells
            return np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def native_numbers(table: Table, name: str, dtype: FloatType) -> Array | None:
    """Return a column of typed numbers, if spelling and parsing them would change nothing."""
    cells, reading = table.cells[name], table.source.reading
    if is_text(cells) or reading.missing or reading.not_missing or reading.decimal == ",":
        return None
    values = cells.to_numpy(zero_copy_only=False)
    if (values.dtype, dtype) == ("float32", "float64") or (np.abs(values) > FLOAT32_MAX).any():
        return None
    return np.asarray(values, dtype)


def _matches(column: Column, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column.cells, pattern)


def _points_are_decimal(column: Column) -> bool:
    """Tell whether no point in a column of plain numbers can be grouping thousands."""
    source, first = column.table.source, column.cells[:4].to_pylist()
    # The first cells mostly show a decimal point, which spares searching them all.
    shown = any("." in text and not re.match(_COULD_BE_GROUPED, text) for text in first)
    if source.reading.decimal == "." or (not source.reading.decimal and (source.typed or shown)):
        return True
    if not (grouped := _matches(column, _COULD_BE_GROUPED)).true_count:
        return True
    return not source.reading.decimal and _matches(column, r"\.").true_count > grouped.true_count


def _parse_all(texts: list[str], present: Array, mark: str) -> Array:
    return np.array(
        [parse_number(t, mark) if k else None for t, k in zip(texts, present, strict=True)], float
    )


def _likelier_mark(point: Array, comma: Array) -> str | None:
    """Return the decimal mark under which more of the texts are numbers."""
    votes = int(np.isnan(comma).sum() - np.isnan(point).sum())
    return None if votes == 0 else "." if votes > 0 else ","


def _resolve_mark(column: Column, texts: list[str], usual: str | None) -> tuple[str | None, bool]:
    """Choose the decimal mark of an ambiguous column, and say whether the choice is certain."""
    source = column.table.source
    commas = any("," in text for text in texts)
    mark = _table_mark(column.table) or (usual if commas or not source.favours_point else None)
    if mark is None and commas and not source.favours_point:
        return None, False
    if mark is None and source.separator == ";" and len(texts) > 1:
        return None, not pc.any(_matches(column, "^[0-9]{1,3}$")).as_py()  # 950 and 1.200
    if (mark == ",") != commas:
        groups = "commas" if commas else "points"
        source.notice(f"in {quoted(column.name)}, {groups} group thousands; --decimal overrides.")
    return mark, True


def _table_mark(table: Table) -> str | None:
    """Return the decimal mark that the file's other columns show."""
    if table.source.decimal is None and "mark" not in table.evidence:
        marks = set()
        for cells in map(as_text, itertools.islice(table.cells.values(), _WITNESSES)):
            texts = cells.filter(pc.match_substring_regex(cells, "[.,]"))[:200].to_pylist()
            point, comma = (_parse_all(texts, np.ones(len(texts), bool), m) for m in ".,")
            if not (np.isnan(point).any() and np.isnan(comma).any()):
                marks.add(_likelier_mark(point, comma))
        marks.discard(None)
        table.source.decimal = table.evidence["mark"] = marks.pop() if len(marks) == 1 else None
    return table.source.decimal


def float_type(values: Array) -> FloatType:
    """Return float64 for values that float32 would blur, as it does Unix seconds in one day."""
    present = values[~np.isnan(values)]
    rounding = np.abs(present.astype(np.float32) - present).max(initial=0)
    varies = len(present) and present.min() < present.max()
    # Differences in the last of float64's digits are the noise of arithmetic, such as 0.1 + 0.2.
    blurred = varies and 1e-14 * np.abs(present).max() < present.std() < rounding / _MAX_ROUNDING
    return "float64" if blurred else "float32"
