"""Chooses the origins of forecasts: the last steps of history that each is made from."""

import math
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, evenly_spaced
from mltk.plugins.kinds.forecast.panel import Panel

TRAINING, VALIDATION, TESTING = 25_000, 4000, 20_000  # The most forecasts that a part lists.
_SEGMENTS = 200  # Of one horizon each. So many, over all series, give a steady score.
_SHARE = 0.2  # Of a series. No more is held out, unless one horizon is more.
_FEW = 20  # With fewer origins, those whose horizon passes the end are scored too.


@dataclass(frozen=True)
class Timeline:
    """The context of a forecast's examples, whose `items` are origins.

    Training ends at `cuts`, a place for each series that has a target. A window is scored no
    further than the next of `stops`, so that none reaches from one part into the next.
    """

    panel: Panel
    cuts: Array
    stops: Array

    @staticmethod
    def of(panel: Panel, *cuts: Array) -> "Timeline":
        ends = panel.spans[1]
        return Timeline(panel, cuts[0] if cuts else ends, np.unique(np.concatenate([*cuts, ends])))

    def stop_after(self, origins: Array) -> Array:
        return np.asarray(self.stops[np.searchsorted(self.stops, origins + 1, "right")])

    def segments(self, origins: Array, horizon: int) -> Array:
        """Number each origin's segment, one horizon long. The errors within one are much alike."""
        stops = self.stop_after(origins)
        return np.asarray(stops - 1 - (stops - 2 - origins) // horizon * horizon)

    @property
    def training(self) -> Array:
        """The places before the cuts that have a target."""
        return between(self.panel, self.panel.spans[0], self.cuts)

    def trainable(self, season: int) -> Array:
        """Return the origins before the cuts that have a season of history, or half of it all."""
        starts = self.panel.spans[0]
        least = np.minimum(max(season, 3), (self.cuts - starts - 1) // 2)
        return between(self.panel, starts + least, self.cuts - 1)

    def as_trained(self, origins: Array, season: int) -> Array:
        """Return positions among `origins`, with others drawn for those too early to train on.

        A forecast from a value or two is so poor that it would swamp any score of training.
        """
        usable = np.isin(origins, self.trainable(season))
        early = ~usable & np.isin(origins, between(self.panel, self.panel.spans[0], self.cuts - 1))
        positions = np.arange(len(origins))
        if usable.any():
            positions[early] = np.random.default_rng(0).choice(positions[usable], early.sum())
        return positions


def held_out(lengths: Array, horizon: int, least: int, share: float | None = None) -> Array:
    """Return how many of each series' last steps to score: `least` horizons, if it has them."""
    if share is not None:
        return np.asarray(np.minimum(np.ceil(share * lengths), lengths - 1), int)
    wanted = horizon * max(least, math.ceil(_SEGMENTS / len(lengths)))
    return np.asarray(np.minimum(wanted, np.maximum(horizon, _SHARE * lengths)), int)


def cut_before(panel: Panel, places: Array) -> Array:
    """Move cuts back to just after a value, so that a forecast can be made from each."""
    return np.asarray(panel.observed[np.searchsorted(panel.observed, places) - 1] + 1)


def after_leading(panel: Panel, leading: Array) -> Array:
    """Return the place after each series' first values, which the mask `leading` marks."""
    after, places = panel.spans[0].copy(), panel.observed[leading[panel.observed]]
    np.maximum.at(after, np.searchsorted(panel.spans[1], places, "right"), places + 1)
    return after


def between(panel: Panel, starts: Array, stops: Array) -> Array:
    """Return the places with a target in each series' stretch from `starts` up to `stops`."""
    observed = panel.observed
    series = np.searchsorted(panel.spans[1], observed, "right")
    return np.asarray(observed[(observed >= starts[series]) & (observed < stops[series])])


def rolling(
    panel: Panel, cuts: Array, stops: Array, horizon: int, most: int, *, partial: bool = False
) -> Array:
    """Return up to `most` origins whose horizons lie from `cuts` up to `stops`.

    Each series has the last value before its cut, however short the stretch. `partial` allows
    more origins whose horizons are cut short, if there would be few.
    """
    first = np.where(cuts < stops, cuts - 1, stops)
    origins = between(panel, first, np.minimum(stops, np.maximum(first + 1, stops - horizon)))
    if partial and len(origins) < _FEW:
        origins = between(panel, first, stops - 1)
    return thinned(origins, most)


def thinned(origins: Array, most: int) -> Array:
    """Return up to `most` origins from all over. An even stride would keep to one time of day."""
    if len(origins) <= most:
        return origins
    edges = evenly_spaced(len(origins), most + 1)
    return np.asarray(origins[np.random.default_rng(0).integers(edges[:-1], edges[1:])])


def most_windows(horizon: int, targets: int, forecasts: int) -> int:
    """Return how many origins give about so many `forecasts`, or fewer if the horizon is long."""
    return max(32, min(forecasts, 100 * forecasts // horizon) // targets)
