"""What forecasts are judged by: the values that came, the seasonal naive forecast, and a scale."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltk.plugins import Array
from mltk.plugins.kinds.forecast.origins import Timeline


class Truth(NamedTuple):
    """Each part is `[windows, targets, steps]`. They travel side by side in one array."""

    history: Array  # The latest steps, for a chart.
    actual: Array  # NaN where nothing is to be scored.
    naive: Array
    scale: Array  # One step wide: that of MASE, or NaN if the history never changed.

    @staticmethod
    def unpack(packed: Array, horizon: int) -> "Truth":
        return Truth(*np.split(packed.astype(float), [-2 * horizon - 1, -horizon - 1, -1], axis=2))


@dataclass(frozen=True)
class Actuals:
    """The targets of a timeline's series, `[places, targets]`, and what follows from them."""

    timeline: Timeline
    values: Array
    season: int
    horizon: int

    def packed(self, origins: Array, shown: int) -> Array:
        """Return the `Truth` of some origins, with `shown` steps of history."""
        history = self.timeline.panel.windows(self.values, origins, shown)
        parts = history, self.actual(origins), self._naive(origins), self.scales[origins, None]
        return np.concatenate(parts, axis=1, dtype=np.float32).swapaxes(1, 2)

    def actual(self, origins: Array) -> Array:  # -> [origins, horizon, targets]
        places = origins[:, None] + np.arange(1, self.horizon + 1)
        values: Array = self.values.take(places, axis=0, mode="clip")
        values[places >= self.timeline.stop_after(origins)[:, None]] = np.nan
        return values

    @functools.cached_property
    def scales(self) -> Array:  # -> [places, targets]
        """The mean absolute change over a season, in all history up to each place.

        That is the scale of Hyndman and Koehler (2006). Where it is 0 or cannot be had, the
        change from one value to the next stands in.
        """
        owners, frame = self.timeline.panel.owners, pd.DataFrame(self.values, dtype=float)
        season_before, means = frame.groupby(owners).shift(self.season), []
        for earlier in (season_before, self._latest.groupby(owners).shift()):
            changes = (frame - earlier).abs()
            total = changes.fillna(0).groupby(owners).cumsum()
            means.append(total.where(total > 0) / changes.notna().groupby(owners).cumsum())
        return means[0].fillna(means[1]).to_numpy(np.float32)

    @functools.cached_property
    def _latest(self) -> pd.DataFrame:
        return pd.DataFrame(self.values).groupby(self.timeline.panel.owners).ffill()

    @functools.cached_property
    def _latest_in_phase(self) -> Array:
        phases = np.arange(len(self.values)) % self.season
        frame = pd.DataFrame(self.values).groupby(self.timeline.panel.owners * self.season + phases)
        return frame.ffill().to_numpy()

    def _naive(self, origins: Array) -> Array:
        """Repeat the latest value at each place in the season, or else the latest of all."""
        cycle = self.timeline.panel.windows(self._latest_in_phase, origins, self.season)
        repeated = cycle[:, np.arange(self.horizon) % self.season]
        return np.where(np.isnan(repeated), self._latest.to_numpy()[origins, None], repeated)
