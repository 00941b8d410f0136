"""95% intervals for a metric, and for the difference between two models on the same examples.

A metric that is a mean over the answers is bootstrapped. Any other is too slow to work out
thousands of times, and gets the jackknife. Answers that err together are drawn together.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mltk.core.contract.scorer import MeanMetric, Scorer
from mltk.core.onnx.ports import PERIOD, SEQUENCE, UNIT, WEIGHT, Array, Feeds

FEWEST_UNITS = 6  # Of fewer, all fall on one side by chance more than one time in twenty.
_DRAWS = 2000
_BUNDLES, _BLOCKS = 2000, 30  # The most units that are drawn, and that are left out in turn.
_MOST_CELLS = 200_000  # Of answers that are measured again for each block. Texts never are.
_Z = 1.96


def units_of(answers: Feeds) -> Array:
    """Return a number from 0 for each answer, which those that are not independent share."""
    count = len(next(iter(answers.values())))
    places = answers.get(UNIT, answers.get(SEQUENCE, np.arange(count)))
    return np.unique(places, return_inverse=True)[1]


def clustered_error(values: Array, units: Array) -> float:
    """Return the standard error of a mean, where the values of one unit are not independent."""
    return float(np.linalg.norm(np.bincount(units, values - values.mean())) / len(values))


def bundled(units: Array, most: int) -> Array:
    """Deal units at random into no more than so many."""
    count = units.max() + 1
    return units if count <= most else (np.random.default_rng(0).permutation(count) % most)[units]


def intervals(scorer: Scorer[Any], scores: Mapping[str, Any]) -> dict[str, list[float]]:
    """Return an interval for the `scores` that lead, and for those that are means."""
    means = [mean for mean in scorer.mean_metrics() if mean.name in scores]
    found = dict(zip((m.name for m in means), mean_intervals(means, scorer.answers), strict=True))
    leading = {next(iter(scores["baseline"])), scorer.leads_with}
    for name in [name for name in scores["baseline"] if name in leading - found.keys()]:
        ends = np.clip(interval([scorer], name)[1], *scorer.limits).tolist()
        found[name] = ends if len(set(ends)) > 1 else []  # A perfect score still leaves doubt.
    return {name: ends for name, ends in found.items() if ends and scores[name] is not None}


def mean_intervals(metrics: Sequence[MeanMetric], answers: Feeds) -> list[list[float]]:
    """Return each metric's interval, which is empty if there is nothing to resample."""
    ends: list[list[float]] = [[] for _ in metrics]
    for units in _groupings(answers) if metrics else ():
        means = _resampled([m.values for m in metrics], units, answers.get(WEIGHT))
        for own, metric, column in zip(ends, metrics, means.T, strict=True):
            own += _quantiles(metric.finish(column), units)
    for own, metric in zip(ends, metrics, strict=True):
        if own and metric.values.dtype == bool:  # Resampling a perfect score shows no doubt.
            share = np.average(metric.values, weights=answers.get(WEIGHT))
            own += _wilson(float(share), len(metric.values))
    return [[min(own), max(own)] if own else [] for own in ends]


def interval(models: Sequence[Scorer[Any]], metric: str) -> tuple[float | None, list[float]]:
    """Return one model's metric, or the first's less the second's, with its interval if any."""
    signs, answers = (1, -1)[: len(models)], models[0].answers
    known = [mean for model in models for mean in model.mean_metrics() if mean.name == metric]
    ends: list[float] = []
    if len(known) == len(models):
        weights = answers.get(WEIGHT)
        values = [mean.finish(np.average(mean.values, weights=weights)) for mean in known]
        for units in _groupings(answers):
            draws = _resampled([mean.values for mean in known], units, weights)
            ends += _quantiles(known[0].finish(draws) @ signs, units)
        return float(np.dot(values, signs)), [min(ends), max(ends)] if ends else []

    def measure(rows: Array | slice) -> float:
        values = [model.take(rows).metrics().get(metric) for model in models]
        return float(np.array(values, float) @ signs)

    if np.isnan(value := measure(slice(None))):
        return None, []
    slow = answers["truth"].dtype == object or sum(v.size for v in answers.values()) > _MOST_CELLS
    for units in _groupings(answers):
        count = (blocks := bundled(units, _BLOCKS)).max() + 1
        # Each block's own metric is near enough on so many answers.
        if slow and not models[0].pooled:
            spread = np.std([measure(blocks == block) for block in range(count)]) / (count - 1)
        else:
            spread = np.std([measure(blocks != block) for block in range(count)])
        reach = _student(count) * np.sqrt(count - 1) * spread
        ends += [] if np.isnan(reach) else [value - float(reach), value + float(reach)]
    return value, [min(ends), max(ends)] if ends else []


def compare(own: Scorer[Any], other: Scorer[Any], metric: str) -> dict[str, Any]:
    """Return the difference in a metric, and whether the first model is "better" or "worse"."""
    (value, ends), verdict = interval([own, other], metric), "unclear"
    if ends and units_of(own.answers).max() + 1 >= FEWEST_UNITS and (ends[0] > 0 or ends[1] < 0):
        verdict = "better" if (ends[1] < 0) == own.is_error(metric) else "worse"
    return {"metric": metric, "value": value, "interval": ends, "verdict": verdict}


def against_baseline(scorer: Scorer[Any]) -> dict[str, Any]:
    return compare(scorer, scorer.baseline(), scorer.main_metric())


def share_in_words(hits: Array, among: Array, answers: Feeds) -> str:
    """Return the share of hits among some of the answers, with its interval."""
    part = {name: values[among] for name, values in answers.items()}
    if not among.any():
        return "0"
    [ends] = mean_intervals([MeanMetric("share", hits[among])], part)
    share = np.average(hits[among], weights=part.get(WEIGHT))
    low, high = ends or _wilson(float(share), 1)
    return f"{share:.3f} (95% interval {low:.3f} to {high:.3f})"


def _wilson(share: float, count: float) -> list[float]:
    """Return Wilson's interval for a share of so many trials."""
    centre = share * count + _Z**2 / 2
    reach = _Z * (count * share * (1 - share) + _Z**2 / 4) ** 0.5
    return [max(0, centre - reach) / (count + _Z**2), min(1, (centre + reach) / (count + _Z**2))]


def _groupings(answers: Feeds) -> list[Array]:
    """Return each way in which answers err together. An interval is the widest that they give."""
    periods = [np.unique(answers[PERIOD], return_inverse=True)[1]] if PERIOD in answers else []
    return [units for units in (units_of(answers), *periods) if units.max() > 0]


def _resampled(values: Sequence[Array], units: Array, weights: Array | None) -> Array:
    """Return `[draws, len(values)]`: the mean of each of the values, on the same resamples."""
    units, weights = bundled(units, _BUNDLES), np.ones(len(units)) if weights is None else weights
    totals = np.stack([np.bincount(units, row * weights) for row in (*values, np.ones(1))])
    random, size = np.random.default_rng(0), totals.shape[1]
    counts = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(_DRAWS))
    sums = np.array([totals @ count for count in counts])
    return np.asarray(sums[:, :-1] / sums[:, -1:].clip(1e-300))


def _quantiles(draws: Array, units: Array) -> list[float]:
    """Return the percentile interval, widened as Student's is where units are few."""
    from scipy.special import ndtr

    count = units.max() + 1
    tail = ndtr(-_student(count) * np.sqrt(count / (count - 1)))
    return [float(end) for end in np.quantile(draws, [tail, 1 - tail])]


def _student(count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975))


def error_of_mean(values: Array) -> float:
    """Return the standard error of the mean of independent values."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
