"""Numbers, dates and categories: what each learns from training rows, and how its cells decode."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mltk.plugins import (
    FLOAT32_MAX,
    SEVERAL,
    Array,
    Column,
    DateInput,
    Dates,
    FloatType,
    Matcher,
    Notation,
    Numbers,
    Privacy,
    commonest_offset,
    count_categories,
    describe_unit,
    find_zone,
    in_order,
    in_zone,
    is_address,
    listing,
    local_days,
    parse_number,
    quoted,
    read_dates,
    read_numbers,
    silenced,
    unit_name,
)
from mltk.plugins.kinds.table import prefixes
from mltk.plugins.kinds.table.inputs import InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.statistics import ColumnStats as ColumnStats

MAX_LEVELS = 1000  # Rarer categories share one id.
_LEAST_ROWS = 10  # For a category that has target statistics to have an id too.
YEAR = 365.2425  # Days.


@dataclass(frozen=True)
class NumberField:
    name: str
    spread: ColumnStats
    mark: str | None = None  # The decimal mark in training, if commas were seen.
    percents: bool = False  # Whether training's cells were written as 48%, which is 0.48.
    decimals: int | None = None  # The decimal places that a sampler rounds to, if they are few.
    unit: str = ""  # What training's cells had beside the number, such as kg.
    dtype: FloatType = "float32"  # Of its input.
    currency: str | None = None  # The sign on training's cells, or "". None if it was not recorded.
    markers: tuple[float, ...] = ()  # The numbers that `--missing` named.

    @staticmethod
    def learn(numbers: Numbers, spread: ColumnStats, dtype: FloatType = "float32") -> NumberField:
        column, percents = numbers.column, numbers.symbol == "%"
        return NumberField(
            column.name,
            spread,
            numbers.mark,
            percents,
            unit=numbers.unit,
            dtype=dtype,
            currency="" if percents else numbers.symbol,
            markers=numeric_markers(column.table.source.reading.missing),
        )

    @property
    def notation(self) -> Notation:
        symbol = "%" if self.percents else self.currency
        return Notation(self.mark, self.unit, symbol, self.spread.centre, self.spread.scale)

    @property
    def typical(self) -> float:
        """The median, with no more digits than its input holds."""
        return float(f"{self.spread.centre:.{7 if self.dtype == 'float32' else 15}g}")

    @property
    def unit_name(self) -> str:
        return unit_name(self.unit, self.notation.symbol)

    @property
    def description(self) -> str:
        if self.unit:
            return f"{describe_unit(self.unit)}; NaN if missing"
        if self.currency:
            return f"an amount in {quoted(self.currency)}; NaN if missing"
        return f"{'a fraction, 0.48 for 48%' if self.percents else 'a number'}; NaN if missing"

    def with_decimals(self, column: Column) -> NumberField:
        values = np.nan_to_num(read_numbers(column, self.mark, self.unit).values)
        exact = (n for n in range(7) if np.allclose(values.round(n), values, 1e-12, 0))
        return replace(self, decimals=next(exact, None))

    def decode(self, column: Column) -> Array:
        numbers = read_numbers(column, self.mark, self.unit)
        if numbers.wrong.any():  # A column of 0 and 1 may come back as False and True.
            cells = column.cells
            for word, digit in (("true", "1"), ("false", "0")):
                cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
            numbers = read_numbers(replace(column, cells=cells), self.mark, self.unit)
        values, notify = numbers.held_to(self.notation), column.table.source.notice
        if not self.spread.gaps and len(values) >= 10 and np.isnan(values).all():
            taken = "is unusual in every row" if self.spread.fill else "takes the training median"
            notify(f"{quoted(self.name)} is empty, so it {taken}.")
        return values.astype(self.dtype)


@dataclass(frozen=True)
class DateField:
    name: str
    spread: ColumnStats
    periods: tuple[float, ...]  # The cycles, in days, that the training dates went through.
    weekdays: bool
    order: str | None = None
    offset: int | None = None  # The minutes ahead of UTC that a sampler writes its times in.
    zone: str | None = None  # As in `core/io/zones.py`. None if it was not recorded.
    # If the month and its day are inputs: the share of a day that their clock is ahead of UTC.
    calendar: float | None = None
    number_format: str | None = None  # As in `core/io/date_numbers.py`.

    @staticmethod
    def learn(dates: Dates, rows: Array, privacy: Privacy) -> DateField:
        zone = find_zone(dates)
        days = in_zone(dates, zone, hours_matter=False)[rows]
        present = days[~np.isnan(days)]
        span = np.ptp(present)
        cycles = {YEAR: span >= 0.9 * YEAR, 1.0: np.ptp(present % 1) > 0}
        periods = tuple(period for period, seen in cycles.items() if seen)
        spread, weekdays = ColumnStats.of(days, privacy), bool(span >= 6)
        field = DateField(dates.column.name, spread, periods, weekdays, dates.order, zone=zone)
        return replace(field, number_format=dates.number_format)

    def with_calendar(self, column: Column) -> DateField:
        """Return the field with the month and its day, from which holidays can be learnt.

        Until each date has come round a few times, they would only tell the rows apart.
        """
        days = in_zone(self._read(column), self.zone or "", hours_matter=False)
        days, ahead = days[~np.isnan(days)], 0.0
        first, last = np.quantile(days, [0.02, 0.98])  # Without stand-ins, such as 1970-01-01.
        if self.zone and self.zone != SEVERAL:  # Summer's clock puts every midnight on its own day.
            ahead = max(local_days(day, self.zone) - day for day in last - np.arange(365))
            ahead += 1e-8  # Midnight must not be rounded into the day before.
        dates = np.floor(days + ahead).astype("datetime64[D]")
        daily = len(np.unique(dates - dates.astype("datetime64[M]"))) >= 28
        return replace(self, calendar=float(ahead)) if daily and last - first >= 3 * YEAR else self

    @property
    def has_time(self) -> bool:
        """Whether the time of day varied in training."""
        return 1.0 in self.periods

    @property
    def description(self) -> str:
        return f"days since 1970-01-01{' in UTC' if self.zone else ''}; NaN if missing"

    @property
    def date_input(self) -> DateInput:
        return DateInput(SEVERAL) if self.zone is None else DateInput(self.zone, self.has_time)

    def with_offset(self, column: Column) -> DateField:
        return replace(self, offset=commonest_offset(column))

    def decode(self, column: Column) -> Array:
        own = self.date_input
        return in_zone(self._read(column), own.zone, hours_matter=own.hours_matter)

    def _read(self, column: Column) -> Dates:
        return read_dates(column, self.order, self.number_format)


@dataclass(frozen=True)
class CategoryField:
    name: str
    levels: tuple[str, ...]  # Has "" if a missing cell is a category of its own.
    fill: str  # The level that a missing cell takes.
    mode: str | None = None  # The commonest level.
    rare: tuple[str, ...] = ()  # Categories with no id, which have target statistics all the same.
    pooled: int = 0  # Training rows whose category is too rare to be stored.
    markers: tuple[str, ...] = ()  # The spellings that `--missing` named.
    prefixes: tuple[int, ...] = ()  # Of the pools that those rows are in. See `prefixes.py`.
    pool_ids: int = 0  # How many of the first pools have an id.

    @staticmethod
    def learn(column: Column, privacy: Privacy, *, exact: bool) -> CategoryField:
        """Learn from the training rows' cells. It has no levels if all are too rare to store."""
        every = count_categories(column, exact=exact)
        counts = _shared(every, column, privacy)
        pooled = every.total() - counts.total()
        if gaps := len(column.cells) - every.total():
            counts[""] = gaps
        least = 1 if len(counts) <= 32 else 2  # Among many, one row teaches nothing about a level.
        ranked = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        kept = [level for level in ranked if counts[level] >= least] or ranked
        levels = in_order([level for level in kept if level]) + ([""] if "" in kept else [])
        mode, markers = next(iter(ranked), ""), column.table.source.reading.missing
        fill = "" if "" in kept else mode
        return CategoryField(column.name, tuple(levels), fill, mode, (), pooled, markers)

    def with_rare(
        self, column: Column, privacy: Privacy, *, exact: bool, many: int
    ) -> CategoryField:
        """Return the field with its rare categories, if it has more than `many` in all."""
        with silenced():  # Merged spellings were reported when it was learnt.
            counts = _shared(count_categories(column, exact=exact), column, privacy)
        if len({*counts, *self.levels}) <= many:
            return self
        # With a weight for a small level, a model can get each row's target from its statistics.
        least = _LEAST_ROWS if many < MAX_LEVELS else 0
        levels = [n for n in self.levels if counts[n] >= least or n in ("", self.mode)]
        return replace(self, levels=tuple(levels), rare=tuple(sorted(counts.keys() - set(levels))))

    def with_pools(self, column: Column, privacy: Privacy, *, many: int) -> CategoryField:
        """Return the field with pools for the categories that are too rare to store."""
        if not self.pooled:
            return self
        rows = np.flatnonzero(self._matcher.positions(column) == Matcher.UNKNOWN)
        texts, codes = column.take(rows).distinct
        pools = prefixes.fit(texts, codes, privacy.take(rows))
        has_statistics = len(self.levels) + len(self.rare) + len(pools) > many
        return replace(self, prefixes=pools, pool_ids=1 if has_statistics else len(pools))

    @functools.cached_property
    def pools(self) -> tuple[str, ...]:
        """A name for each pool. No cell can have one, since cells are trimmed."""
        return tuple(f" other {place or ''}".rstrip() for place in range(len(self.prefixes)))

    @property
    def with_ids(self) -> tuple[str, ...]:
        """The categories and the pools that the network tells apart."""
        return (*self.levels, *self.pools[: self.pool_ids])

    @property
    def description(self) -> str:
        return f"{listing(filter(None, self.levels), 5) or 'a category'}; '' if missing"

    def pooling(self, texts: Array) -> Array:
        """Return decoded cells with each unknown one's pool in its place, as the graph reads it."""
        if not self.prefixes:
            return texts
        codes, distinct = pd.factorize(texts)
        unknown = ~pd.Index(distinct).isin(self._spellings)
        pools = prefixes.find(distinct[unknown].tolist(), self.prefixes)
        distinct[unknown] = np.array(self.pools, object)[pools]
        return np.asarray(distinct[codes])

    @functools.cached_property
    def known(self) -> tuple[str, ...]:
        return (*filter(None, self.levels), *self.rare)

    @functools.cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.known)

    @functools.cached_property
    def _spellings(self) -> Array:
        return np.array([*self.known, ""], object)

    def decode(self, column: Column) -> tuple[Array, Array]:
        """Return the cells in training's spelling, and a mask of the unknown categories."""
        positions = self._matcher.positions(column)
        texts = self._spellings[np.maximum(positions, 0)]
        texts[positions == Matcher.MISSING] = ""
        if (unknown := positions == Matcher.UNKNOWN).any():
            texts[unknown] = column.texts()[unknown]
        return texts, unknown


def _shared(counts: Counter[str], column: Column, privacy: Privacy) -> Counter[str]:
    """Return the counts of those of a column's categories that may be stored."""
    names = [name for name, count in counts.items() if count >= privacy.min_rows]
    if not privacy.for_addresses.counts_rows:
        positions = Matcher(names).positions(column)
        rows = np.flatnonzero(positions >= 0)
        usual = privacy.shared(positions[rows], len(names), rows)
        strict = privacy.for_addresses.shared(positions[rows], len(names), rows)
        names = [n for at, n in enumerate(names) if (strict[at] if is_address(n) else usual[at])]
    return Counter({name: counts[name] for name in names})


Field = NumberField | CategoryField | DateField | InputField | MoleculeField


def units_of(fields: Iterable[object]) -> dict[str, str]:
    """Return the unit of each number column that has one."""
    return {f.name: f.unit_name for f in fields if isinstance(f, NumberField) and f.unit_name}


def warn_far(fields: Sequence[NumberField], values: Array, noun: str) -> None:
    """Tell of numbers far outside training's range, among the `[rows, fields]` of an example."""
    least, greatest = (f.reduce(values, initial=np.nan).tolist() for f in (np.fmin, np.fmax))
    for place, field in enumerate(fields):
        low, high = field.spread.bounds.fences if field.spread.edges else (-np.inf, np.inf)
        if least[place] < low or greatest[place] > high:
            count = np.count_nonzero((values[:, place] < low) | (values[:, place] > high))
            field.spread.bounds.warn_far(field.name, int(count), noun)


def matrix_type(fields: Iterable[NumberField]) -> FloatType:
    """Return the type of an input that holds all of these columns."""
    return "float64" if any(field.dtype == "float64" for field in fields) else "float32"


def numeric_markers(missing: Sequence[str]) -> tuple[float, ...]:
    """Return those of the user's spellings of a missing value that are numbers."""
    values = {parse_number(text.strip(), mark) for text in missing for mark in ".,"}
    return tuple(sorted(v for v in values if v is not None and abs(v) <= FLOAT32_MAX))
