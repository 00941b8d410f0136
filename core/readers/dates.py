"""Dates as people write them, to days since 1970. A time zone is taken back to UTC."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.core.readers.source import Source
from mltk.core.readers.table import Column, Table
from mltk.core.tensors import Array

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
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?( ?[ap]m)?", re.IGNORECASE)
_MILLISECONDS = re.compile(r"-?\d{11,13}")  # Since 1970, as pandas writes dates in JSON.
_SERIAL = re.compile(r"[1-6]\d{4}(\.\d+)?")  # Days, as a spreadsheet shows an unformatted date.
_PIVOT = 40  # Two-digit years below this are in the 2000s.
_COMPACT = re.compile(r"(19|20)\d{6}(T\d{6}Z?)?")
_CLOCK = re.compile(r"[T, ]+(\d{1,2}):(\d\d)(:\d\d(?:\.\d+)?)? ?(?:([ap])\.?m\.?)?", re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    patterns = (_YEAR_FIRST, _YEAR_LAST, _YEAR_AND_MONTH, _TIME_OF_DAY, *_IN_WORDS)
    return any(pattern.fullmatch(text) for pattern in patterns)


@dataclass(frozen=True)
class Dates:
    """A column read as dates."""

    column: Column
    values: Array  # float64; NaN where the cell is missing or is not a date.
    wrong: Array  # Where it is not a date.
    order: str | None  # "dmy" or "mdy", if the column has dates with the year last.
    doubt: int | None  # A cell such as 01/02/2024 that nothing in the file decides.

    def checked(self, mend: str = "") -> Array:
        """The values, or an error that names the first cell that does not have a sure one."""
        for position in np.flatnonzero(self.wrong)[:1]:
            flag = "--date-order" if self.order else "--missing"
            mend = f"Write it as 2024-01-31, or see {flag}{mend}."
            raise self.column.fault(position, f"is not a date. {mend}")
        if self.doubt is not None:
            raise self.column.fault(
                self.doubt,
                "could have the day or the month first. Pass --date-order dmy or --date-order mdy.",
            )
        return self.values


def read_dates(column: Column, usual: str | None = None) -> Dates:
    """`usual` is the order that the column had in training, for when the file cannot say."""
    texts, codes = column.distinct
    source = column.table.source
    year_last = {i: parts for i, text in enumerate(texts) if (parts := _YEAR_LAST.fullmatch(text))}
    order = doubt = None
    if year_last:
        shown, used = _order_shown(list(year_last.values())), source._date_orders.get(column.name)
        order = source.reading.date_order or used or shown or _order_of(column.table) or usual
        if order is None and all(parts[2] == "." for parts in year_last.values()):
            order = "dmy"  # Hardly anybody writes the month first with full stops.
        if order:  # A later block that shows the other order then has cells that are no dates.
            source._date_orders[column.name] = order
        unsure = [i for i, parts in year_last.items() if int(parts[1]) != int(parts[3])]
        if order is None and unsure:
            doubt = int(np.argmax(codes == unsure[0]))

    known = np.array([not column.is_missing(text, measured=True) for text in texts], bool)
    standard = pd.Series([_year_first(text, order, source) for text in texts], dtype=object)
    days = _days(standard, "ISO8601")
    again = np.isnan(days) & standard.notna().to_numpy()
    days[again] = _days(standard[again], "mixed")  # Far slower, so only for what is left.
    days[~known] = np.nan
    return Dates(column, days[codes], (known & np.isnan(days))[codes], order, doubt)


def _order_shown(dates: list[re.Match[str]]) -> str | None:
    lead = sum((int(parts[1]) > 12) - (int(parts[3]) > 12) for parts in dates)
    return None if lead == 0 else "dmy" if lead > 0 else "mdy"


def _order_of(table: Table) -> str | None:
    """The order that the file's other columns show."""
    if "order" not in table.evidence:
        texts = (text for cells in table.cells.values() for text in cells[:200].to_pylist())
        dates = [parts for text in texts if (parts := _YEAR_LAST.fullmatch(text))]
        table.evidence["order"] = _order_shown(dates)
    return next(iter(table.source._date_orders.values()), table.evidence["order"])


def _year_first(text: str, order: str | None, source: Source) -> str | None:
    """A spelling that pandas cannot misread, or None for what is no date at all."""
    if _TIME_OF_DAY.fullmatch(text):
        text = f"1970-01-01 {text}"
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day = parts.group(1, 3, 4)
    elif parts := _YEAR_LAST.fullmatch(text):
        year, month, day = parts.group(4, 1, 3) if order == "mdy" else parts.group(4, 3, 1)
    elif parts := next(filter(None, (words.fullmatch(text) for words in _IN_WORDS)), None):
        year, month, day = (
            parts["year"],
            _MONTHS.index(parts["month"].lower()) + 1,
            parts["day"] or 1,
        )
    elif _SERIAL.fullmatch(text):
        return str(np.datetime64("1899-12-30", "s") + round(float(text) * 86_400))
    elif _MILLISECONDS.fullmatch(text):
        return str(np.datetime64(int(text), "ms"))
    else:
        return text if _YEAR_AND_MONTH.fullmatch(text) or _COMPACT.fullmatch(text) else None
    if len(year) == 2:
        source._notice(f"years of two digits are read as 19{_PIVOT} to 20{_PIVOT - 1}.")
        year = ("20" if int(year) < _PIVOT else "19") + year
    # dateutil would read GMT+2 as POSIX does, two hours behind.
    time = re.sub(r"\s*(?:GMT|UTC)(?=[-+])", " ", parts["time"] or "")
    if clock := _CLOCK.fullmatch(time):
        hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        time = f"T{hour:02}:{clock[2]}{clock[3] or ''}"
    return f"{year}-{int(month):02}-{int(day):02}{time}" if int(month) <= 12 else None


def _days(texts: "pd.Series[str]", layout: str) -> Array:
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
    naive = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.array((naive - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
