"""Lays the rows of a long table out as series, with a place for every step."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.plugins import Array, Ragged, Table, text_array
from mltk.plugins.kinds.forecast import Absent
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.ids import series_name, series_numbers
from mltk.plugins.kinds.forecast.monthdays import fit_rules
from mltk.plugins.kinds.forecast.periods import period_like
from mltk.plugins.kinds.forecast.spacing import at_open_steps, check_years, steps_between
from mltk.plugins.kinds.forecast.times import DAY, Times, read_times, write_dates

_MONTHS_SHOWN = 24  # The latest dates of a monthly series, from which its rule is found.


@dataclass(frozen=True)
class Panel:
    """Series end to end, in the order of their ids. A place is a position in `rows.values`."""

    table: Table
    ids: tuple[str, ...]
    time: str | None
    times: Times
    frequency: Frequency
    rows: Ragged  # For each series, the table's row at each step, or -1 in a gap.
    observed: Array  # The places that have a target, in order.
    absent: Absent | None = None  # What a step with no row was taken to mean.
    layout: tuple[str, ...] = ()  # The columns of the file, of which a log's steps may lack some.
    clock: str | None = None  # The column whose times of day were moved into `time`.

    @functools.cached_property
    def owners(self) -> Array:
        return self.rows.owners

    @functools.cached_property
    def spans(self) -> tuple[Array, Array]:
        """The place of the first target and the one after the last, in each series that has any."""
        owners = self.owners[self.observed]
        first, last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
        return self.observed[first], self.observed[last] + 1

    @functools.cached_property
    def positions(self) -> Array:
        """The steps from some start to each place, on one clock for all the series."""
        rows, positions = self.rows, self.frequency.positions(self.times)
        firsts = self.nearest_rows(rows.starts)
        starts = positions[rows.values[firsts]] - firsts if self.time else -rows.starts
        return np.asarray(starts[self.owners] + np.arange(len(self.owners)), float)

    def nearest_rows(self, places: Array) -> Array:
        """Return the latest place up to each that has a row, or else the first of its series."""
        present = np.flatnonzero(self.rows.values >= 0)
        at = np.searchsorted(present, places, "right") - 1
        has_none = (at < 0) | (self.owners[present[at]] != self.owners[places])
        return np.asarray(present[at + has_none])

    def reindex(self, cells: Array) -> Array:
        """Return a column's values at each place. A gap has NaN, or an empty string."""
        filled = np.append(cells, np.array(["" if cells.dtype == object else np.nan], cells.dtype))
        return np.asarray(filled[self.rows.values])

    def windows(self, values: Array, origins: Array, before: int, after: int = 0) -> Array:
        """Return `before` values up to and including each origin, and `after` more.

        Beyond the ends of the origin's series they are missing.
        """
        owners = self.owners[origins]
        start = self.rows.starts[owners, None]
        places = origins[:, None] + np.arange(1 - before, after + 1)
        cut: Array = values.take(places, axis=0, mode="clip")
        outside = (places < start) | (places >= start + self.rows.lengths[owners, None])
        cut[outside] = "" if values.dtype == object else np.nan
        return cut

    def rows_after(self, origins: Array, count: int) -> Array:
        """Return the table's row at each of the steps after each origin, or -1 if it has none."""
        rows = self.windows(self._rows_as_floats, origins, 0, count)
        return np.asarray(np.nan_to_num(rows, nan=-1), int)

    @functools.cached_property
    def _rows_as_floats(self) -> Array:
        return self.rows.values.astype(float)

    def times_after(self, origins: Array, count: int) -> Array:
        """Return the times of the steps after each origin, written as the table writes them."""
        ahead = np.arange(1, count + 1)
        if self.time is None:
            return np.asarray(self.positions[origins, None].astype(int) + 1 + ahead)
        return self._spelt(self._moved(origins, ahead), self.rows.values[origins])

    def _moved(self, places: Array, ahead: Array) -> Array:
        """Return the times of the steps `ahead` of places that have rows: `[places, steps]`."""
        rules = None
        if self.frequency.unit == "month":
            lasts = self.nearest_rows(self.rows.starts + self.rows.lengths - 1)
            dates = self.windows(self.reindex(self.times.values // DAY), lasts, _MONTHS_SHOWN)
            days, rolls = fit_rules(dates)
            rules = days[self.owners[places]], rolls[self.owners[places]]
        return self.frequency.after(self.times.values[self.rows.values[places], None], ahead, rules)

    def _spelt(self, times: Array, rows: Array) -> Array:
        """Write `[rows, steps]` times as these rows write theirs."""
        if not self.frequency.dated:
            return times.round(9) if (times % 1).any() else times.astype(np.int64)
        column, texts = self.table[str(self.time)], np.empty(times.shape, object)
        period = period_like(column.distinct[0], self.times.spelling)
        for offset in np.unique(offsets := self.times.offsets[rows]):
            alike = offsets == offset
            distinct, codes = np.unique(times[alike], return_inverse=True)
            like = column.cells[int(rows[alike.argmax()])].as_py()
            written = period.write(distinct) if period else write_dates(distinct, like)
            texts[alike] = np.array(written, object)[codes].reshape(-1, times.shape[1])
        return texts

    def some_series(self, places: Array) -> str:
        """Return words for the series of some places that have rows, with the first one's name."""
        first = series_name(self.table, self.ids, self.rows.values[places[0]])
        return first if len(places) == 1 else f"{len(places):,} series, such as {first}"

    def padded(self, before: Array, after: Array) -> Self:
        """Return the panel with so many gaps before each series, and after it."""
        lengths = self.rows.lengths + before + after
        shifts = (lengths.cumsum() - lengths + before - self.rows.starts)[self.owners]
        rows, moved = np.full(lengths.sum(), -1), shifts + np.arange(len(shifts))
        rows[moved] = self.rows.values
        return replace(self, rows=Ragged(rows, lengths), observed=moved[self.observed])

    def with_rows(self, places: Array, cells: Mapping[str, pa.Array], *, observed: bool) -> Self:
        """Return the panel with new rows in some gaps. Beside `cells` they have ids and times."""
        table, times, nearest = self.table, self.times, self.nearest_rows(places)
        like = self.rows.values[nearest]
        values = self._moved(nearest, (places - nearest)[:, None])
        added = {name: table[name].cells.take(like) for name in self.ids}
        if self.time:
            codes, texts = pd.factorize(self._spelt(values, like)[:, 0])
            added[self.time] = text_array(list(map(str, texts))).take(codes)
        numbers, rows = 1 + np.arange(len(places)), self.rows.values.copy()
        rows[places] = len(table) - 1 + numbers
        new = Table(table.source, {**cells, **added}, table.rows.max() + numbers)
        offsets = np.append(times.offsets, times.offsets[like])
        return replace(
            self,
            table=Table.join([table, new]),
            times=replace(times, values=np.append(times.values, values), offsets=offsets),
            rows=Ragged(rows, self.rows.lengths),
            observed=np.union1d(self.observed, places) if observed else self.observed,
        )


def build_panel(
    table: Table,
    ids: Sequence[str],
    time: str | None,
    has_target: Array,
    frequency: Frequency | None = None,
) -> Panel:
    """Put each row at its step. With no `frequency`, it is found from the times."""
    owners, trained = series_numbers(table, ids), frequency is not None
    if time is None:
        order, frequency = np.argsort(owners, kind="stable"), Frequency()
        times = Times(np.arange(len(table), dtype=float), np.zeros(len(table)), dated=False)
        steps = np.ones(len(table) - 1, int)
    else:
        column = table[time]
        times = (frequency.read if frequency else read_times)(column, owners)
        check_years(column, times, owners)
        if frequency is None:
            order = np.lexsort((times.instants, owners))
            within = np.diff(owners[order]) == 0
            frequency = Frequency.infer(times, order[:-1][within], order[1:][within])
            frequency = frequency.with_offsets(column)
        positions = frequency.positions(times)
        order = np.lexsort((times.instants, positions, owners))
        order = order[at_open_steps(column, positions, has_target, frequency)[order]]
        within = np.diff(owners[order]) == 0
        steps = steps_between(column, ids, times, frequency, order, within, trained=trained)
    places = np.append(0, steps.cumsum())
    rows = np.full(places[-1] + 1, -1)
    rows[places[::-1]] = order[::-1]  # Of two in one step, the first stays.
    starts = places[np.append(0, np.flatnonzero(np.diff(owners[order])) + 1)]
    observed = np.flatnonzero((rows >= 0) & has_target[rows])
    series = Ragged(rows, np.diff(starts, append=len(rows)))
    return Panel(table, tuple(ids), time, times, frequency, series, observed)
