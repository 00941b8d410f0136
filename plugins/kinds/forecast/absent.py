"""What a step with no row means: that nothing was sold, or that nothing is known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.plugins import (
    Array,
    Column,
    InputError,
    counted,
    fold_text,
    listing,
    read_numbers,
    text_array,
    without_zeros,
)
from mltk.plugins.kinds.forecast import Absent
from mltk.plugins.kinds.forecast.columns import NO_EVENT
from mltk.plugins.kinds.forecast.panel import Panel

_SOME, _MANY = 0.05, 0.1  # Shares of a series' steps. Holidays take up to 7% of business days.
_SCATTERED = 5  # Gaps. Fewer are outages, however long.
PATIENCE = 24  # Steps with no row after which a series may have ended.
_SPARSEST, _SMALL = 200, 2_000_000  # Steps for each row, in a table of more steps than _SMALL.
_SHARED = 5  # Times at which series agree, before a column is taken to be the same for all.
_COMMON = 0.1  # The share of a series' rows that its regular value has at least.
_PAUSE = 3  # Steps with no sale, through which a promotion may go on.


def infer(panel: Panel, targets: Sequence[str], advice: str) -> Absent | None:
    """Return what the data shows, or None if few steps lack a row. Refuse if it cannot be told."""
    columns, gaps = [panel.reindex(_values(panel, name)) for name in targets], _gaps(panel)
    # An export that writes zeros leaves none out. Returns are far rarer than sales.
    if any(
        (own == 0).sum() > len(gaps) / 10 or (own < 0).sum() > (own > 0).sum() / 4
        for own in columns
    ):
        return "unknown"
    if _are_scattered(panel, gaps, _SOME) and all(_are_counts(panel, own, gaps) for own in columns):
        return "zero"
    if _are_scattered(panel, gaps, _MANY):
        raise unclear(panel, targets, advice)
    return None


def as_trained(
    panel: Panel, targets: Sequence[str], meaning: Absent | None, patience: int | None
) -> Panel:
    """Give later data's absent steps training's `meaning`. With none, they must not matter."""
    advice = "Training's data did not show which: give them rows, with 0 or with an empty cell."
    if meaning is None and len(panel.observed) and infer(panel, targets, advice) == "zero":
        raise unclear(panel, targets, advice)
    return with_zeros(panel, targets, patience) if meaning == "zero" else panel


def unclear(panel: Panel, targets: Sequence[str], advice: str) -> InputError:
    gaps = _gaps(panel)
    [[first]] = panel.times_after(gaps[:1] - 1, 1)
    return InputError(
        f"{panel.table.source} has no row for {counted(len(gaps), 'step')}, such as {first} in "
        f"{panel.some_series(gaps[:1] - 1)}. {listing(targets)} could be 0 there, or unknown. "
        + advice
    )


def _values(panel: Panel, name: str) -> Array:
    return read_numbers(panel.table[name]).values


def _gaps(panel: Panel) -> Array:
    """Return the places with no row that lie between two values of a series."""
    (starts, ends), gaps = panel.spans, np.flatnonzero(panel.rows.values < 0)
    return np.asarray(gaps[np.searchsorted(starts, gaps) > np.searchsorted(ends, gaps)])


def _are_counts(panel: Panel, values: Array, gaps: Array) -> bool:
    """Tell whether values are whole and never 0, and within reach of 0 where the gaps begin."""
    places = np.flatnonzero(~np.isnan(values))
    counts, owners, size = values[places], panel.owners[places], len(panel.rows)
    if not len(counts) or (counts % 1).any() or (counts == 0).any():
        return False
    packs, within = np.zeros(size, np.int64), np.diff(owners) == 0
    np.gcd.at(packs, owners, counts.clip(-(2**53), 2**53).astype(np.int64))
    changes = np.bincount(owners[1:][within], np.abs(np.diff(counts))[within], size)
    usual = np.maximum(packs, changes / np.bincount(owners[1:][within], minlength=size).clip(1))
    before = np.searchsorted(places, gaps) - 1
    return bool((counts[before] <= 3 * usual[owners[before]]).mean() > 0.75)


def _are_scattered(panel: Panel, gaps: Array, share: float) -> bool:
    """Tell whether series that lack this share of their rows do so at several times."""
    shares = np.bincount(panel.owners[gaps], minlength=len(panel.rows)) / panel.rows.lengths
    firsts = gaps[(panel.rows.values[gaps - 1] >= 0) & (shares[panel.owners[gaps]] > share)]
    return len(np.unique(panel.positions[firsts].round())) >= _SCATTERED


def silences(panel: Panel) -> Array:
    """Return the steps from each series' last value to the latest of any series."""
    lasts = panel.positions[panel.spans[1] - 1]
    return np.asarray((lasts.max(initial=-np.inf) - lasts).round(), int)


def has_ended(panel: Panel, patience: int = PATIENCE) -> Array:
    """Mask the series that have been silent far longer than they ever were before."""
    (starts, ends), silent = panel.spans, silences(panel)
    series = np.searchsorted(ends, panel.observed, "right")
    longest = np.zeros(len(ends), int)
    np.maximum.at(longest, series[1:], np.diff(panel.observed) * (np.diff(series) == 0))
    expected = np.bincount(series, minlength=len(ends)) * silent / (ends - starts + silent)
    return np.asarray((silent >= patience) & (silent > 3 * longest) & (expected > 3))


def _present(panel: Panel) -> float:
    """Return the position of the latest step that is over.

    If rows with no target come later, it is the step before those, unless the whole table would
    then have been silent for longer than ever before.
    """
    busy = np.unique(panel.positions[panel.observed].round())
    later = panel.positions[panel.rows.values >= 0].round()
    pause = later[later > busy[-1]].min(initial=np.inf) - busy[-1]
    latest = panel.positions[panel.observed].max()
    return float(latest + (pause - 1 if pause <= np.diff(busy).max(initial=1) else 0))


def with_zeros(panel: Panel, targets: Sequence[str], patience: int | None) -> Panel:
    """Give each step with no row one with a 0, from its series' first value up to the present.

    With `patience`, a series that has ended is left as it is: years of zeros flatter any score.
    """
    if not (panel.time and len(panel.observed)):
        return panel
    lasts, count = panel.spans[1] - 1, len(panel.rows)
    live, finals = panel.owners[lasts], panel.rows.starts + panel.rows.lengths - 1
    present = _present(panel)
    if (ended := has_ended(panel, patience or PATIENCE)).any():
        live = live[~ended] if patience else live
        panel.table.source.notice(
            f"there has long been no row of {panel.some_series(lasts[ended])}. "
            + ("Nothing after its end is learnt or scored." if patience else "That is read as 0.")
        )
    after = np.zeros(count, int)
    after[live] = (present - panel.positions[finals[live]]).round().clip(0)
    if (size := len(panel.owners) + after.sum()) > max(_SMALL, _SPARSEST * len(panel.table)):
        raise InputError(
            f"With a 0 for each step that has no row, {panel.table.source} would have {size:,} "
            f"steps, over {_SPARSEST} for each row. Leave out the series that have ended."
        )
    panel = panel.padded(np.zeros(count, int), after)
    firsts = np.full(count, len(panel.owners))
    firsts[panel.owners[panel.spans[0]]] = panel.spans[0]
    gaps = np.flatnonzero(panel.rows.values < 0)
    gaps = gaps[(gaps > firsts[panel.owners[gaps]]) & (panel.positions[gaps] < present + 0.5)]
    if not len(gaps):
        return panel
    cells = dict.fromkeys(targets, text_array(["0"]).take(np.zeros(len(gaps), int)))
    sold = _values(panel, targets[0])
    for name in panel.table.cells.keys() - {*targets, *panel.ids, panel.time}:
        cells[name] = _likely_cells(panel, panel.table[name], sold, gaps)
    return panel.with_rows(gaps, cells, observed=True)


def _likely_cells(panel: Panel, column: Column, sold: Array, gaps: Array) -> pa.Array:
    """Return what a column most likely held in each of the `gaps`, in which nothing was sold.

    Left empty, it would tell the model which steps are 0. `sold` has each table row's target.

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
