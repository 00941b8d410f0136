"""Periods as tables write them, such as Mar 2020, 2020Q1, 2020-W08 and 2019/20."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal

import numpy as np

from mltk.plugins import Array, full_year

_MONTHS = "January February March April May June July August September October November December"
_NAMES = _MONTHS.split()
_ABBREVIATIONS = [name[:3] for name in _NAMES]
_YEAR, _RECENT_YEAR = r"(?P<year>[12]\d{3})", r"(?P<year>(?:19|20)\d\d)"
_ANY_YEAR = r"(?P<year>(?:[12]\d)?\d\d)"
_MONTH, _QUARTER = r"(?P<month>0?[1-9]|1[0-2])", r"(?P<quarter>[1-4])"
_NAME = rf"(?P<name>(?:{'|'.join(_ABBREVIATIONS)})[a-z]{{0,6}})"
_CLOCK = r"(?:(?P<hour>[01]\d|2[0-3])(?P<minute>[0-5]\d)?(?P<second>[0-5]\d)?)?"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/ ]?Q{_QUARTER}",
        rf"Q{_QUARTER}[-/ ]?{_YEAR}",
        rf"FY ?{_ANY_YEAR}[-/ ]?Q{_QUARTER}",
        rf"Q{_QUARTER}[-/ ]?FY ?{_ANY_YEAR}",
        rf"{_RECENT_YEAR}{_QUARTER}",
        rf"{_YEAR}[- ]?W(?P<week>0?[1-9]|[1-4]\d|5[0-3])",
        rf"{_YEAR}(?:[-/]|[- ]?M){_MONTH}",
        rf"{_MONTH}[-/]{_YEAR}",
        rf"{_RECENT_YEAR}\.(?P<month>0[1-9]|1[0-2])",
        rf"(?P<month>0[1-9]|1[0-2])\.{_RECENT_YEAR}",
        rf"{_YEAR}[-/ ]{_NAME}",
        rf"{_NAME}[-/ ]{_YEAR}",
        rf"{_NAME}[- ](?P<year>\d\d)",  # As Excel shows a month.
        rf"{_RECENT_YEAR}(?P<month>0[1-9]|1[0-2])(?:(?P<day>0[1-9]|[12]\d|3[01]){_CLOCK})?",
    )
]
# What one cell cannot show, and a column can: 202003 may be a week, and 2011/12 a year.
Spelling = Literal["week", "fiscal", "year-month", "month-year"]
_SPELLINGS: dict[Spelling | None, re.Pattern[str]] = {
    "week": re.compile(rf"{_RECENT_YEAR}(?P<week>0[1-9]|[1-4]\d|5[0-3])"),
    "fiscal": re.compile(
        rf"(?=FY|\d+[-/–])(?:FY ?)?{_ANY_YEAR}(?:[-/–](?P<next>(?:[12]\d)?\d\d))?",
        re.IGNORECASE,
    ),
    "year-month": re.compile(rf"(?P<year>\d\d?)[-/]{_MONTH}"),
    "month-year": re.compile(rf"{_MONTH}[-/](?P<year>\d\d?)"),
}
TWO_NUMBERS = re.compile(r"\d\d?[-/]\d\d?")
_MONTH_AND_DAY = re.compile(rf"{_NAME}[- ](?:0[1-9]|[12]\d|3[01])", re.IGNORECASE)
_LONGEST = len("September 2020")


@dataclass(frozen=True)
class Period:
    """A text that names a period. Others can be written in its style."""

    match: re.Match[str]

    @staticmethod
    def parse(text: str, spelling: Spelling | None = None) -> "Period | None":
        """Return the period, if the text is one. The `spelling` is tried first."""
        if len(text) > _LONGEST:
            return None
        patterns = [_SPELLINGS[spelling], *_PATTERNS] if spelling else _PATTERNS
        match = next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)
        return Period(match) if match else None

    @property
    def first_day(self) -> str:
        """The day on which it starts, and any time, in a spelling that `read_dates` takes."""
        parts = self.match.groupdict()
        if "name" in parts:
            return f"1 {parts['name'][:3]} {parts['year']}"
        if "week" in parts:
            first = date.fromisocalendar(int(parts["year"]), 1, 1)
            return str(first + timedelta(weeks=int(parts["week"]) - 1))
        month = int(parts.get("month") or 3 * int(parts.get("quarter") or 1) - 2)
        day = f"{full_year(parts['year'])}-{month:02}-{parts.get('day') or '01'}"
        if parts.get("hour"):
            return f"{day} {parts['hour']}:{parts['minute'] or '00'}:{parts['second'] or '00'}"
        return day

    def write(self, seconds: Array) -> list[str]:
        """Return the periods in which some times lie, written as this one is."""
        return list(map(self._write, seconds.astype("datetime64[s]").tolist()))

    def _write(self, day: datetime) -> str:
        given = {name: text for name, text in self.match.groupdict().items() if text}
        names = _NAMES if len(given.get("name", "")) > 3 else _ABBREVIATIONS
        iso = day.isocalendar()

        def shortened(year: int, name: str) -> int:
            return year if len(given.get(name, "")) == 4 else year % 100

        parts = {
            "year": shortened(iso.year if "week" in given else day.year, "year"),
            "next": shortened(day.year + 1, "next"),
            "quarter": (day.month + 2) // 3,
            "week": iso.week,
            "month": day.month,
            "name": names[day.month - 1],
            **{name: getattr(day, name) for name in ("day", "hour", "minute", "second")},
        }
        text = self.match.string
        for name in sorted(given, key=self.match.start, reverse=True):
            part = str(parts[name]).zfill(len(given[name]) if given[name].isdigit() else 0)
            part = part.upper() if given[name].isupper() else part
            text = text[: self.match.start(name)] + part + text[self.match.end(name) :]
        return text


def period_like(texts: Sequence[str], spelling: Spelling | None) -> Period | None:
    """Return the period that best shows how a column is written, if the column holds periods.

    12/2020 does not show whether 3/2020 has a leading zero, nor May whether names are in full.
    """
    if not all(Period.parse(text, spelling) for text in texts):
        return None
    return Period.parse(min(texts, key=lambda text: ("may" in text.lower(), len(text))), spelling)


def find_spelling(texts: Sequence[str]) -> Spelling | None:
    """Return the spelling that a column's distinct texts show, in the order in which they come."""
    for spelling, pattern in _SPELLINGS.items():
        if not all(map(pattern.fullmatch, texts)):
            continue
        periods = [Period(match) for match in map(pattern.fullmatch, texts) if match]
        if spelling == "week":
            shown = any(text[4:] > "12" for text in texts)
        elif spelling == "fiscal":
            years = [period.match.group("year", "next") for period in periods]
            follow = all(not then or (int(then) - int(year)) % 100 == 1 for year, then in years)
            shown = follow and (len(texts) > 1 or not Period.parse(texts[0]))
        else:
            shown = _are_consecutive_months(periods)
        if shown:
            return spelling
    return None


def _are_consecutive_months(periods: Sequence[Period]) -> bool:
    """Tell whether texts such as 1-01 are months, and not days with no year."""
    months = np.array([period.first_day for period in periods], "datetime64[M]").astype(int)
    latest = max(int(period.match["year"]) for period in periods)
    if latest != 12 and not 28 <= latest <= 31:  # Or only the rows' order tells which is the month.
        months = np.sort(months)
    return len(months) >= 6 and bool((np.abs(np.diff(months)) == 1).mean() > 0.8)


def are_days_with_no_year(texts: Sequence[str]) -> bool:
    """Tell whether texts such as Jan-20 count days: Jan-21 comes next, and not Feb-20."""
    if not all(map(_MONTH_AND_DAY.fullmatch, texts)):
        return False
    return sum(a[:3] == b[:3] for a, b in itertools.pairwise(texts)) > len(texts) / 2
