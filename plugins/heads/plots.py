"""Charts that heads offer to the report. Each draws on the axes that it is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mltk.plugins import BLUE, GREY, ORANGE, Array, short_names, text_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CLASSES, _POINTS = 10, 1500


def confusion(axes: Axes, classes: Sequence[str], truth: Array, chosen: Array) -> None:
    """Draw the confusion matrix of ten classes at most. A colour is the share of a row.

    A `chosen` below 0 is no answer. Those, and the classes that are left out, get a column each.
    """
    totals = np.bincount(truth, minlength=len(classes))
    shown = _most_confused(truth, chosen, totals)
    columns = [chosen == one for one in shown]
    rest = {"other": (chosen >= 0) & ~np.isin(chosen, shown), "none": chosen < 0}
    rest = {name: rows for name, rows in rest.items() if rows[np.isin(truth, shown)].any()}
    counts = np.array(
        [[c[truth == one].sum() for c in (*columns, *rest.values())] for one in shown]
    )
    shares = counts / totals[shown, None].clip(1)
    axes.pcolormesh(*map(np.arange, counts.shape[::-1]), shares, cmap="Blues", vmin=0, vmax=1)
    size = min(9, 280 / counts.shape[1] / (1 + len(str(counts.max()))))
    for row, column in np.argwhere(counts):
        style: Any = {"color": "white" if shares[row, column] > 0.55 else "black", "size": size}
        axes.text(column, row, counts[row, column], ha="center", va="center", **style)

    across = down = short_names([classes[one] for one in shown], 18)
    widest = max(map(text_width, [*across, *rest]))
    if (widest + 1) * counts.shape[1] > 47 - max(map(text_width, down)):
        across = [str(number) for number in range(1, len(shown) + 1)]  # The names would collide.
        down = [f"{name} ({number})" for name, number in zip(down, across, strict=True)]
    axes.set_xticks(range(counts.shape[1]), [*across, *rest])
    for label in axes.get_xticklabels()[len(shown) :] if len(shown) > 5 else ():
        label.set_rotation(90)
    axes.set_yticks(range(len(shown)), down)
    some = f"true: {len(shown)} of {len(classes):,} classes"
    axes.set(xlabel="predicted", ylabel=some if len(shown) < len(classes) else "true")
    axes.invert_yaxis()


def _most_confused(truth: Array, chosen: Array, totals: Array) -> Array:
    """Return the classes of the commonest mistakes, and then the commonest classes, in order."""
    wrong = np.stack([truth, chosen], 1)[(truth != chosen) & (chosen >= 0)]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    ranked = [
        *pairs[np.argsort(-counts, kind="stable")].ravel(),
        *np.argsort(-totals, kind="stable"),
    ]
    return np.sort(list(dict.fromkeys(ranked))[:_CLASSES])


def precision_recall(
    axes: Axes, chances: Array, is_positive: Array, weights: Array, point: Mapping[str, Any]
) -> None:
    """Draw what each threshold would give. `point` has the chosen one's metrics."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(is_positive, chances, sample_weight=weights)
    some = slice(None, -1, 1 + len(recall) // _POINTS)  # The last point has no threshold.
    axes.plot(recall[some], precision[some], color=BLUE, label="each threshold")
    share = np.average(is_positive, weights=weights)
    axes.axhline(share, color=GREY, linestyle=":", label="guessing")
    chosen = f"chosen: {point['threshold']:g}"
    axes.plot(point["recall"] or 0, point["precision"] or 0, "o", color=ORANGE, label=chosen)
    [name] = short_names([point["positive"]], 30)
    axes.set(xlabel=f"recall of “{name}”", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend(loc="lower left")


def lift(axes: Axes, chances: Array, is_positive: Array, weights: Array) -> None:
    """Draw how many times more positives there are among the likeliest than among all."""
    order = np.argsort(-chances, kind="stable")
    flagged, found = weights[order].cumsum(), (weights * is_positive)[order].cumsum()
    some = slice(min(max(10, len(order) // 100), len(order) // 2), None, 1 + len(order) // _POINTS)
    lifts = found / flagged / (found[-1] / flagged[-1])
    axes.plot(100 * flagged[some] / flagged[-1], lifts[some], color=BLUE, label="the model")
    axes.axhline(1, color=GREY, linestyle=":", label="guessing")
    axes.set(xlabel="% flagged, likeliest first", ylabel="precision over the share of positives")
    axes.set(xlim=(0, 100), ylim=(0, None))
    axes.legend()


def calibration(
    axes: Axes, stated: Array, actual: Array, least: int, labels: Sequence[str]
) -> None:
    """Draw the mean of what came against the mean that was stated, in groups of `least` or more."""
    parts = np.array_split(np.argsort(stated), int(np.clip(len(actual) // least, 2, 10)))
    x, y = ([values[part].mean() for part in parts if len(part)] for values in (stated, actual))
    axes.axline((x[0], x[0]), slope=1, color=GREY, linestyle=":", label="perfect")
    axes.plot(x, y, "o-", color=BLUE, label="groups of equal size")
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.legend()


def residuals(axes: Axes, predicted: Array, truth: Array) -> None:
    some = slice(None, None, 1 + len(truth) // _POINTS)
    axes.axhline(0, color=GREY, linestyle=":")
    axes.plot(predicted[some], (truth - predicted)[some], ".", color=BLUE, alpha=0.5, markersize=4)
    axes.set(xlabel="predicted", ylabel="true less predicted")


def residual_bands(axes: Axes, predicted: Array, truth: Array) -> None:
    """Draw the middle and the spread of the errors, in groups of equal size by prediction."""
    parts = np.array_split(np.argsort(predicted), int(np.clip(len(truth) // 20, 1, 12)))
    centres = [predicted[part].mean() for part in parts]
    ranks = [0.1, 0.25, 0.5, 0.75, 0.9]
    errors = np.array([np.quantile((truth - predicted)[part], ranks) for part in parts]).T
    axes.axhline(0, color=GREY, linestyle=":")
    axes.vlines(centres, errors[0], errors[4], color=BLUE, alpha=0.4, label="80% of a group")
    axes.vlines(centres, errors[1], errors[3], color=BLUE, linewidth=4, label="half of it")
    axes.plot(centres, errors[2], "o", color=ORANGE, label="median")
    axes.set(xlabel="predicted", ylabel="true less predicted")
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        borderaxespad=0,
        columnspacing=0.8,
        handlelength=0.8,
        handletextpad=0.4,
    )


def histogram(axes: Axes, values: Array, label: str) -> None:
    axes.hist(values.astype(float), 30, color=BLUE)
    axes.set(xlabel=label, ylabel="validation examples")


def first_hits(axes: Axes, hits: Array) -> None:
    """Draw at which rank queries first find a relevant document, from `[queries, ranks]` flags."""
    depth = hits.shape[1]
    counts = np.bincount(np.where(hits.any(1), hits.argmax(1), depth), minlength=depth + 1)
    axes.bar([*map(str, range(1, depth + 1)), "none"], counts, color=[*[BLUE] * depth, ORANGE])
    axes.set(xlabel="rank", ylabel="validation queries")


def ranges(axes: Axes, predicted: Array, truth: Array, lower: Array, upper: Array) -> None:
    """Draw up to 100 examples' ranges in order of prediction, with the truth on each."""
    rows = np.argsort(predicted)[:: 1 + (len(truth) - 1) // 100]
    places, inside = np.arange(len(rows)), ((lower <= truth) & (truth <= upper))[rows]
    axes.vlines(places, lower[rows], upper[rows], color=GREY, alpha=0.6, label="range")
    for chosen, colour, label in ((inside, BLUE, "truth inside"), (~inside, ORANGE, "outside")):
        axes.plot(places[chosen], truth[rows][chosen], ".", color=colour, label=label)
    axes.set(xlabel="examples, in order of prediction", ylabel="value", xticks=[])
    axes.legend()
