"""Weighs the evidence that a row is the sum or the mean of a run of rows.

A real row can equal a sum by chance, so each match is weighed in bits: minus the logarithm of
the chance that an ordinary cell would come as close. Trying many rows and runs costs bits. A row
is a summary if enough are left, and if its form does not speak against it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from mltk.core.onnx.ports import Array

FOOTER = 10  # Rows at an end of the table that may sum up all the others.
_LABEL_BITS = 10  # For a row that calls itself a total, which alone proves nothing.
_POWERS = 10.0 ** np.arange(6, -10, -1)


class Profile(NamedTuple):
    """What an ordinary cell is like, with a number for each column."""

    median: Array
    spread: Array  # The median distance from that.
    digit: Array  # What the last digit is worth.
    largest: Array  # In magnitude, apart from one cell, which may be the total.
    repeats: Array  # The share of cells whose value another has too.


@dataclass(frozen=True, eq=False)
class Sheet:
    """What the search needs to know of a table's rows."""

    values: Array  # [rows, columns of numbers], NaN where there is none.
    counts: Array  # The same shape: how many cells each stands for. Earlier blocks are one row.
    blank: Array  # [rows, all columns]
    labelled: Array  # [rows]: whether a cell is a word such as "Total".
    dated: Array  # [rows]: whether it has a date like those of the other rows.

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array | slice) -> Sheet:
        return Sheet(*(getattr(self, part.name)[rows] for part in fields(self)))

    def upside_down(self) -> Sheet:
        flipped = self.take(slice(None, None, -1))
        vars(flipped).update(ranked=self.ranked, profile=self.profile)  # These have no direction.
        return flipped

    @functools.cached_property
    def running(self) -> tuple[Array, Array]:
        """The sums and the counts of the cells above each row, and above the end."""
        parts = (np.where(self.counts > 0, self.values, 0), self.counts)
        sums, counts = (np.pad(part, ((1, 0), (0, 0))).cumsum(0) for part in parts)
        return sums, counts

    @functools.cached_property
    def gaps(self) -> Array:
        """The blank cells, apart from those at the foot of a column, which may be a footer's."""
        gaps = self.blank.copy()
        foot = gaps[::-1][: min(FOOTER, len(self) // 4)]
        foot &= ~np.logical_and.accumulate(foot)
        return gaps

    @functools.cached_property
    def ranked(self) -> list[Array]:
        """Each column's cells, sorted."""
        columns = zip(self.values.T, self.counts.T, strict=True)
        return [np.sort(values[counts == 1]) for values, counts in columns]

    @functools.cached_property
    def profile(self) -> Profile:
        return Profile(*np.array([_describe(cells) for cells in self.ranked]).T)


def _last_digit(values: Array) -> Array:
    """Return what the last digit of each number is worth: 0.01 for 2.35, and 100 for 1200."""
    scaled = np.abs(values[..., None]) / _POWERS
    whole = (np.abs(scaled - scaled.round()) < 1e-6) & (scaled > 0.5)
    digit = np.where(whole.any(-1), _POWERS[whole.argmax(-1)], values == 0)
    return np.asarray(np.maximum(digit, 1e-7 * np.abs(values)))


def _describe(ranked: Array) -> tuple[float, ...]:
    if len(ranked) < 2:
        return 0, 0, 1, 0, 1
    sample = ranked[:: len(ranked) // 64 + 1]
    middle = len(sample) // 2
    spread, digit = (
        np.sort(x)[middle] for x in (abs(sample - sample[middle]), _last_digit(sample))
    )
    largest = np.sort(np.abs([*ranked[:2], *ranked[2:][-2:]]))[-2]
    return sample[middle], spread, digit, largest, float(np.mean(np.diff(ranked) == 0))


def near(sheet: Sheet, cells: Array, expected: Array, roundings: Array | float) -> Array:
    """Tell where cells are as expected, if they and the cells that they sum up were rounded."""
    profile = sheet.profile  # Small counts are exact.
    digit = np.where(profile.spread > 30 * profile.digit, np.minimum(profile.digit, 1), 0)
    error = np.abs(cells - expected) - digit * roundings - 1e-6 * np.abs(cells)
    unsure = (error > 0) & (error <= 0.5)
    error[unsure] -= _last_digit(np.broadcast_to(cells, error.shape)[unsure]) / 2
    return np.asarray(error <= 0)


def surprise(sheet: Sheet, cells: Array, expected: Array) -> Array:
    """Return the bits of evidence in each cell's being as close as it is to what was expected."""
    profile = sheet.profile
    window = 2 * np.abs(cells - expected) + _last_digit(cells)
    chance = window / np.maximum(profile.spread, np.abs(cells - profile.median))
    for column, ranked in enumerate(sheet.ranked):
        first, end = (np.searchsorted(ranked, cells[:, column], side) for side in ("left", "right"))
        # Where values repeat, as prices do, they have fewer places to fall than their digits say.
        twins = np.maximum(end - first - 1, profile.repeats[column])
        usual = np.abs(cells[:, column]) <= 3 * profile.largest[column]
        chance[:, column] = np.maximum(chance[:, column], usual * twins / max(1, len(ranked)))
    return np.asarray(-np.log2(np.minimum(chance, 1)))


def _independent(bits: Array, ratios: Array) -> Array:
    """Count columns that are in proportion once: three cost what one and two do, tax and all."""
    order = np.argsort(ratios, axis=1)
    bits, ratios = (np.take_along_axis(part, order, 1) for part in (bits, ratios))
    for column in range(1, bits.shape[1]):
        same = np.isclose(ratios[:, column], ratios[:, column - 1], 0.005, 0)
        bits[same, column] = bits[same, column - 1 : column + 1].min(1)
        bits[same, column - 1] = 0
    return bits


def weigh(sheet: Sheet, rows: Array, starts: Array, cells: Array) -> Array:
    """Return the bits of evidence that `cells` sum up the runs from `starts` up to `rows`.

    A row whose form speaks against it has minus infinity.
    """
    sums, counts = (running[rows] - running[starts] for running in sheet.running)
    is_sum = near(sheet, cells, sums, np.sqrt(counts)) & (counts > 0)
    agrees = is_sum | near(sheet, cells, sums / counts, 1 / np.sqrt(counts))
    summed, matched = is_sum & (cells != 0), agrees & (cells != 0)
    matches, misses = matched.sum(1), (~np.isnan(cells) & ~agrees).sum(1)
    weights = np.full(len(rows), -np.inf)
    odd = sheet.blank[rows].any(1) | sheet.labelled[rows]
    possible = (
        (matches > 0)
        & (matches * (1 + 3 * odd) >= misses)
        & (odd | (misses == 0) | (rows - starts > 1))
    )
    if not possible.any():
        return weights
    cell_bits = surprise(sheet, cells[possible], np.where(is_sum, sums, sums / counts)[possible])
    rows, cells, counts, summed, matched, matches, misses = (
        part[possible] for part in (rows, cells, counts, summed, matched, matches, misses)
    )
    ratios = np.where(summed, cells / sheet.values[rows - 1], np.nan)
    each = _independent(np.where(matched & (counts > 1), cell_bits, 0), ratios)
    largest = sheet.profile.largest
    excess = np.where(summed & (largest > 0), abs(cells) / largest, 0).max(1)
    bits = each.sum(1) - 2 * misses + np.where(excess > 1, np.log2(len(sheet) * excess), 0)

    ordinary = np.ones(len(sheet), bool)
    ordinary[rows[(matches > misses) & (bits > 8)]] = False
    gaps = sheet.gaps[ordinary].sum(0) - sheet.gaps[rows] * ordinary[rows, None]
    unusual = sheet.blank[rows] & (gaps <= 0.01 * ordinary.sum())
    bits += np.where(unusual, np.log2((ordinary.sum() + 1) / (gaps + 1)), 0).max(1)
    bits += _LABEL_BITS * sheet.labelled[rows]
    marked = unusual.any(1) | sheet.labelled[rows]
    # In a series that doubles, or in Fibonacci's, every row is a sum of those above it.
    growing = summed.any(1) & ~((ratios < 0) | (ratios > 2.2)).any(1)
    bits = np.where(growing & ~marked, np.minimum(bits, 0), bits)

    # A payment may be the sum of some invoices, but it has a date and a payer like any other row.
    only_a_label = (sheet.blank.shape[1] - cells.shape[1] <= 1) & (misses == 0)
    only_a_label &= ~sheet.dated[rows]
    corroborated = ((each >= 3).sum(1) > 1) & (matches >= misses) & summed.any(1)
    # The number of a shop is the mean of itself, and corroborates nothing.
    constant = (matched & ~summed & (cells == sheet.values[rows - 1])).sum(1)
    corroborated &= ~sheet.dated[rows] | (matches - constant > 1)
    weights[possible] = np.where(marked | only_a_label | corroborated, bits, -np.inf)
    return weights
