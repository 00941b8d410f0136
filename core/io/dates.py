"""Dates as people write them, to days since 1970. A time zone is taken back to UTC."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.core.io.date_numbers import as_iso
from mltk.core.io.source import Source
from mltk.core.io.table import Column, Table
from mltk.core.onnx.ports import Array

_TIME = r"(?P<time>(?:[T, ]+|,? at )\d{1,2}:\d\d.{0,30})?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})([-/.])(\d{{1,2}})\2(\d{{1,2}}){_TIME}")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?(\d{{4}}|\d\d){_TIME}")
_YEAR_AND_MONTH = re.compile(r"(19|20)\d\d-(0[1-9]|1[0-2])")
_MONTHS = re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_IN_WORDS = [
    re.compile(rf"(?:[a-z]{{3,9}},? )??{date}{_TIME}", re.IGNORECASE)
    for date in (
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
        rf"{_MONTH}[- ](?P<year>\d{{4}})(?P<day>)",
    )
]
TIME_OF_DAY = re.compile(
    r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?( ?[ap]m)?", re.IGNORECASE
)
# A quarter or a week, as pandas writes them, stands for its first day.
PERIOD_PATTERN = re.compile(r"(\d{4})[- ]?Q([1-4])|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")
_MILLISECONDS = re.compile(r"-?\d{11,13}(\.0)?")  # Since 1970, as pandas writes dates in JSON.
_SERIAL = re.compile(r"[1-6]\d{4}(\.\d+)?")  # Days, as a spreadsheet shows an unformatted date.
_ZONE = re.compile(
    r":\d\d[\d.]*(?: ?[AaPp][Mm])? ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)$"
)
_PIVOT = 40  # Two-digit years below this are in the 2000s.
DAYS_IN_CYCLE = 146_097  # Of 400 years, after which the calendar repeats.
_COMPACT = re.compile(r"(19|20)\d{6}(T\d{6}Z?)?")
_CLOCK = re.compile(r"[T, ]+(\d{1,2}):(\d\d)(:\d\d(?:\.\d+)?)? ?(?:([ap])\.?m\.?)?", re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    patterns = (_YEAR_FIRST, _YEAR_LAST, _YEAR_AND_MONTH, TIME_OF_DAY, *_IN_WORDS)
    return any(pattern.fullmatch(text) for pattern in patterns)


@dataclass(frozen=True)
class Dates:
    """A column read as dates."""

    column: Column
    values: Array  # float64; NaN where the cell is missing or is not a date.
    wrong: Array  # Where it is not a date.
    order: str | None  # "dmy" or "mdy", if the column has dates with the year last.
    doubt: int | None  # A cell such as 01/02/2024 that nothing in the file decides.
    clash: tuple[int, int] | None = None  # A cell with the day first and one with the month first.
    reversed: int | None = None  # A cell that can only be in the other order than training's.
    number_format: str | None = None  # What it was read with.

    def checked(self, advice: str = "") -> Array:
        """Return the values, or raise for the first cell that is invalid or ambiguous."""
        if self.reversed is not None:
            own, then = ("month", "day") if self.order == "dmy" else ("day", "month")
            raise self.column.fault(
                self.reversed,
                f"has the {own} first, and training's dates had the {then} first. "
                "Write them as 2024-01-31.",
                f"If all of the file's have the {own} first, pass --date-order "
                f"{'mdy' if own == 'month' else 'dmy'}.",
            )
        if self.clash:
            advice = f"Write them all in one order{advice}."
            raise self.column.mixture(self.clash, "two orders of day and month", advice)
        if len(invalid := np.flatnonzero(self.wrong)):
            flag = "--date-order" if self.order else "--missing"
            advice = f"Or see {flag}{advice}."
            raise self.column.fault(invalid[0], "is not a date. Write it as 2024-01-31.", advice)
        if self.doubt is not None:
            advice = "Or pass --date-order dmy or --date-order mdy."
            raise self.column.fault(
                self.doubt, "could have the day or the month first. Write it as 2024-01-31.", advice
            )
        return self.values


def read_dates(column: Column, usual: str | None = None, number_format: str | None = None) -> Dates:
    """Parse a column of dates. `usual`, its order in training, holds for every cell.

    So does `number_format`, which `find_number_format` gives in training.
    """
    texts, codes = column.distinct
    source = column.table.source
    year_last = {i: parts for i, text in enumerate(texts) if (parts := _YEAR_LAST.fullmatch(text))}
    order = doubt = None
    if year_last:
        inferred = _infer_order(list(year_last.values()))
        used = source.date_orders.get(column.name)
        order = source.reading.date_order or usual or used or inferred or _table_order(column.table)
        if order is None and all(parts[2] == "." for parts in year_last.values()):
            order = "dmy"  # Hardly anybody writes the month first with full stops.
        if order:  # A later block that shows the other order then has cells that are no dates.
            source.date_orders[column.name] = order
        ambiguous = [i for i, parts in year_last.items() if int(parts[1]) != int(parts[3])]
        if order is None and ambiguous:
            doubt = column.first(ambiguous[0])

    present = np.array([not column.is_missing(text, measured=True) for text in texts], bool)
    spelt = as_iso(texts, number_format) if number_format else texts
    days = _to_days([_to_iso(text, order, source) for text in spelt])
    days[~present] = np.nan
    wrong = present & np.isnan(days)
    clash = _both_orders(column, year_last) if wrong.any() else None
    first = None
    if usual and not source.reading.date_order:
        others = [i for i, parts in year_last.items() if _shown_order(parts) not in (None, usual)]
        first = column.first(others[0]) if others else None
    return Dates(column, days[codes], wrong[codes], order, doubt, clash, first, number_format)


def utc_offset(text: str) -> int | None:
    """Return how many minutes ahead of UTC a time is, if it names its zone."""
    if not (zone := _ZONE.search(text[-60:])):
        return None
    minutes = 60 * int(zone["hours"] or 0) + int(zone["minutes"] or 0)
    return -minutes if zone["sign"] == "-" else minutes


def _both_orders(column: Column, dates: dict[int, re.Match[str]]) -> tuple[int, int] | None:
    """Find a cell that must have the day first, and one that must have the month first."""
    pairs = {code: (int(parts[1]), int(parts[3])) for code, parts in dates.items()}
    valid = {code: pair for code, pair in pairs.items() if 0 < min(pair) <= 12 and max(pair) <= 31}
    dmy, mdy = ([code for code in valid if valid[code][side] > 12] for side in (0, 1))
    if not (dmy and mdy) or len(valid) < 0.9 * len(pairs):  # Or versions, such as 10.20.30.
        return None
    return column.first(dmy[0]), column.first(mdy[0])


def _shown_order(parts: re.Match[str]) -> str | None:
    """Return the one order in which a date with the year last can be read, if there is one."""
    first, second = int(parts[1]), int(parts[3])
    if 0 < min(first, second) <= 12 < max(first, second) <= 31:
        return "dmy" if first > 12 else "mdy"
    return None


def _infer_order(dates: list[re.Match[str]]) -> str | None:
    votes = sum((int(parts[1]) > 12) - (int(parts[3]) > 12) for parts in dates)
    return None if votes == 0 else "dmy" if votes > 0 else "mdy"


def _table_order(table: Table) -> str | None:
    """Return the order of day and month that the file's other columns show."""
    if "order" not in table.evidence:
        texts = (text for cells in table.cells.values() for text in cells[:200].to_pylist())
        dates = [parts for text in texts if (parts := _YEAR_LAST.fullmatch(text))]
        table.evidence["order"] = _infer_order(dates)
    return next(iter(table.source.date_orders.values()), table.evidence["order"])


def full_year(year: str) -> str:
    """Return a year with its century, if it has none."""
    return year if len(year) > 2 else f"{20 if int(year) < _PIVOT else 19}{year:0>2}"


def _to_iso(text: str, order: str | None, source: Source) -> str | None:
    """Return a spelling that pandas cannot misread, or None if the text is not a date."""
    if TIME_OF_DAY.fullmatch(text):
        text = f"1970-01-01 {text}"
    elif period := PERIOD_PATTERN.fullmatch(text):
        text = period[3] or f"{period[1]}-{3 * int(period[2]) - 2}-1"
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day = parts.group(1, 3, 4)
    elif parts := _YEAR_LAST.fullmatch(text):
        year, month, day = parts.group(4, 1, 3) if order == "mdy" else parts.group(4, 3, 1)
    elif parts := next(filter(None, (words.fullmatch(text) for words in _IN_WORDS)), None):
        year, day = parts["year"], parts["day"] or 1
        month = _MONTHS.index(parts["month"].lower()) + 1
    elif _SERIAL.fullmatch(text):
        return str(np.datetime64("1899-12-30") + np.timedelta64(round(float(text) * 86_400), "s"))
    elif _MILLISECONDS.fullmatch(text):
        return str(np.datetime64(int(float(text)), "ms"))
    else:
        return text if _YEAR_AND_MONTH.fullmatch(text) or _COMPACT.fullmatch(text) else None
    if len(year) == 2:
        source.notice(f"years of two digits are read as 19{_PIVOT} to 20{_PIVOT - 1}.")
        year = full_year(year)
    # dateutil would read GMT+2 as POSIX does, two hours behind.
    time = re.sub(r"\s*(?:GMT|UTC)(?=[-+])", " ", parts["time"] or "")
    if clock := _CLOCK.fullmatch(time):
        hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        time = f"T{hour:02}:{clock[2]}{clock[3] or ''}"
    return f"{year}-{int(month):02}-{int(day):02}{time}" if int(month) <= 12 else None


def _to_days(texts: list[str | None]) -> Array:
    """Parse dates that begin with their year.

    In nanoseconds, which are all that pandas 2 parses to, time runs from 1677 to 2262. The calendar
    repeats every 400 years, so a date such as 9999-12-31 is parsed as its twin in that span.
    """
    cycles = [(int(text[:4]) - 1800) // 400 if text else 0 for text in texts]
    twins = [
        f"{int(text[:4]) - 400 * cycle}{text[4:]}" if text and cycle else text
        for text, cycle in zip(texts, cycles, strict=True)
    ]
    iso = pd.Series(twins, dtype=object)
    days = _parse_days(iso, "ISO8601")
    retry = np.isnan(days) & iso.notna().to_numpy()
    days[retry] = _parse_days(iso[retry], "mixed")  # Far slower, so only for what is left.
    days += DAYS_IN_CYCLE * np.array(cycles)
    return days


def _parse_days(texts: "pd.Series[str]", layout: str) -> Array:
    with warnings.catch_warnings(action="ignore"):
        timestamps = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
    naive = timestamps.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.array((naive - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
