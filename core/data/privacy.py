"""Which values of the training data may be stored in what a user passes on.

The rule is a threshold, as in official statistics: a value is stored only if several rows share it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mltk.core.data.task import Task
from mltk.core.io.categories import identities
from mltk.core.io.table import Table
from mltk.core.onnx.ports import Array

MIN_ROWS = 5
_ADDRESS = re.compile(r"\w@\w|(\d[ ()./-]{0,2}){9}")


@dataclass(frozen=True)
class Privacy:
    """Tells the values that enough of some rows share. Its arrays have an entry for each row."""

    min_rows: int = MIN_ROWS
    originals: Array | None = None  # If rows are repeated for their weight: which each copies.
    groups: Array | None = None  # With `--group`, since one person may have many rows.
    sources: Array | None = None  # If rows were repeated for their counts: which each copies.
    group_count: int = 0  # Of all the rows, if these are only some.

    @classmethod
    def of(cls, table: Table, rows: Array, task: Task) -> Self:
        """Return the rule for these `rows` of a table, among which may be repeats."""
        if task.keep_rare:
            return cls(1)
        grouped = task.group and table.find(task.group)
        groups = identities(table[str(task.group)])[rows] if grouped else None
        sources = table.rows[rows]
        originals = sources if table.source.copied else rows
        return cls(MIN_ROWS, _if_repeated(originals), groups, _if_repeated(sources))

    @property
    def for_addresses(self) -> Self:
        """The rule for a value that names a person, of whom a count of 5 is not five rows."""
        return self if self.sources is None else replace(self, originals=self.sources)

    @property
    def counts_rows(self) -> bool:
        """Whether a plain count of a value tells if it is shared."""
        return self.originals is None and self.groups is None

    def take(self, rows: Array) -> Self:
        arrays = {name: getattr(self, name) for name in ("originals", "groups", "sources")}
        taken = {name: values[rows] for name, values in arrays.items() if values is not None}
        return replace(self, group_count=self._group_count, **taken)

    @property
    def _group_count(self) -> int:
        if self.group_count or self.groups is None:
            return self.group_count
        return int(np.count_nonzero(np.bincount(self.groups)))

    def shared(self, keys: Array, size: int, rows: Array | None = None) -> Array:
        """Return which of the keys from 0 to `size` enough rows have.

        There is one of `keys` for each row, unless `rows` gives the row of each, as it must for the
        words of texts. A key counts once however often a row has it.
        """
        own = self if rows is None else self.take(rows)
        originals = rows if own.originals is None else own.originals
        shared: Array = _count_owners(keys, originals, size) >= self.min_rows
        if self.groups is not None:
            # A handful of groups, such as sites, would otherwise share nothing.
            count = self._group_count
            needed = min(count, max(2, count // 2), self.min_rows)
            shared &= _count_owners(keys, own.groups, size) >= needed
        return shared

    def quantiles(self, values: Array, wanted: Array) -> Array:
        """Return rising points near the `wanted` quantiles, of which none is just a few rows'.

        Those at the ends are rounded outwards. The others move to between two values, and are left
        out where they would set a few rows apart.
        """
        distinct, counts, shared = self._distinct(values)
        at = np.unique(np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1))
        kept, rare = at[shared[at]], at[~shared[at]]
        ranks = counts.cumsum()[rare]
        inner = (ranks >= self.min_rows) & (ranks <= counts.sum() - self.min_rows)
        inner[1:] &= np.diff(ranks // self.min_rows) > 0
        ends = [_outwards(distinct, end) for end in (0, -1) if end % len(distinct) in rare]
        moved = _between(distinct[rare[inner]], distinct[rare[inner] + 1])
        return np.unique(np.concatenate([distinct[kept], moved, ends]))

    def quantile(self, values: Array, rank: float) -> float:
        """Return a quantile if enough rows have it, and otherwise a round number next to it."""
        distinct, counts, shared = self._distinct(values)
        place = rank * (counts.sum() - 1)
        low, high = np.searchsorted(counts.cumsum(), [np.floor(place), np.ceil(place)], "right")
        if (shared[low] and shared[high]) or len(distinct) == 1:
            return float(distinct[low] + place % 1 * (distinct[high] - distinct[low]))
        low = min(low, len(distinct) - 2)
        return float(_between(distinct[low], distinct[low + 1]))

    def median(self, values: Array) -> float:
        return self.quantile(values, 0.5)

    def _distinct(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the different finite values in order, their counts, and which are shared."""
        present = np.flatnonzero(np.isfinite(values))
        distinct, counts = np.unique(values[present].astype(float), return_counts=True)
        if self.counts_rows:
            return distinct, counts, counts >= self.min_rows
        keys = np.searchsorted(distinct, values[present])
        return distinct, counts, self.shared(keys, len(distinct), present)


BY_ROWS = Privacy()


def is_address(text: str) -> bool:
    """Tell whether a text looks like an email address, or a phone or account number."""
    return bool(_ADDRESS.search(text))


def _if_repeated(rows: Array) -> Array | None:
    return rows if len(np.unique(rows)) < len(rows) else None


def _count_owners(keys: Array, owners: Array | None, size: int) -> Array:
    """Return how many different owners each key has. With None, each entry has its own."""
    if owners is not None:
        pairs = np.sort(owners.astype(np.int64) * size + keys)  # np.unique is ten times slower.
        keys = pairs[np.diff(pairs, prepend=pairs[:1] - 1) > 0] % max(size, 1)
    return np.bincount(keys, minlength=size)


def _between(low: Array, high: Array) -> Array:
    """Return numbers with few digits in the middle halves of these intervals."""
    step = 10 ** np.floor(np.log10((high - low) / 2))
    return np.asarray(np.round((low + high) / 2 / step) * step)


def _outwards(distinct: Array, end: int) -> float:
    """Return the next round number beyond the first or the last value, and do not cross zero."""
    value, sign = distinct[end], 1 if end else -1
    rough = (np.ptp(distinct) or abs(value) or 1) / 20
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax(steps >= rough)]
    rounded = sign * step * (np.floor(sign * value / step + 1e-6) + 1)
    return 0.0 if (distinct * sign <= 0).all() and rounded * sign > 0 else float(rounded)
