"""A column that puts rows in order: dates, times of day or numbers."""

import contextlib
import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltk.core.errors import quoted
from mltk.core.io.dates import PERIOD_PATTERN, TIME_OF_DAY, looks_like_date, read_dates
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Column
from mltk.core.io.units import parse_duration
from mltk.core.onnx.ports import Array

_WEEK = re.compile(r"(\d{4})[- ]?[Ww](\d\d?)")


def holds_dates(column: Column) -> bool:
    return any(
        looks_like_date(text) or PERIOD_PATTERN.fullmatch(text) for text in column.distinct[0][:100]
    )


class Clock(NamedTuple):
    name: str
    times: Array
    dated: bool  # Whether the times are days since 1970.


def read_clock(column: Column, *, fill: bool) -> Clock:
    """Read when each row happened. Weeks, Unix times and numbers such as 20240131 become days."""
    texts = column.distinct[0]
    if any(map(_WEEK.fullmatch, texts[:100])):
        column = column.respelt(list(map(_monday, texts)))
    times = read_timestamps(column, "--order", fill=fill)
    if holds_dates(column):
        return Clock(column.name, times, True)
    for layout, scale in (("%Y%m%d", 1e4), ("%Y%m", 1e2)):
        if 1900 * scale < times.min() and times.max() < 2100 * scale:
            digits = pd.Series(times).astype(int).astype(str)
            dates = pd.to_datetime(digits, format=layout, errors="coerce")
            if dates.notna().all():
                return Clock(column.name, dates.to_numpy("datetime64[D]").astype(float), True)
    for a_day in (86_400, 86_400_000):
        if 3650 * a_day < times.min() and times.max() < 47_000 * a_day:  # From 1980 to 2098.
            return Clock(column.name, times / a_day, True)
    return Clock(column.name, times, False)


def _monday(text: str) -> str:
    """Return the first day of a week such as 2024-W05, and any other text as it is."""
    with contextlib.suppress(ValueError):
        if week := _WEEK.fullmatch(text):
            return date.fromisocalendar(int(week[1]), int(week[2]), 1).isoformat()
    return text


def read_timestamps(
    column: Column, flag: str, sequences: Array | None = None, *, fill: bool = False
) -> Array:
    """Return a number for each row, which rises with time within each of the `sequences`.

    With `fill`, a row with no time takes that of the row above if the rows are in order of time,
    and otherwise the earliest.
    """
    texts, _ = column.distinct
    clock, dated = all(map(TIME_OF_DAY.fullmatch, texts)), holds_dates(column)
    # A time such as 25:10 is one that has elapsed.
    elapsed = dated and not clock and all(parse_duration(text) is not None for text in texts)
    values = (read_dates(column) if dated and not elapsed else read_numbers(column)).checked()
    if fill and len(present := values[~np.isnan(values)]):
        steps = np.sign(np.diff(present))
        if abs(steps.sum()) >= 0.5 * np.abs(steps).sum():
            values = pd.Series(values).ffill().bfill().to_numpy()
        values = np.nan_to_num(values, nan=present.min())
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise column.fault(
            missing[0], f"is missing, and {flag} needs a date or a number in every row."
        )
    if not clock:
        return values
    sequences = np.zeros(len(values), int) if sequences is None else sequences
    order, days = np.argsort(sequences, kind="stable"), np.zeros(len(values))
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(sequences[order]))):
        days[rows] = _midnights(values[rows])
    if len(later := np.flatnonzero(days)):
        column.table.source.notice(
            f"{quoted(column.name)} passes midnight, so {column.cite(later[0])} is taken to be on "
            "a later day. If it is not, add the dates."
        )
    return np.asarray(values + days)


def _midnights(times: Array) -> Array:
    """Count the midnights before each of one sequence's times of day, which are from 0 to 1."""
    steps = np.diff(times, prepend=times[0])
    if (steps >= 0).all():
        return np.zeros(len(times))
    for sign in (1, -1):  # The rows are in order, or the latest is first.
        if (sign * steps % 1 < 0.5).all():
            days = sign * np.cumsum(sign * steps < 0)
            return np.asarray(days - days.min())
    # The rows are shuffled. A pause of over half a day lies outside the sequence, not within it.
    rising = np.sort(times)
    pauses = np.diff(rising)
    return np.asarray((times <= rising[pauses.argmax()]) & (pauses.max() > 0.5), int)
