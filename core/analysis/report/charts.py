"""The report's charts. pyplot is not used, so a user's own figures and backend are left alone."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, MaxNLocator

from mltk.core.analysis.report.markup import Safe, image, tag
from mltk.core.scoring.charts import BLUE, GREY, ORANGE

History = Sequence[Mapping[str, float]]
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser sets the text, in whatever script it is.
    "text.parse_math": False,  # A class may be called $5-$10.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


def chart(title: str, draw: Callable[..., None], *values: Any) -> Safe:
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        # At this size, its text is still 10 pixels high on a phone.
        figure = Figure((4.0, 3.2), layout="constrained")
        draw(axes := figure.add_subplot(), *values)
        _space_ticks(axes)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return tag("figure", tag("figcaption", title), image(file.getvalue(), "svg+xml", title))


def _space_ticks(axes: Axes) -> None:
    """Give large numbers their commas, and long ones the room that they take."""
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if isinstance(axis.get_major_locator(), AutoLocator):
            if 10_000 <= max(-low, high) < 1e10 and high - low > 10:
                axis.set_major_formatter("{x:,.0f}")
            labels = axis.get_major_formatter().format_ticks(axis.get_ticklocs().tolist())
            width = max(map(len, labels))
            if axis is axes.xaxis and width > 3:
                axis.set_major_locator(MaxNLocator(max(2, 28 // width), steps=[1, 2, 2.5, 5, 10]))


def loss_curves(axes: Axes, history: History) -> None:
    if "train_loss" in history[0]:
        _plot(axes, history, "train_loss", color=BLUE, label="training")
    _plot(axes, history, "valid_loss", color=ORANGE, label="validation")
    best = min(history, key=lambda line: line.get("valid_loss", np.inf))
    axes.axvline(best["epoch"], color=GREY, linestyle=":", label="lowest")
    axes.legend()


def rate_curve(axes: Axes, history: History) -> None:
    _plot(axes, history, "learning_rate", color=BLUE)
    axes.set(ylim=(0, 1.1 * max(line["learning_rate"] for line in history) or 1))


def _plot(axes: Axes, history: History, key: str, **style: Any) -> None:
    epochs, values = ([line.get(name, np.nan) for line in history] for name in ("epoch", key))
    axes.plot(epochs, values, "-" if len(history) > 20 else ".-", **style)
    axes.set(xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
