"""Finds the columns that say which series a row is of, and at which time."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from mltk.plugins import (
    TIME_OF_DAY,
    Column,
    Data,
    InputError,
    Table,
    listing,
    looks_like_date,
    name_key,
    notice,
    quoted,
    read_numbers,
    text_array,
)
from mltk.plugins.kinds.forecast import ForecastOptions
from mltk.plugins.kinds.forecast.ids import group_numbers, is_unique, separating_column
from mltk.plugins.kinds.forecast.periods import Period
from mltk.plugins.kinds.forecast.times import has_dates

_MILLISECONDS = re.compile(r"1\d{12}")  # Since 1970, as JavaScript and pandas write a date.
_HOUR = re.compile(r"[01]?\d|2[0-3]")
_USUAL_IDS = ("unique_id", "id", "series", "series_id", "item_id")
_USUAL_TIMES = "ds time timestamp datetime date step period t hour day week month quarter year"


def find_keys(
    table: Table, options: ForecastOptions, targets: Sequence[str]
) -> tuple[list[str], str | None]:
    """Return the columns of the ids and of the time: those named, or else likely ones."""
    named = (*targets, *options.ids, options.time, *options.known, *options.drop)
    taken = {table[name].name for name in named if name}
    free = [name for name in table.cells if name not in taken]

    def present(usual: Sequence[str]) -> list[str]:
        return [name for name in find_columns(table, usual) if name in free]

    ids = [table[name].name for name in options.ids]
    if not ids:  # One that has a value for each row only numbers them.
        ids = [name for name in present(_USUAL_IDS) if not is_unique(table, [name])][:1]
    if options.time:
        return ids, table[options.time].name
    dated = [name for name in free if name not in ids and has_dates(table[name])]
    usual = present(_USUAL_TIMES.split())
    if not all(_holds_times_of_day(table[name]) for name in dated):  # Those then go with the dates.
        dated = [name for name in dated if not _holds_times_of_day(table[name])]
        usual = [name for name in usual if not _holds_times_of_day(table[name])]
    dated.sort(key=lambda name: -len(table[name].distinct[0]))
    if time := next((name for name in dated + usual if is_unique(table, [*ids, name])), None):
        return ids, time
    # A time that repeats is refused later, with advice. Only one that is spread over columns, such
    # as year and month, is left to the order of the rows, if the years bear that out.
    if len(usual) == 1 and separating_column(table, [*ids, *usual]):
        dated += usual
    dated += [name for name in present(["year"]) if _goes_back(table, ids, name)]
    return ids, next(iter(dated), None)


def find_columns(table: Table, names: Iterable[str]) -> list[str]:
    """Return the table's own names for those of the columns that it has."""
    return list(filter(None, map(table.find, names)))


def find_clock(table: Table, ids: Sequence[str], time: str, taken: Collection[str]) -> str | None:
    """Return the column with the time of day, if dates that repeat have that apart from them."""
    column = table[time]
    if ":" in column.distinct[0][0] or not has_dates(column) or is_unique(table, [*ids, time]):
        return None
    free = [table[name] for name in table.cells if name not in (*ids, time, *taken)]
    clocks = [own.name for own in free if _holds_times_of_day(own)]
    hours = [own for own in free if name_key(own.name) in ("hour", "hr", "hourofday")]
    clocks += [own.name for own in hours if all(map(_HOUR.fullmatch, own.distinct[0]))]
    return next(iter(clocks), None)


def with_clock(table: Table, time: str, clock: str) -> Table:
    """Move the times of day of the column `clock` into the dates."""
    (dates, of_dates), (clocks, of_clocks) = table[time].distinct, table[clock].distinct
    dates = [period.first_day if (period := Period.parse(text)) else text for text in dates]
    clocks = [f"{text}:00" if _HOUR.fullmatch(text) else text for text in clocks]
    pairs, codes = np.unique(of_dates * len(clocks) + of_clocks, return_inverse=True)
    texts = (f"{dates[n // len(clocks)]} {clocks[n % len(clocks)]}" for n in pairs.tolist())
    cells = {name: own for name, own in table.cells.items() if name != clock}
    return Table(table.source, cells | {time: text_array(texts).take(codes)}, table.rows)


def _holds_times_of_day(column: Column) -> bool:
    texts = list(filter(None, column.distinct[0]))
    return bool(texts) and all(map(TIME_OF_DAY.fullmatch, texts))


def other_time(table: Table, names: Sequence[str], time: str, dated: bool) -> str | None:
    """Return the one of some columns that holds the times, in a table that lacks the column `time`.

    Passing over it would take the rows in order, though the latest may be first.
    """
    found = [
        name
        for name in names
        if len(table[name].distinct[0]) > 1
        and (_holds_dates(table[name]) if dated else _is_named_as_time(name))
    ]
    if len(found) > 1:
        raise InputError(
            f"{table.source} has no {quoted(time)}, and any of {listing(found)} could be the time. "
            f"Name one {quoted(time)}."
        )
    if found:
        notice(f"{table.source} has no {quoted(time)}, so {quoted(found[0])} is taken as the time.")
    return next(iter(found), None)


def may_be_time(key: str, value: object) -> bool:
    """Tell from a JSON field's name, or from its first value, whether it may hold times."""
    first = value[0] if type(value) is list and value else value
    if type(first) is str:
        return _is_named_as_time(key) or looks_like_date(first) or bool(Period.parse(first))
    numeric = type(first) in (int, float)
    return numeric and (_is_named_as_time(key) or bool(_MILLISECONDS.fullmatch(str(first))))


def _holds_dates(column: Column) -> bool:
    return has_dates(column) or all(map(_MILLISECONDS.fullmatch, column.distinct[0]))


def _is_named_as_time(name: str) -> bool:
    key = name_key(name[:1000])
    return not {key, key.removesuffix("s")}.isdisjoint(_USUAL_TIMES.split())


def with_time_index(data: Data, time: str | None) -> Data:
    """Return a Series as a table, and give an index of times a name so that it is a column."""
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame) and isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex):
        return data.rename_axis(index=str(data.index.name or time or "time"))
    return data


def _goes_back(table: Table, ids: Sequence[str], name: str) -> bool:
    """Tell whether a column of numbers falls from one row to the next of a series."""
    values = pd.Series(read_numbers(table[name]).values)
    return bool((values.groupby(group_numbers(table, ids)).diff() < 0).any())
