"""The table of events, in order of id and time, and each row's own earlier part of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Column,
    Feeds,
    InputError,
    Source,
    Table,
    counted,
    fold_text,
    holds_dates,
    read_clock,
    read_dates,
    read_table,
    without_zeros,
)
from mltk.plugins.kinds.table.zones import find_zone, in_zone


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
        clock = read_clock(column, fill=False)
        if self.dated and not clock.dated:
            raise column.fault(0, "is not a date. Write it as 2024-01-31.")
        return clock.times

    @property
    def description(self) -> str:
        utc = " in UTC" if self.zone else ""
        return f"days since 1970-01-01{utc}" if self.dated else "a time, in training's units"


def _has_plain_dates(column: Column) -> bool:
    return holds_dates(column) and not re.fullmatch(r"\d{4}[- ]?[Ww]\d\d?", column.distinct[0][0])


def _complete(column: Column) -> Column:
    if len(missing := np.flatnonzero(~column.present(measured=True))):
        raise column.fault(
            missing[0], "is no time. Without one, it cannot be told what came before what."
        )
    return column


def read_events(source: Source, expected: list[str]) -> Table:
    """Return the table of `--events`, which is read once for a file of rows."""
    if (data := source.reading.events) is None:
        raise InputError("The model also takes each row's events.", "Give their table to --events.")
    if "events" not in source.linked:
        reading = replace(source.reading, no_header=False, sheet=None, separator=None, events=None)
        source.linked["events"] = read_table(data, reading, expected, "the table of events")
    table: Table = source.linked["events"]
    return table


def id_keys(column: Column, exact: bool) -> tuple[Array, Array]:
    """Return the distinct ids as they are compared, and each cell's place among them.

    A spreadsheet may make 7 or 7.0 of 007, and another system may change the case.
    """
    texts, codes = column.distinct
    keys = ["" if column.is_missing(text) else text for text in texts]
    if not exact:
        keys = [re.sub(r"^0+(?=\d+$)", "", without_zeros(fold_text(key))) for key in keys]
    places, distinct = pd.factorize(np.array(keys, object))
    return distinct, places[codes]


class Index:
    """Finds the events of an id before a time. `order` puts the table in order of id and time."""

    def __init__(self, ids: Column, times: Array, exact: bool) -> None:
        keys, owners = id_keys(ids, exact)
        self._keys, self._exact = pd.Index(keys, dtype=object), exact
        self._times, ranks = np.unique(times, return_inverse=True)
        places = owners * (len(self._times) + 1) + ranks
        self.order = np.argsort(places, kind="stable")
        self._places, self._sizes = places[self.order], np.bincount(owners, minlength=len(keys))
        self._asked = np.zeros(len(keys), bool)

    def find(self, ids: Column, before: Array) -> tuple[Array, Array]:
        """Return where each row's events begin in that order, and where they end."""
        keys, places = id_keys(ids, self._exact)
        owners = np.where(keys == "", -1, self._keys.get_indexer(pd.Index(keys, dtype=object)))[
            places
        ]
        self._asked[owners[owners >= 0]] = True
        first = owners * (len(self._times) + 1)
        ends = first + np.searchsorted(self._times, before)
        return np.searchsorted(self._places, first), np.searchsorted(self._places, ends)

    def unmatched(self) -> str:
        """Return a sentence on the events whose id no row has had, if there are any."""
        if not (count := int(self._sizes[~self._asked].sum())):
            return ""
        verb = "has" if count == 1 else "have"
        return f"{count:,} of the {counted(len(self.order), 'event')} {verb} an id that no row has."


class Log(NamedTuple):
    index: Index
    columns: Feeds  # The file's inputs for each event, in the order of the index.


@dataclass(slots=True, eq=False)
class History:
    """One row's time, and its events."""

    time: float
    columns: Feeds
    start: int
    stop: int
    key: str = ""  # Its id.

    @property
    def size(self) -> int:
        return self.stop - self.start

    def of(self, name: str) -> Array:
        return self.columns[name][self.start : self.stop]
