"""The forecast of a series with no history, from its constant columns and the series like it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mltk.plugins import MIN_ROWS, Array, evenly_spaced
from mltk.plugins.kinds.forecast.panel import Panel

_LAUNCHES, _MANY_LAUNCHES = 5, 30  # So many show how a series begins, and how far that varies.
_LATE = 0.2  # The share of the table's span after which a series that begins is a launch.
_SAMPLE = 100_000  # Steps.
_PENALTIES = np.logspace(-3, 4, 15)
_RANKS = np.linspace(0.01, 0.99, 99)
Floats = tuple[float, ...]


@dataclass(frozen=True)
class ColdStart:
    """Two ridge regressions for one target.

        positive:  exp(level(static)) * (1 + pattern(calendar, known)) * (1 + error)
        otherwise:     level(static)  +      pattern(calendar, known)  +      error

    An error has two parts. That of the level follows Student's t, with the spread that it has when
    each series is forecast from the others alone: its own quantiles would give the series' levels
    away. The rest is how far steps lie from their series' true level.
    """

    positive: bool
    level: Floats  # The weights of `basis`, and then the intercept.
    limits: tuple[float, float]  # Of the level, so that an odd size gives no absurd forecast.
    pattern: Floats  # The weights of the calendar and the known columns, and then the intercept.
    errors: Floats  # Their percentiles.
    mean_error: float

    def error_at(self, rank: float) -> float:
        return float(np.interp(rank, _RANKS, self.errors))


def fit_cold_start(
    panel: Panel,
    values: Array,
    positive: bool,
    encoded: Mapping[str, Array],
    horizon: int,
    season: int,
) -> ColdStart | None:
    """Fit to a target's value at each place, or return None if too few series have any."""
    from scipy.stats import t as student

    places = np.flatnonzero(~np.isnan(values))
    series, owners = np.unique(panel.owners[places], return_inverse=True)
    if len(series) < MIN_ROWS:
        return None
    y, sizes = values[places].astype(float), np.bincount(owners)
    means = (np.bincount(owners, y) / sizes)[owners]
    least = 0.01 * np.median(np.abs(means)) + 1e-20

    def steps(at: Array) -> Array:
        both = [encoded[name][places[at]] for name in ("calendar", "known")]
        return np.asarray(np.nan_to_num(np.hstack([*both, np.ones((len(at), 1))])))

    some = evenly_spaced(len(y), _SAMPLE)
    deviations = (y - means) / (means.clip(least) if positive else 1)
    pattern = _ridge(steps(some)[:, :-1], deviations[some])[0]

    # A launch is judged by its first steps, and any other series by its latest.
    firsts, positions = np.cumsum(sizes) - sizes, panel.positions[places]
    launched = positions[firsts] - positions.min() > _LATE * np.ptp(positions)
    launched &= _LAUNCHES <= launched.sum() < len(series)
    ages = np.arange(len(y)) - firsts[owners]
    recent = sizes[owners] - ages <= max(horizon, 2 * season, 8)
    at = np.flatnonzero(np.where(launched[owners], ages < max(horizon, 4), recent))
    y, owners, shape = y[at], owners[at], steps(at) @ pattern
    if positive:
        shape = (1 + shape).clip(0.01)
        levels = np.log((np.bincount(owners, y) / np.bincount(owners, shape)).clip(least))
    else:
        levels = np.bincount(owners, y - shape) / np.bincount(owners)
    features = np.column_stack([basis(encoded["static"][series]), launched])
    weights, from_others = _ridge(features, levels)
    low, high = levels.mean() + 3 * levels.std() * np.array([-1, 1])

    judged = launched if launched.sum() >= _MANY_LAUNCHES else np.ones(len(series), bool)
    misses = (levels - from_others.clip(low, high))[judged]
    of_level = np.sqrt(np.mean(misses**2)) * student.ppf(_RANKS, len(misses) - 1)
    if positive:
        usual = np.exp(levels)[owners] * shape
        of_steps = np.quantile(y / usual, _RANKS)
        errors = np.outer(np.exp(of_level.clip(-20, 20)), of_steps) - 1
        mean = y.sum() / usual.sum() * np.exp(misses.clip(-20, 20)).mean() - 1
    else:
        errors = np.add.outer(of_level, np.quantile(y - levels[owners] - shape, _RANKS))
        mean = 0
    level = np.append(weights[:-2], weights[-2:].sum())  # A new series is a launch.
    limits, quantiles = (float(low), float(high)), _rounded(np.quantile(errors, _RANKS))
    return ColdStart(positive, _rounded(level), limits, _rounded(pattern), quantiles, float(mean))


def basis(static: Array) -> Array:
    """Let the level bend in each column, as the log of sales does in a shop's size."""
    return np.hstack([static, np.tanh(static), np.maximum(static, 0)])


def _ridge(features: Array, target: Array) -> tuple[Array, Array]:
    """Return the weights with the intercept last, and each row's prediction from the others."""
    from sklearn.linear_model import RidgeCV

    padded = np.column_stack([features, np.zeros(len(target))]).astype(float)  # There may be none.
    scoring = "neg_mean_squared_error"  # With any, the stored results are the predictions.
    model = RidgeCV(_PENALTIES, scoring=scoring, store_cv_results=True).fit(padded, target)
    left_out = model.cv_results_[:, np.searchsorted(_PENALTIES, model.alpha_)]
    return np.append(model.coef_[:-1], model.intercept_), left_out


def _rounded(values: Array) -> Floats:
    return tuple(float(f"{value:.7g}") for value in values)
