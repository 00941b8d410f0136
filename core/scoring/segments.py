"""Scores for each part of the examples that a column marks out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mltk.core.contract.scorer import Scorer
from mltk.core.data.privacy import BY_ROWS
from mltk.core.errors import silenced
from mltk.core.io.categories import Matcher, count_categories, in_order
from mltk.core.io.dates import read_dates
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Column
from mltk.core.io.timestamps import holds_dates
from mltk.core.onnx.ports import Array

_FEW, _RANGES = 24, 5  # More numbers or dates than the first are put into so many ranges.


def segments(
    column: Column, most: int = 100, least: int = 1, allowed: Sequence[str] = ()
) -> dict[str, Array]:
    """Return a mask for each value or range. The `most` commonest with `least` rows are named.

    If some names are `allowed`, no other is.
    """
    with silenced():
        counts, dated = count_categories(column), holds_dates(column)
        measured = read_dates(column) if dated else read_numbers(column)
    values, present = measured.values, column.present()
    ordered = not measured.wrong.any() and not np.isnan(values).all()
    if ordered and len(counts) > min(_FEW, most):
        present = ~np.isnan(values)
        masks = _ranges(values, present, dated)
    else:
        names = in_order([name for name, count in counts.most_common(most) if count >= least])
        if allowed:
            matcher = Matcher(allowed)
            names = [name for name in names if matcher.find(name) >= 0]
        positions = Matcher(list(counts)).positions(column)
        places = {name: place for place, name in enumerate(counts)}
        masks = {name: positions == places[name] for name in names}
        if ordered:
            masks = dict(sorted(masks.items(), key=lambda item: values[item[1].argmax()]))
    others = present & ~np.any([np.zeros(len(present), bool), *masks.values()], axis=0)
    masks |= {"(others)": others, "(missing)": ~present}
    return {name: mask for name, mask in masks.items() if mask.sum() >= least}


def _ranges(values: Array, present: Array, dated: bool) -> dict[str, Array]:
    def text(value: float) -> str:
        if dated:
            return str(np.datetime64(round(value * 1440), "m")).removesuffix("T00:00")
        return f"{value:,.10g}"

    cuts = np.unique(np.quantile(values[present], np.arange(1, _RANGES) / _RANGES, method="lower"))
    cuts = BY_ROWS.quantiles(values, cuts)  # They are written in the report.
    cuts = cuts[(values[present].min() <= cuts) & (cuts < values[present].max())]
    if not dated and (cuts % 1).any():
        short = np.unique([float(f"{cut:.3g}") for cut in cuts])
        cuts = short if len(short) == len(cuts) else cuts
    if not len(cuts):
        return {"all": present}
    ends, bins = list(map(text, cuts)), np.searchsorted(cuts, values)
    names = [
        f"up to {ends[0]}",
        *map("over {}, up to {}".format, ends, ends[1:]),
        f"over {ends[-1]}",
    ]
    return {name: present & (bins == place) for place, name in enumerate(names)}


def scores_by(scorer: Scorer[Any], masks: dict[str, Array]) -> dict[str, dict[str, Any]]:
    """Return each segment's number of examples, and its metrics."""
    names, rows = list(scorer.metrics()), {}
    for segment, mask in masks.items():
        scores = scorer.take(mask).metrics()
        rows[segment] = {"examples": int(mask.sum()), **{name: scores.get(name) for name in names}}
    return rows
