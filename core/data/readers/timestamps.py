"""A column that puts rows in order: dates, times of day or numbers."""

import numpy as np

from mltk.core.data.readers.dates import PERIOD, TIME_OF_DAY, looks_like_date, read_dates
from mltk.core.data.readers.numbers import read_numbers
from mltk.core.data.readers.table import Column
from mltk.core.data.readers.units import seconds
from mltk.core.errors import quoted
from mltk.core.onnx.ports import Array


def holds_dates(column: Column) -> bool:
    return any(looks_like_date(text) or PERIOD.fullmatch(text) for text in column.distinct[0][:100])


def read_timestamps(
    column: Column, flag: str, sequences: Array | None = None, *, missing_first: bool = False
) -> Array:
    """Return a number for each row, which rises with time within each of the `sequences`.

    With `missing_first`, a row with no time is given the earliest.
    """
    texts, _ = column.distinct
    clock, dated = all(map(TIME_OF_DAY.fullmatch, texts)), holds_dates(column)
    elapsed = dated and not clock and all(seconds(text) is not None for text in texts)  # 25:10
    values = (read_dates(column) if dated and not elapsed else read_numbers(column)).checked()
    if missing_first:
        values = np.nan_to_num(values, nan=np.fmin.reduce(values, initial=np.finfo(float).max))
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
        column.table.source._notice(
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
