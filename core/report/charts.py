"""The report's charts. pyplot is not used, so a user's own figures and backend are left alone."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mltk.core.errors import printable
from mltk.core.report.markup import Safe, image
from mltk.core.tensors import Array

History = Sequence[Mapping[str, float]]
_BLUE, _ORANGE, _GREY = "#2667c9", "#e07b26", "#8a8f98"
_CLASSES, _POINTS = 20, 1500
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser sets the text, in whatever script it is.
    "text.parse_math": False,  # A class may be called $5-$10.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
}


def chart(title: str, draw: Callable[..., None], *values: Any) -> Safe:
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((4.8, 3.6), layout="constrained")
        draw(figure.add_subplot(title=title), *values)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return image(file.getvalue(), "svg+xml", title)


def loss_curves(axes: Axes, history: History) -> None:
    epochs = [line["epoch"] for line in history]
    for key, label, colour in (
        ("train_loss", "training", _BLUE),
        ("valid_loss", "validation", _ORANGE),
    ):
        axes.plot(
            epochs,
            [line.get(key, np.nan) for line in history],
            "-" if len(epochs) > 20 else ".-",
            color=colour,
            label=label,
        )
    best = min(history, key=lambda line: line.get("valid_loss", np.inf))
    axes.axvline(best["epoch"], color=_GREY, linestyle=":", label="best epoch")
    axes.set(xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def rate_curve(axes: Axes, history: History) -> None:
    rates = [line["learning_rate"] for line in history]
    axes.plot(
        [line["epoch"] for line in history], rates, "-" if len(rates) > 20 else ".-", color=_BLUE
    )
    axes.set(xlabel="epoch", ylim=(0, 1.1 * max(rates) or 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def confusion(axes: Axes, classes: Sequence[str], truth: Array, chosen: Array) -> None:
    """Of the 20 commonest classes. The colour is the share of a row."""
    shown = np.sort(
        np.argsort(-np.bincount(truth, minlength=len(classes)), kind="stable")[:_CLASSES]
    )
    counts = np.array([np.bincount(chosen[truth == one], minlength=len(classes)) for one in shown])
    shares, counts = (counts / counts.sum(1, keepdims=True).clip(1))[:, shown], counts[:, shown]
    axes.pcolormesh(*[np.arange(len(shown))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour, size = (
            "white" if shares[row, column] > 0.55 else "black",
            9 if len(shown) < 9 else 5.5,
        )
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, size=size
        )
    names = [_short(classes[one], 16) for one in shown]
    slanted: Any = {"rotation": 45, "ha": "right"} if len("".join(names)) > 40 else {}
    axes.set_xticks(range(len(shown)), names, **slanted)
    axes.set_yticks(range(len(shown)), names)
    axes.tick_params(labelsize=9 if len(shown) < 13 else 7)
    axes.set(xlabel="predicted", ylabel="true")
    axes.invert_yaxis()


def calibration(axes: Axes, confidence: Array, right: Array) -> None:
    parts = np.array_split(np.argsort(confidence), int(np.clip(len(right) // 20, 2, 10)))
    said, found = (
        [values[part].mean() for part in parts if len(part)] for values in (confidence, right)
    )
    low = max(0, min(*said, *found) - 0.05)
    axes.plot([low, 1], [low, 1], color=_GREY, linestyle=":", label="perfect")
    axes.plot(said, found, "o-", color=_BLUE, label="groups of equal size")
    axes.set(xlabel="probability given to the prediction", ylabel="share that was right")
    axes.legend()


def residuals(axes: Axes, predicted: Array, truth: Array) -> None:
    some = slice(None, None, 1 + len(truth) // _POINTS)
    axes.axhline(0, color=_GREY, linestyle=":")
    axes.plot(predicted[some], (truth - predicted)[some], ".", color=_BLUE, alpha=0.5, markersize=4)
    axes.set(xlabel="predicted", ylabel="true less predicted")


def mean_by_prediction(axes: Axes, predicted: Array, truth: Array) -> None:
    parts = np.array_split(np.argsort(predicted), int(np.clip(len(truth) // 10, 2, 10)))
    said, found = (
        [values[part].mean() for part in parts if len(part)] for values in (predicted, truth)
    )
    axes.axline((said[0], said[0]), slope=1, color=_GREY, linestyle=":", label="perfect")
    axes.plot(said, found, "o-", color=_BLUE, label="groups of equal size")
    axes.set(xlabel="mean prediction", ylabel="mean true value")
    axes.legend()


def histogram(axes: Axes, values: Array, label: str) -> None:
    axes.hist(values.astype(float), 30, color=_BLUE)
    axes.set(xlabel=label, ylabel="validation examples")


def bars(axes: Axes, values: Mapping[str, float], label: str) -> None:
    ranked = sorted(values.items(), key=lambda item: item[1])[-15:]
    axes.barh(range(len(ranked)), [value for _, value in ranked], color=_BLUE)
    axes.set_yticks(range(len(ranked)), [_short(name, 24) for name, _ in ranked])
    axes.set(xlabel=label)


def _short(text: str, most: int) -> str:
    return printable(text if len(text) <= most else f"{text[: most - 1]}…")
