"""The table of events, in order of id and time, and each row's own earlier part of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltk.plugins import (
    SEVERAL,
    Array,
    Column,
    Feeds,
    InputError,
    MltkError,
    NoRowsError,
    Source,
    Table,
    counted,
    fold_text,
    path_of,
    quoted,
    read_table,
    text_array,
    without_zeros,
)
from mltk.plugins.kinds.events.finding import Link
from mltk.plugins.kinds.events.times import REST_OF_DAY, TimeColumn

_NO_TIME = TimeColumn("")


def read_events(source: Source, expected: list[str]) -> Table:
    """Return the table of `--events`, which is read once for a file of rows."""
    if (data := source.reading.events) is None:
        raise InputError("The model also takes each row's events.", "Give their table to --events.")
    if "events" not in source.cache:
        name = source.reading.event_table
        reading = replace(
            source.reading, no_header=False, sheet=name, table=name, separator=None, events=None
        )
        events = read_table(data, reading, expected, "the table of events")
        unnamed = source.table and name is None and events.source.table == source.table
        if unnamed and (path := path_of(data)) and path.samefile(source.path):
            raise MltkError(f"Name with --event-table the table of {path} that holds the events.")
        source.cache["events"] = events
    table: Table = source.cache["events"]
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

    def __init__(self, ids: Column, times: Array, known: Array, exact: bool) -> None:
        """An event counts for the rows that are after the time at which it is `known`."""
        keys, owners = id_keys(ids, exact)
        self._keys, self._exact = pd.Index(keys, dtype=object), exact
        self._distinct, ranks = np.unique(known, return_inverse=True)
        places = owners * (len(self._distinct) + 1) + ranks
        self.order = np.argsort(places, kind="stable")
        self._places, self._sizes = places[self.order], np.bincount(owners, minlength=len(keys))
        self.times = times[self.order]
        self._asked = np.zeros(len(keys), bool)

    def find(self, ids: Column, before: Array) -> tuple[Array, Array]:
        """Return where each row's events begin in that order, and where they end."""
        keys, places = id_keys(ids, self._exact)
        found = self._keys.get_indexer(pd.Index(keys, dtype=object))
        owners = np.where(keys == "", -1, found)[places]
        self._asked[owners[owners >= 0]] = True
        first = owners * (len(self._distinct) + 1)
        ends = first + np.searchsorted(self._distinct, before)
        return np.searchsorted(self._places, first), np.searchsorted(self._places, ends)

    def unmatched(self) -> str:
        """Return a sentence on the events whose id no row has had, if there are any."""
        if not (count := int(self._sizes[~self._asked].sum())):
            return ""
        if not self._asked.any():
            return "no event has any row's id, so every row has none. Are the ids written alike?"
        verb = "has" if count == 1 else "have"
        return f"{count:,} of the {counted(len(self.order), 'event')} {verb} an id that no row has."


@dataclass(frozen=True)
class Join:
    """How the two tables are joined."""

    id: str = ""
    event_id: str = ""
    time: TimeColumn = _NO_TIME
    event_time: TimeColumn = _NO_TIME
    exact_ids: bool = False  # Whether the case of an id counts, and its zeros.
    # Whether a time of midnight stands for a date. Such an event may be late in its day.
    by_day: bool = False
    hours_matter: bool = False  # Whether any event has a time of day.

    @staticmethod
    def learn(table: Table, rows: Array, events: Table, link: Link) -> Join:
        time, event_time = map(TimeColumn.learn, (table[link.time], events[link.event_time]))
        if time.dated != event_time.dated:
            both = f"{quoted(time.name)} and the events' {quoted(event_time.name)}"
            raise MltkError(f"Of {both}, only one holds dates. Write them alike.")
        # Times that name no zone are on the others' clock.
        if bool(time.zone) != bool(event_time.zone):
            zone = (time.zone or event_time.zone).replace(SEVERAL, "")
            time, event_time = replace(time, zone=zone), replace(event_time, zone=zone)
        join = Join(
            link.id, link.event_id, time, event_time, _need_exact(table[link.id]), time.dated
        )
        # Later events must have no say, even in this.
        seen = join.index(table.source).times[join.histories(table).seen(rows)]
        by_day = time.dated and not event_time.has_real_midnights(seen)
        return replace(join, by_day=by_day, hours_matter=not event_time.at_midnight(seen).all())

    def events(self, source: Source) -> Table:
        names = [self.event_id, self.event_time.name]
        try:
            return read_events(source, names)
        except NoRowsError:  # A header says that none has happened. A failed export leaves none.
            if (path := path_of(source.reading.events)) and not path.stat().st_size:
                raise
            source.notice("its table of events has no rows, so every row has none.")
            return Table(source, dict.fromkeys(names, text_array([])), np.zeros(0, int))

    def index(self, source: Source) -> Index:
        if (key := f"index of {self}") not in source.cache:
            events = self.events(source)
            if (read := f"times of {self.event_time}") not in source.cache:
                source.cache[read] = self.read_event_times(events[self.event_time.name])
            times = source.cache[read]
            known = times + REST_OF_DAY * (self.by_day & self.event_time.at_midnight(times))
            source.cache[key] = Index(events[self.event_id], times, known, self.exact_ids)
        index: Index = source.cache[key]
        return index

    def read_event_times(self, column: Column) -> Array:
        if not len(column.cells):
            return np.zeros(0)
        times = self.event_time.read_ends(column, self.hours_matter)
        dates_only = len(times) > 2 and self.event_time.at_midnight(times).all()
        if dates_only and self.time.dated and not self.by_day:
            raise column.fault(0, "has no time of day, nor has any other event. Training's had.")
        return times

    def histories(self, table: Table, column: Column | None = None) -> Spans:
        """Find the events that count for each row. `column` is that of the rows' times."""
        now = self.time.read(column or table[self.time.name], self.hours_matter)
        return Spans(now, *self.index(table.source).find(table[self.id], now))


def _need_exact(ids: Column) -> bool:
    """Tell whether ids differ by their case or their zeros alone, or look as if some might."""
    texts = [text for text in ids.distinct[0][:1000] if "@" not in text]
    mixed = sum(bool(re.search(r"[a-z]\w*[A-Z]", text)) for text in texts)
    return 2 * mixed > len(texts) or len(id_keys(ids, True)[0]) > len(id_keys(ids, False)[0])


class Spans(NamedTuple):
    """Each row's time, and where its events begin and end in the order of the index."""

    now: Array
    starts: Array
    stops: Array

    def seen(self, rows: Array) -> Array:
        """Return the places of the events that count for any of these rows."""
        size = self.stops.max() + 1
        opened, closed = (
            np.bincount(own[rows], minlength=size) for own in (self.starts, self.stops)
        )
        return np.flatnonzero((opened - closed).cumsum() > 0)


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
