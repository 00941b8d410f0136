"""Where the values of a column of numbers lie."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from mltk.plugins import BY_ROWS, Array, Bounds, Privacy

BINS = 64
_FAR = 4  # Standard deviations.


@dataclass(frozen=True)
class ColumnStats:
    """Where a column's values lie. The centre stands in for missing values.

    It is the median and the edges are quantiles, each moved a little if it is a few rows' own.
    """

    centre: float
    scale: float
    edges: tuple[float, ...]
    gaps: bool  # Whether any was missing, in which case the network is told which are.
    sparse: bool = False  # Whether most were.
    fill: float = 0  # What a missing value is scaled to.
    drawn: tuple[float, ...] = ()  # Where samples end, since the edges reach past the data.

    @functools.cached_property
    def bounds(self) -> Bounds:
        edges, digits = self.edges or (0,), 5 - int(np.floor(np.log10(self.scale)))  # As float32.
        low, high = (round(self.centre + self.scale * edges[i], digits) for i in (0, -1))
        return Bounds(self.gaps, (low, self.centre, high))

    def with_range_alone(self) -> ColumnStats:
        """Keep two edges, which are rounded outwards since either may be a single series' own."""
        if len(self.edges) < 2:
            return replace(self, edges=())
        ends = self.centre + self.scale * np.array([self.edges[0], self.edges[-1]])
        step = 10 ** np.floor(np.log10(ends[1] - ends[0]))
        ends = step * np.array([np.floor(ends[0] / step + 1e-4), np.ceil(ends[1] / step - 1e-4)])
        return replace(self, edges=tuple(((ends - self.centre) / self.scale).tolist()))

    def for_density(self, values: Array, privacy: Privacy) -> ColumnStats:
        """Add what a model of the data itself needs. Where none was missing, a gap is far out."""
        inside = min(0.25, privacy.min_rows // 2 / np.isfinite(values).sum())
        ends = (
            (privacy.quantile(values, r) - self.centre) / self.scale for r in (inside, 1 - inside)
        )
        return replace(self, fill=0 if self.gaps else self.edges[-1] + _FAR, drawn=tuple(ends))

    @staticmethod
    def of(values: Array, privacy: Privacy = BY_ROWS) -> ColumnStats:
        present = values[~np.isnan(values)]
        centre, scale = privacy.median(values), float(present.std())
        distinct, counts = np.unique(present, return_counts=True)
        if len(distinct) > BINS + 1:
            # A value that fills most rows (no capital gain) must not use up the other values' bins.
            cap = max(1, len(present) // BINS)
            for _ in range(8):
                cap = max(1, np.minimum(counts, cap).sum() // BINS)
            mass = np.minimum(counts, cap).cumsum()
            distinct = distinct[np.searchsorted(mass, np.linspace(0, mass[-1], BINS + 1))]
        edges = np.unique(np.float32((privacy.quantiles(values, distinct) - centre) / scale))
        gaps, sparse = len(present) < len(values), 2 * len(present) < len(values)
        return ColumnStats(centre, scale, tuple(float(str(e)) for e in edges), gaps, sparse)
