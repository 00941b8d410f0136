"""What the other columns most likely held on the steps that have no row, since nothing was sold.

Left empty, they would tell the model which steps are 0.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.plugins import Array, Column, fold_text, text_array, without_zeros
from mltk.plugins.kinds.forecast.columns import NO_EVENT
from mltk.plugins.kinds.forecast.panel import Panel

_SHARED = 5  # Times at which series agree, before a column is taken to be the same for all.
_COMMON = 0.1  # The share of a series' rows that its regular value has at least.
_PAUSE = 3  # Steps with no sale, through which a promotion may go on.


def likely_cells(panel: Panel, column: Column, sold: Array, gaps: Array) -> pa.Array:
    """Return a cell for each of the `gaps`. `sold` has the target of each of the table's rows.

    A holiday is what the other series have then. A promotion is over, and a price is back at its
    regular value. A column with no such value to return to stays as it was.
    """
    texts, codes = column.distinct
    places = np.flatnonzero(panel.rows.values >= 0)
    rows, series = panel.rows.values[places], panel.owners[places]
    codes, owners, after = codes[rows], panel.owners[gaps], np.searchsorted(places, gaps)
    likely, within = codes[after - 1], np.diff(series) == 0
    changes = within & (np.diff(codes) != 0)
    if not changes.any():
        return text_array(texts).take(likely)

    given = pd.DataFrame({"series": series, "code": codes, "sold": sold[rows]})
    given["begins"] = np.append(True, changes | ~within)
    regular = _regular_values(column, given).reindex(owners)
    shares = given.groupby("series")["code"].value_counts(normalize=True)
    by_chance = 1 - (shares**2).groupby("series").sum().reindex(series[1:][within])
    if changes.sum() < by_chance.sum() / 2:  # Its values last, as a campaign does.
        pauses = within & ~changes & (np.diff(places) <= _PAUSE + 1)
        regular = regular.where(~np.append(pauses, False)[after - 1])
    likely = _or_else(regular, likely)

    by_time = given.groupby(panel.positions[places].round())["code"].agg(["min", "max", "size"])
    if (by_time["size"] > 1).sum() >= _SHARED and (by_time["min"] == by_time["max"]).all():
        likely = _or_else(by_time["min"].reindex(panel.positions[gaps].round()), likely)
    return text_array(texts).take(likely)


def _regular_values(column: Column, given: pd.DataFrame) -> "pd.Series[float]":
    """Return the code that each series keeps returning to, if it has one.

    The commonest will not do: a slow seller has most of its rows on the days of promotions.
    """
    values = given.groupby(["series", "code"], as_index=False).agg(
        rows=("code", "size"), runs=("begins", "sum"), sold=("sold", "mean")
    )
    values["share"] = values["rows"] / values.groupby("series")["rows"].transform("sum")
    values = values[(values["runs"] > 1) & (values["share"] >= _COMMON)]
    is_none = [
        column.is_missing(text) or without_zeros(fold_text(text)) in NO_EVENT
        for text in column.distinct[0]
    ]
    by_series = values.groupby("series")
    values = values.assign(
        none=np.array(is_none)[values["code"]],
        slow=values["sold"] < 0.75 * by_series["sold"].transform("max"),
        covered=by_series["share"].transform("sum"),
    )
    values = values[values["none"] | (values["covered"] > 0.5)]
    best = values.sort_values(["none", "slow", "share"]).drop_duplicates("series", keep="last")
    return best.set_index("series")["code"]


def _or_else(codes: "pd.Series[float]", others: Array) -> Array:
    return np.where(codes.isna(), others, codes.fillna(0)).astype(int)
