"""Scores and draws forecasts. A value that is NaN is not scored."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    BLUE,
    GREY,
    SEQUENCE,
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    OfExamples,
    Scorer,
    short_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mltk.plugins.heads.forecast import Forecast  # noqa: F401
    from mltk.plugins.kinds.forecast.truth import Truth

_QUANTILES = {"The worst": 1, "A good": 0.25, "A typical": 0.5}  # If two coincide, the last stays.


class ForecastScorer(Scorer["Forecast"]):
    """Its arrays are `[windows, targets, horizon]`."""

    judged_by = "mase"

    @functools.cached_property
    def _known(self) -> Truth:
        return self.head.unpack(self.truth)

    @functools.cached_property
    def _ends(self) -> list[Array]:
        """The forecast, and any ends of its range."""
        return self.head.stacked(self.answers)

    @functools.cached_property
    def scaled_errors(self) -> Array:
        """The terms of MASE."""
        return np.asarray(np.abs(self._ends[0] - self._known.actual) / self._known.scale)

    def metrics_of(self, part: Any = ...) -> Metrics:
        """Return the scores of the M4 competition (sMAPE is 0 to 200), and those of any range."""
        actual, forecast, *ends = (values[part] for values in (self._known.actual, *self._ends))
        error = np.abs(forecast - actual)
        smape = 200 * error / (np.abs(forecast) + np.abs(actual)).clip(1e-30)
        each = {"mase": self.scaled_errors[part], "smape": smape, "mae": error, "rmse": error**2}
        if ends:
            lower, upper = ends
            inside = (lower <= actual) & (actual <= upper)
            each |= {"coverage": inside + 0 * error, "mean_width": upper - lower + 0 * error}
        means = {name: float(_mean(values, None, np.nan)) for name, values in each.items()}
        means["rmse"] **= 0.5
        scores = {name: None if math.isnan(mean) else mean for name, mean in means.items()}
        return {"rmse": scores["rmse"]} | scores if self.head.squared else scores

    def baseline(self) -> Self:
        naive = self._known.naive
        reach = np.array(self.head.naive_reach or 0) * np.nan_to_num(self._known.scale)
        trivial = self.head.by_name([naive, naive - reach, naive + reach])
        return replace(self, answers=self.answers | trivial)

    def details(self) -> dict[str, Any]:
        horizon, targets, trivial = self.head.horizon, self.head.names, self.baseline()

        def row(part: Any) -> Metrics:
            name, naive = next(iter(trivial.metrics_of(part).items()))
            return self.metrics_of(part) | {f"baseline_{name}": naive}

        steps = np.array_split(np.arange(horizon), min(horizon, 6))
        names = (" to ".join(map(str, np.unique(own[[0, -1]] + 1))) for own in steps)
        tables = {
            "per_step": {n: row(np.s_[:, :, own]) for n, own in zip(names, steps, strict=True)}
        }
        if len(targets) > 1:
            tables["per_target"] = {name: row(np.s_[:, n]) for n, name in enumerate(targets)}
        return tables

    def mean_metrics(self) -> list[MeanMetric]:
        """Weigh each window by its scored values, so that the mean is that of `metrics`."""
        mean_count = max(1, (~np.isnan(self.scaled_errors)).sum()) / len(self.scaled_errors)
        return [MeanMetric("mase", np.nansum(self.scaled_errors, (1, 2)) / mean_count)]

    def rank(self) -> tuple[Array, Feeds]:
        """Rank only the worst origin of each segment, since its neighbours repeat its errors."""
        errors = _mean(self.scaled_errors, (1, 2))
        order = np.argsort(-errors, kind="stable")
        worst = order[np.unique(self.answers[SEQUENCE][order], return_index=True)[1]]
        return np.where(np.isin(np.arange(len(errors)), worst), errors, 0), {"mase": errors}

    def difference(self, other: Feeds) -> float:
        given, wanted = np.array(self.head.stacked(other)), np.array(self._ends)
        size = np.abs(wanted).max(axis=(0, 3), keepdims=True) + self.head.size + 1e-20
        return float((np.abs(given - wanted) / size).max())

    def charts(self) -> Charts:
        """Draw forecasts from typical to worst, and how the error grows with the step."""
        each, scored = _mean(self.scaled_errors, 2), (~np.isnan(self._known.actual)).sum(2)
        complete = np.flatnonzero(scored == scored.max())
        ranked = complete[np.argsort(each.flat[complete])]
        titles = {ranked[round(q * (len(ranked) - 1))]: title for title, q in _QUANTILES.items()}
        drawn: Charts = {}
        for place, title in reversed(titles.items()):
            at = np.unravel_index(place, each.shape)
            drawn[f"{title} forecast"] = OfExamples(functools.partial(self._draw_forecast, at))
        return drawn | {"Error by step": self._draw_errors}

    def _draw_forecast(self, at: Any, axes: Axes) -> None:
        """Draw a series up to its origin, what came after, and the forecast with any range."""
        history, actual = self._known.history[at], self._known.actual[at]
        forecast, *ends = (end[at] for end in self._ends)
        steps, after = np.arange(1 - len(history), len(actual) + 1), np.arange(1, len(actual) + 1)
        axes.plot(steps, [*history, *actual], ".-", color=GREY, label="actual", lw=1, ms=2)
        axes.plot(after, forecast, _style(after), color=BLUE, label="forecast")
        if ends:
            axes.fill_between(after, ends[0], ends[1], color=BLUE, alpha=0.2, label="range")
        axes.set(xlabel="steps from the origin", ylabel=short_names(self.head.names, 40)[at[1]])
        _finish(axes)

    def _draw_errors(self, axes: Axes) -> None:
        steps = np.arange(1, self.head.horizon + 1)
        for own, colour, label in (
            (self.baseline(), GREY, "seasonal naive"),
            (self, BLUE, "forecast"),
        ):
            errors = _mean(own.scaled_errors, (0, 1), np.nan)
            axes.plot(steps, errors, _style(steps), color=colour, label=label)
        axes.set(xlabel="steps ahead", ylabel="MASE", ylim=(0, None))
        _finish(axes)


def _mean(values: Array, axis: int | tuple[int, ...] | None, empty: float = 0) -> Array:
    """Return the mean of the values that are present, or `empty` where none is."""
    counts = (~np.isnan(values)).sum(axis)
    return np.where(counts > 0, np.nansum(values, axis) / np.maximum(counts, 1), empty)


def _style(steps: Array) -> str:
    return ".-" if len(steps) < 20 else "-"


def _finish(axes: Axes) -> None:
    """Keep the ticks to whole steps, and the legend off the lines."""
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
