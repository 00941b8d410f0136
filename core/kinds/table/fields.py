"""The three types of column: what each learns from training rows, and how its cells decode."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from mltk.core.errors import quoted
from mltk.core.readers.categories import MISSING, UNKNOWN, Matcher, in_order, learn_categories
from mltk.core.readers.dates import read_dates
from mltk.core.readers.numbers import has_percents, read_numbers
from mltk.core.readers.table import Column
from mltk.core.tensors import Array

BINS = 64
MAX_LEVELS = 1000  # Rarer categories share one id.
YEAR = 365.2425  # Days.


@dataclass(frozen=True)
class Spread:
    """Where a column's values lie. The centre is the median, and stands in for missing values."""

    centre: float
    scale: float
    edges: tuple[float, ...]
    gaps: bool  # Whether any was missing, in which case the network is told which are.

    @staticmethod
    def of(values: Array) -> Spread:
        present = values[~np.isnan(values)]
        centre, scale = float(np.median(present)), float(present.std())
        distinct, counts = np.unique(present, return_counts=True)
        if len(distinct) > BINS + 1:
            # A value that fills most rows (no capital gain) must not use up the other values' bins.
            most = max(1, len(present) // BINS)
            for _ in range(8):
                most = max(1, np.minimum(counts, most).sum() // BINS)
            mass = np.minimum(counts, most).cumsum()
            distinct = distinct[np.searchsorted(mass, np.linspace(0, mass[-1], BINS + 1))]
        edges = np.unique(np.float32((distinct - centre) / scale))
        return Spread(
            centre, scale, tuple(float(str(e)) for e in edges), len(present) < len(values)
        )


@dataclass(frozen=True)
class NumberField:
    name: str
    spread: Spread
    mark: str | None = None  # The decimal mark in training, if commas were seen.
    percents: bool = False  # Whether training's cells were written as 48%, which is 0.48.
    decimals: int | None = (
        None  # That its values have, if a sampler needs to know and they are few.
    )

    def with_decimals(self, column: Column) -> NumberField:
        values = np.nan_to_num(read_numbers(column, self.mark).values)
        fitting = (n for n in range(7) if np.allclose(values.round(n), values, 1e-12, 0))
        return replace(self, decimals=next(fitting, None))

    def decode(self, column: Column) -> Array:
        numbers = read_numbers(column, self.mark)
        if numbers.wrong.any():  # A column of 0 and 1 may come back as False and True.
            cells = column.cells
            for word, digit in (("true", "1"), ("false", "0")):
                cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
            numbers = read_numbers(replace(column, cells=cells), self.mark)
        values, say = numbers.checked(), column.table.source._notice
        if not self.spread.gaps and len(values) >= 10 and np.isnan(values).all():
            say(f"{quoted(self.name)} is empty, so it takes the training median.")
        if has_percents(column) != self.percents and np.nan_to_num(values).any():
            then = "had" if self.percents else "had no"
            say(f"in training {quoted(self.name)} {then} % signs. 48% is read as 0.48.")
        return values.astype(np.float32)


@dataclass(frozen=True)
class DateField:
    name: str
    spread: Spread
    periods: tuple[float, ...]  # The cycles, in days, that the training dates went through.
    weekdays: bool
    order: str | None = None

    @staticmethod
    def learn(name: str, days: Array, order: str | None) -> DateField:
        present = days[~np.isnan(days)]
        span = np.ptp(present)
        cycles = {YEAR: span >= 0.9 * YEAR, 1.0: np.ptp(present % 1) > 0}
        periods = tuple(period for period, seen in cycles.items() if seen)
        return DateField(name, Spread.of(days), periods, bool(span >= 6), order)

    def decode(self, column: Column) -> Array:
        return read_dates(column, self.order).checked()


@dataclass(frozen=True)
class CategoryField:
    name: str
    levels: tuple[str, ...]  # Has "" if a missing cell is a category of its own.
    fill: str  # The level that a missing cell takes.

    @staticmethod
    def learn(column: Column, *, exact: bool) -> CategoryField:
        counts = learn_categories(column, exact=exact)
        if gaps := len(column.cells) - counts.total():
            counts[""] = gaps
        least = 1 if len(counts) <= 32 else 2  # Among many, one row teaches nothing about a level.
        ranked = sorted(counts, key=lambda level: (-counts[level], level))
        kept = [level for level in ranked[:MAX_LEVELS] if counts[level] >= least] or ranked[
            :MAX_LEVELS
        ]
        levels = in_order([level for level in kept if level]) + ([""] if "" in kept else [])
        return CategoryField(column.name, tuple(levels), "" if "" in kept else ranked[0])

    @functools.cached_property
    def _matcher(self) -> Matcher:
        return Matcher([level for level in self.levels if level])

    def decode(self, column: Column) -> tuple[Array, Array]:
        """The cells in training's spelling, and where they hold a category without a level."""
        positions = self._matcher.positions(column)
        texts = np.array(self.levels, object)[np.maximum(positions, 0)]
        texts[positions == MISSING] = ""
        if (unknown := positions == UNKNOWN).any():
            texts[unknown] = column.texts()[unknown]
        return texts, unknown


Field = NumberField | CategoryField | DateField
