"""The times of rows and of events, and when an event that has only a date is surely over."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from mltk.plugins import (
    SEVERAL,
    Array,
    Column,
    find_zone,
    holds_dates,
    in_zone,
    is_number,
    read_clock,
    read_dates,
    time_zone,
)

DAY = 86_400  # Seconds.
REST_OF_DAY = 1 - 1e-7  # So that what has a date counts from the next midnight on.
_WEEK = re.compile(r"\d{4}[- ]?[Ww]\d\d?")
_WEEK_RANGE = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d")
_MONTH = re.compile(r"(19|20)\d\d-?\d\d|[^\W\d]{3,9}\.?[- ]\d{4}")
_QUARTER = re.compile(r"\d{4}[- ]?Q[1-4]")


@dataclass(frozen=True)
class TimeColumn:
    """How a column of times was written in training."""

    name: str
    dated: bool = True  # Whether times are days since 1970, or else numbers of some unit.
    order: str | None = None
    zone: str = ""

    @staticmethod
    def learn(column: Column) -> TimeColumn:
        if not _has_plain_dates(column):
            return TimeColumn(column.name, read_clock(_complete(column), fill=False).dated)
        some = column.take(np.unique(column.distinct[1], return_index=True)[1][:20_000])
        dates = read_dates(column if read_dates(some).doubt is not None else some)
        return TimeColumn(column.name, True, dates.order, find_zone(dates))

    def read(self, column: Column, hours_matter: bool) -> Array:
        if _has_plain_dates(_complete(column)):
            if not self.dated:
                raise column.fault(0, "is a date, and training's times were numbers.")
            return in_zone(read_dates(column, self.order), self.zone, hours_matter=hours_matter)
        if self.dated and not (_WEEK.fullmatch(first := column.distinct[0][0]) or is_number(first)):
            read_dates(column).checked()  # To say that it is no date, and not that it is no number.
        clock = read_clock(column, fill=False)
        if self.dated and not clock.dated:
            raise column.fault(0, "is not a date. Write it as 2024-01-31.")
        return clock.times

    def read_ends(self, column: Column, hours_matter: bool) -> Array:
        """Read events' times. A month, a quarter or a week stands for its last day."""
        times, (texts, codes) = self.read(column, hours_matter), column.distinct
        starts, later = np.zeros(len(texts)), np.zeros(len(texts))
        starts[codes] = times
        for code in np.flatnonzero(self.at_midnight(starts) & self.dated):
            later[code] = _more_days(texts[code], starts[code])
        return np.asarray(times + later[codes])

    @property
    def midnights(self) -> tuple[int, ...]:
        """The seconds of a day, as times are read, at which its own clock shows midnight."""
        if self.zone in ("", SEVERAL):
            return (0,)
        offsets = (time_zone(self.zone).utcoffset(datetime(2024, month, 1)) for month in (1, 7))
        return tuple(sorted({int(-(own or timedelta()).total_seconds()) % DAY for own in offsets}))

    def at_midnight(self, times: Array) -> Array:
        return np.isin(np.round(times * DAY) % DAY, self.midnights)

    def has_real_midnights(self, times: Array) -> bool:
        """Tell whether midnight is one of the day's regular times, as in hourly readings."""
        at_midnight = self.at_midnight(times)
        others = np.unique(np.round(times[~at_midnight] * DAY) % DAY, return_counts=True)[1]
        return bool(len(times) / 200 < at_midnight.sum() <= 1.5 * others.max(initial=0))

    @property
    def description(self) -> str:
        utc = " in UTC" if self.zone else ""
        return f"days since 1970-01-01{utc}" if self.dated else "a time, in training's units"


def _has_plain_dates(column: Column) -> bool:
    return holds_dates(column) and not _WEEK.fullmatch(column.distinct[0][0])


def _complete(column: Column) -> Column:
    if len(missing := np.flatnonzero(~column.present(measured=True))):
        raise column.fault(
            missing[0], "is no time. Without one, it cannot be told what came before what."
        )
    return column


def _more_days(text: str, start: float) -> int:
    """Return how many days a period has after its first."""
    if _WEEK.fullmatch(text) or _WEEK_RANGE.fullmatch(text):
        return 6
    if not (months := 3 if _QUARTER.fullmatch(text) else int(bool(_MONTH.fullmatch(text)))):
        return 0
    first = np.datetime64(round(start), "D")
    return int(((first.astype("M8[M]") + months).astype("M8[D]") - first).astype(int)) - 1
