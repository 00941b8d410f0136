"""The columns that say which series a row is of, and at which time."""

import re
import string
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.plugins import (
    TIME_OF_DAY,
    Array,
    Column,
    Data,
    InputError,
    Table,
    fold_text,
    listing,
    looks_like_date,
    name_key,
    notice,
    quoted,
    read_numbers,
    text_array,
    without_zeros,
)
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.options import ForecastOptions
from mltk.plugins.kinds.forecast.periods import Period
from mltk.plugins.kinds.forecast.times import has_dates, read_times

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
        return [name for name in map(table.find, usual) if name and name in free]

    ids = [table[name].name for name in options.ids]
    if not ids:  # One that has a value for each row only numbers them.
        ids = [name for name in present(_USUAL_IDS) if not _is_unique(table, [name])][:1]
    if options.time:
        return ids, table[options.time].name
    dated = [name for name in free if name not in ids and has_dates(table[name])]
    usual = present(_USUAL_TIMES.split())
    if not all(_holds_times_of_day(table[name]) for name in dated):  # Those then go with the dates.
        dated, usual = (
            [name for name in names if not _holds_times_of_day(table[name])]
            for names in (dated, usual)
        )
    dated.sort(key=lambda name: -len(table[name].distinct[0]))
    if time := next((name for name in dated + usual if _is_unique(table, [*ids, name])), None):
        return ids, time
    # A time that repeats is refused later, with advice. Only one that is spread over columns, such
    # as year and month, is left to the order of the rows, if the years bear that out.
    if len(usual) == 1 and separating_column(table, [*ids, *usual]):
        dated += usual
    dated += [name for name in present(["year"]) if _goes_back(table, ids, name)]
    return ids, next(iter(dated), None)


def find_clock(table: Table, ids: Sequence[str], time: str, taken: Collection[str]) -> str | None:
    """Return the column with the time of day, if dates that repeat have that apart from them."""
    column = table[time]
    if ":" in column.distinct[0][0] or not has_dates(column) or _is_unique(table, [*ids, time]):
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


def with_merged_ids(table: Table, ids: Sequence[str], time: str | None) -> Table:
    """Write each id in its commonest spelling, as categories are, unless case tells codes apart.

    It does where two spellings have rows at the same `time`, which a log has none of to go by.
    """
    for name in ids:
        texts, codes = table[name].distinct
        sizes, keys = np.bincount(codes), [without_zeros(fold_text(text)) for text in texts]
        ranked = sorted(range(len(texts)), key=lambda code: (-sizes[code], texts[code]))
        commonest = {keys[code]: code for code in reversed(ranked)}
        meant = np.array([commonest[key] for key in keys])
        if not len(rarer := np.flatnonzero(meant != np.arange(len(texts)))):
            continue
        if time:
            merged = _with_column(table, name, text_array(texts).take(meant[codes]))
            apart, together = (_group_numbers(each, [*ids, time]) for each in (table, merged))
            shared = np.bincount(together[np.unique(apart, return_index=True)[1]])[together] > 1
            clashes = np.bincount(codes, shared)[rarer]
            distinct = (clashes > 1) & (2 * clashes > sizes[rarer])
        else:  # Short codes, such as a and A, of like sizes.
            short = np.array([len(keys[code]) <= 2 and keys[code].isalpha() for code in rarer])
            distinct = short & (2 * sizes[rarer] > sizes[meant[rarer]])
        distinct |= any(_is_mixed_case(texts[n]) and _is_mixed_case(texts[meant[n]]) for n in rarer)
        meant[rarer[distinct]] = rarer[distinct]
        for some, reading in (
            (rarer[~distinct], "as the commoner spelling"),
            (rarer[distinct], "as a series of its own, though only its case sets it apart"),
        ):
            if len(some):
                spellings = listing((texts[code] for code in some), 3)
                table.source.notice(f"in {quoted(name)}, read {spellings} {reading}.")
        table = _with_column(table, name, text_array(texts).take(meant[codes]))
    return table


def _is_mixed_case(text: str) -> bool:
    """Tell a code such as aB3x from anything that a person would type."""
    return text not in (text.lower(), text.upper(), text.capitalize(), string.capwords(text))


def _with_column(table: Table, name: str, cells: pa.Array) -> Table:
    return Table(table.source, table.cells | {name: cells}, table.rows)


def with_new_series_dated(
    table: Table, ids: Sequence[str], time: str, has_target: Array, frequency: Frequency | None
) -> Table:
    """Give the time of the latest value to a row with no time, if its series has no value."""
    column, owners = table[time], series_numbers(table, ids)
    undated = ~column.present(measured=True) & (np.bincount(owners, has_target) == 0)[owners]
    if not (undated.any() and has_target.any()):
        return table
    rows = np.flatnonzero(has_target)
    times = (frequency.read if frequency else read_times)(table.take(rows)[time], owners[rows])
    sources = np.where(undated, rows[times.instants.argmax()], np.arange(len(table)))
    return _with_column(table, time, column.cells.take(sources))


def with_time_index(data: Data, time: str | None) -> Data:
    """Return a Series as a table, and give an index of times a name so that it is a column."""
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame) and isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex):
        return data.rename_axis(index=str(data.index.name or time or "time"))
    return data


def series_numbers(table: Table, ids: Sequence[str]) -> Array:
    """Number the series in the order of their ids, so that the rows' order has no effect."""
    for column in (table[name] for name in ids):
        texts, codes = column.distinct
        if "" in texts:
            position = int(np.argmax(codes == texts.index("")))
            raise column.fault(position, "is empty, and --id needs a value in every row.")
    return _group_numbers(table, ids)


def series_name(table: Table, ids: Sequence[str], row: int) -> str:
    names = [quoted(table[name].cells[int(row)].as_py()) for name in ids]
    return f"the series {', '.join(names)}" if names else "the one series"


def separating_column(table: Table, keys: Sequence[str]) -> str | None:
    """Return a column of few values that tells apart the rows with the same `keys`, if many are."""
    if _group_numbers(table, keys).max() + 1 >= 0.8 * len(table):
        return None
    few = (name for name in table.cells if len(table[name].distinct[0]) <= len(table) / 3)
    return next((name for name in few if _is_unique(table, [*keys, name])), None)


def _goes_back(table: Table, ids: Sequence[str], name: str) -> bool:
    """Tell whether a column of numbers falls from one row to the next of a series."""
    values = pd.Series(read_numbers(table[name]).values)
    return bool((values.groupby(_group_numbers(table, ids)).diff() < 0).any())


def _is_unique(table: Table, names: Sequence[str]) -> bool:
    return bool(_group_numbers(table, names).max() + 1 == len(table))


def _group_numbers(table: Table, names: Sequence[str]) -> Array:
    numbers = np.zeros(len(table), np.int64)
    for texts, codes in (table[name].distinct for name in names):
        ranks = np.argsort(np.argsort(np.array(texts, object)))
        numbers = np.unique(numbers * len(texts) + ranks[codes], return_inverse=True)[1]
    return numbers
