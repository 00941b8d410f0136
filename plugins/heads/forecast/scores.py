"""The arithmetic of judging forecasts. A value that is NaN is not scored."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Array, Metrics

if TYPE_CHECKING:
    from mltk.plugins.kinds.forecast.truth import Truth

_ENOUGH = 30  # Misses that a step's range is set by. Neighbouring steps lend theirs.
_WIDEST = 100.0
_PRIOR_SEGMENTS = 3  # With so many, they count as much as the range that was trained.


def metrics(actual: Array, scale: Array, forecast: Array, *ends: Array) -> Metrics:
    """Return the scores of the M4 competition (sMAPE is from 0 to 200), and those of any range."""
    error = np.abs(forecast - actual)
    size = (np.abs(forecast) + np.abs(actual)).clip(1e-30)
    each = {"mase": error / scale, "smape": 200 * error / size, "mae": error, "rmse": error**2}
    if ends:
        lower, upper = ends
        inside = (lower <= actual) & (actual <= upper)
        each |= {"coverage": inside + 0 * error, "mean_width": upper - lower + 0 * error}
    means = {name: float(mean_of_present(values, None, np.nan)) for name, values in each.items()}
    means["rmse"] **= 0.5
    return {name: None if math.isnan(mean) else mean for name, mean in means.items()}


def scaled_errors(forecast: Array, truth: Truth) -> Array:
    """Return the terms of MASE, as `[windows, targets, steps]`."""
    return np.asarray(np.abs(forecast - truth.actual) / truth.scale)


def mean_of_present(values: Array, axis: int | tuple[int, ...] | None, empty: float = 0) -> Array:
    counts = (~np.isnan(values)).sum(axis)
    return np.where(counts > 0, np.nansum(values, axis) / np.maximum(counts, 1), empty)


def conformal(misses: Array, coverage: float, segments: int) -> tuple[tuple[float, ...], ...]:
    """Return, by target and step, the multiple of a range that holds `coverage` of the values.

    `misses` is `[windows, targets, steps]`: the multiple that each value needed. Windows that
    overlap miss together, so the evidence is counted in `segments` that do not.

    A few segments say little, so the multiple is drawn towards that which a range needs whose
    width was itself judged from few: the ratio of Student's quantile to the normal one.
    """
    from scipy.special import ndtri, stdtrit

    _, targets, steps = misses.shape
    around = math.ceil(_ENOUGH / (1 - coverage) / segments / 2 - 0.5)
    prior = stdtrit(_PRIOR_SEGMENTS, (1 + coverage) / 2) / ndtri((1 + coverage) / 2)
    weight, result = segments / (segments + _PRIOR_SEGMENTS), np.full((targets, steps), prior)
    for target in range(targets):
        for step in range(0, steps, stride := 1 + around // 4):
            near = misses[:, target, max(0, step - around) : step + stride + around]
            if len(near := near[~np.isnan(near)]):
                needed = np.clip(np.quantile(near, coverage, method="inverted_cdf"), 0.01, _WIDEST)
                result[target, step : step + stride] = needed**weight * prior ** (1 - weight)
    return tuple(map(tuple, result.round(4).tolist()))
