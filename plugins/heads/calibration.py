"""What heads calibrate with: a temperature (Guo et al., 2017), a broken line, or a stretch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Array

if TYPE_CHECKING:
    from mltk.plugins import Value

_PRIOR = 0.7  # The standard deviation of log T before any data is seen.
_EVIDENCE = 2.0  # The log-likelihood that a temperature must gain: about a 5% test.
_CELLS = 4_000_000
_ENOUGH = 30  # Misses that a step's range is set by. Neighbouring steps lend theirs.
_WIDEST = 100.0
_PRIOR_SEGMENTS = 3  # With so many, they count as much as the range that was trained.


def as_counts(weights: Array | None, size: int) -> Array:
    """Return how many examples each is worth as evidence: its weight, if that can be a count."""
    if weights is None:
        return np.ones(size)
    if weights.min() >= 1 and weights.mean() <= 10:
        return weights
    return np.asarray(weights * weights.sum() / np.square(weights).sum())  # Kish's effective size.


def fit_temperature(logits: Array, truth: Array, offsets: Array, weights: Array | None) -> float:
    """Return the T that best makes `softmax(logits / T + offsets)` the chances of `truth`.

    Without the prior, a set that is classified perfectly would drive T to 0.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    some = slice(None, None, 1 + logits.size // _CELLS)
    logits, truth, counts = logits[some], truth[some], as_counts(weights, len(truth))[some]

    def cost(log_temperature: float) -> float:
        log_chances = log_softmax(logits / np.exp(log_temperature) + offsets, axis=1)
        misfit = -counts @ log_chances[np.arange(len(truth)), truth]
        return float(misfit + (log_temperature / _PRIOR) ** 2 / 2)

    best = minimize_scalar(cost, bounds=(-3, 5), method="bounded", options={"xatol": 1e-3})
    return round(float(np.exp(best.x)), 3) if cost(0) - best.fun > _EVIDENCE else 1.0


def expected_calibration_error(confidence: Array, right: Array, weights: Array | None) -> float:
    """Return the mean gap between confidence and accuracy, over 15 bins of equal width."""
    weights = np.ones(len(right)) if weights is None else weights
    bins = np.minimum(confidence * 15, 14).astype(int)
    return float(np.abs(np.bincount(bins, weights * (confidence - right))).sum() / weights.sum())


def broken_line(x: Value, knots: Sequence[float], values: Sequence[float]) -> Value:
    """Add the nodes of `np.interp(x, knots, values)`, for float32 `[batch]`."""
    places, rises = np.array(knots, np.float32), np.diff(values).astype(np.float32)
    past = (x.unsqueeze(1) - places[:-1]) / np.diff(places)
    return past.op("Clip", 0.0, 1.0) @ rises + np.float32(values[0])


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
