"""Lays the rows of a long table out as series, with a place for every step."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltk.core.data.kinds.forecast.frequency import Frequency, at_month_ends
from mltk.core.data.kinds.forecast.keys import series_name, series_numbers
from mltk.core.data.kinds.forecast.periods import period_like
from mltk.core.data.kinds.forecast.spacing import steps_between
from mltk.core.data.kinds.forecast.times import Times, read_times, write_dates
from mltk.core.data.kinds.sequences.ragged import Ragged
from mltk.core.data.readers.table import Table
from mltk.core.errors import InputError
from mltk.core.onnx.ports import Array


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

    @functools.cached_property
    def owners(self) -> Array:
        return self.rows.owners

    @functools.cached_property
    def spans(self) -> tuple[Array, Array]:
        """The place of the first target and the one after the last, in each series that has any."""
        changes = np.flatnonzero(np.diff(self.owners[self.observed]))
        return self.observed[np.append(0, changes + 1)], self.observed[np.append(changes, -1)] + 1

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
        rows = self.rows.values[origins]
        if self.time is None:
            steps = origins - self.rows.starts[self.owners[origins]] + 1
            return np.asarray(steps[:, None] + np.arange(1, count + 1))
        ends = self.frequency.unit == "month" and at_month_ends(self.times.values)
        later = self.frequency.after(self.times.values[rows], count, ends)
        if not self.frequency.dated:
            return later.round(9) if (later % 1).any() else later.astype(np.int64)
        column = self.table[self.time]
        if period := period_like(column.distinct[0], self.frequency.weekly):
            distinct, codes = np.unique(later, return_inverse=True)
            return np.array(period.write(distinct), object)[codes].reshape(later.shape)
        texts = column.cells.take(rows).to_pylist()
        written = {
            text: write_dates(own, text)
            for text, own in dict(zip(texts, later, strict=True)).items()
        }
        return np.array([written[text] for text in texts], object)

    def name(self, row: int) -> str:
        """Return words that name the series of one of the table's rows."""
        return series_name(self.table, self.ids, row)


def build_panel(
    table: Table,
    ids: Sequence[str],
    time: str | None,
    has_target: Array,
    frequency: Frequency | None = None,
) -> Panel:
    """Put each row at its step. With no `frequency`, it is found from the times."""
    owners = series_numbers(table, ids)
    if time is None:
        order, frequency = np.argsort(owners, kind="stable"), Frequency()
        times = Times(np.arange(len(table), dtype=float), np.zeros(len(table)), dated=False)
        steps = np.ones(len(table) - 1, int)
    else:
        times = (frequency.read if frequency else read_times)(table[time], owners)
        order = np.lexsort((times.values - times.offsets, owners))
        within = np.diff(owners[order]) == 0
        if frequency is None:
            frequency = Frequency.infer(times, order[:-1][within], order[1:][within])
            frequency = frequency.with_offsets(table[time])
        steps = steps_between(table[time], ids, times, frequency, order, within)
    places = np.append(0, steps.cumsum())
    rows = np.full(places[-1] + 1, -1)
    rows[places[::-1]] = order[::-1]  # Of two in one step, the first stays.
    starts = places[np.append(0, np.flatnonzero(np.diff(owners[order])) + 1)]
    observed = np.flatnonzero((rows >= 0) & has_target[rows])
    if not len(observed):
        raise InputError(f"No row of {table.source} has a value to forecast from.")
    series = Ragged(rows, np.diff(starts, append=len(rows)))
    return Panel(table, tuple(ids), time, times, frequency, series, observed)
