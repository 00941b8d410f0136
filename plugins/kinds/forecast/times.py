"""Reads a column of times, and writes later times in the same way."""

import re
from dataclasses import dataclass

import numpy as np

from mltk.plugins import (
    PERIOD_PATTERN,
    TIME_OF_DAY,
    Array,
    Column,
    looks_like_date,
    offset_name,
    read_dates,
    read_timestamps,
    utc_offset,
)
from mltk.plugins.kinds.forecast.periods import (
    TWO_NUMBERS,
    Period,
    Spelling,
    are_days_with_no_year,
    find_spelling,
)

HOUR, DAY, WEEK = 3600, 86_400, 604_800  # Seconds.
_NUMBER = re.compile(r"\d+(\.\d+)?")


@dataclass(frozen=True)
class Times:
    """A time for each row of a table."""

    values: Array  # Numbers, or seconds since 1970 on the local clock.
    offsets: Array  # The seconds by which that clock is ahead of UTC, where a cell says so.
    dated: bool
    order: str | None = None  # Of day and month, as in `read_dates`.
    spelling: Spelling | None = None

    @property
    def instants(self) -> Array:
        return np.asarray(self.values - self.offsets)


def has_dates(column: Column) -> bool:
    """Tell whether a column holds dates or periods. Numbers must all be like 202401 to count."""
    texts = column.distinct[0]
    if find_spelling(texts):
        return True
    if _NUMBER.fullmatch(texts[0]):
        return all(map(Period.parse, texts))
    worded = [text for text in texts[:100] if not _NUMBER.fullmatch(text)]
    dated = any(
        looks_like_date(t) or PERIOD_PATTERN.fullmatch(t) or Period.parse(t) for t in worded
    )
    return dated and not are_days_with_no_year(texts)


def read_times(column: Column, owners: Array) -> Times:
    """Parse the times of the series that `owners` tells apart, with nothing known of them."""
    return read_as(column, owners, has_dates(column), None, None)


def read_as(
    column: Column, owners: Array, dated: bool, spelling: Spelling | None, order: str | None
) -> Times:
    """Parse times that are known to be dates or numbers. `order` is as in `read_dates`."""
    texts, codes = column.distinct
    spelling = spelling or find_spelling(texts)
    if not spelling and TWO_NUMBERS.fullmatch(texts[0]):
        raise column.fault(
            0,
            "could be a year and a month, or a day with no year, in either order. Write the year "
            "in full, as in 2024-01 or 2024-01-31.",
        )
    if not dated or all(map(TIME_OF_DAY.fullmatch, texts)):
        values = read_timestamps(column, "--time", owners)
        return Times((values * DAY).round(3) if dated else values, np.zeros(len(values)), dated)
    spelt = [p.first_day if (p := Period.parse(t, spelling)) else t for t in texts]
    dates = read_dates(column.respelt(spelt), order)
    if len(missing := np.flatnonzero(np.isnan(dates.checked()))):
        raise column.fault(missing[0], "is missing. Every row needs a date.")
    offsets = 60.0 * np.array([utc_offset(text) or 0 for text in texts])[codes]
    return Times((dates.values * DAY).round(3) + offsets, offsets, True, dates.order, spelling)


def write_dates(seconds: Array, like: str) -> list[str]:
    """Return local times in ISO 8601, with the separator and the time zone that `like` has."""
    moments = (seconds * 1000).round().astype("datetime64[ms]")
    if (seconds % DAY == 0).all() and ":" not in like:
        return list(map(str, moments.astype("datetime64[D]")))
    texts = map(str, moments if (seconds % 1).any() else moments.astype("datetime64[s]"))
    if TIME_OF_DAY.fullmatch(like):
        return [text[11:] for text in texts]
    zone = "" if (minutes := utc_offset(like)) is None else offset_name(minutes)
    separator = "T" if re.search(r"\dT\d", like) else " "
    return [text.replace("T", separator) + ("Z" if like.endswith("Z") else zone) for text in texts]
