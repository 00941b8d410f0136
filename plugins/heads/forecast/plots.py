"""The report's charts of forecasts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import BLUE, GREY, Array, Charts, OfExamples, short_names
from mltk.plugins.heads.forecast.scores import mean_of_present, scaled_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mltk.plugins.kinds.forecast.truth import Truth

_QUANTILES = {"The worst": 1, "A good": 0.25, "A typical": 0.5}  # If two coincide, the last stays.


def charts(names: Sequence[str], ends: Sequence[Array], truth: Truth) -> Charts:
    """Draw forecasts from typical to worst, and how the error grows with the step.

    `ends` has the forecast and any ends of its range, each `[windows, targets, horizon]`.
    """
    errors, labels = scaled_errors(ends[0], truth), short_names(names, 40)
    each, scored = mean_of_present(errors, 2), (~np.isnan(truth.actual)).sum(2)
    complete = np.flatnonzero(scored == scored.max())
    ranked = complete[np.argsort(each.flat[complete])]
    titles = {ranked[round(q * (len(ranked) - 1))]: title for title, q in _QUANTILES.items()}
    drawn: Charts = {}
    for place, title in reversed(titles.items()):
        at = np.unravel_index(place, each.shape)
        parts = labels[at[1]], truth.history[at], truth.actual[at], [end[at] for end in ends]
        drawn[f"{title} forecast"] = OfExamples(functools.partial(_forecast, *parts))
    by_step = mean_of_present(errors, (0, 1), np.nan)
    naive = mean_of_present(scaled_errors(truth.naive, truth), (0, 1), np.nan)
    return drawn | {"Error by step": functools.partial(_errors_by_step, by_step, naive)}


def _forecast(name: str, history: Array, actual: Array, ends: list[Array], axes: Axes) -> None:
    """Draw a series up to its origin, what came after, and the forecast with any range."""
    before, after = np.arange(1 - len(history), 1), np.arange(1, len(actual) + 1)
    axes.plot([*before, *after], [*history, *actual], ".-", color=GREY, label="actual", lw=1, ms=2)
    axes.plot(after, ends[0], _style(after), color=BLUE, label="forecast")
    if len(ends) > 1:
        axes.fill_between(after, ends[1], ends[2], color=BLUE, alpha=0.2, label="range")
    axes.set(xlabel="steps from the origin", ylabel=name)
    _finish(axes)


def _errors_by_step(errors: Array, naive: Array, axes: Axes) -> None:
    steps = np.arange(1, len(errors) + 1)
    axes.plot(steps, naive, _style(steps), color=GREY, label="seasonal naive")
    axes.plot(steps, errors, _style(steps), color=BLUE, label="forecast")
    axes.set(xlabel="steps ahead", ylabel="MASE", ylim=(0, None))
    _finish(axes)


def _style(steps: Array) -> str:
    return ".-" if len(steps) < 20 else "-"


def _finish(axes: Axes) -> None:
    """Keep the ticks to whole steps, and the legend off the lines."""
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
