"""What a step with no row means: that nothing was sold, or that nothing is known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.core.data.kinds.forecast.options import Absent
from mltk.core.data.kinds.forecast.panel import Panel
from mltk.core.data.readers.numbers import read_numbers
from mltk.core.data.readers.table import Column, text_array
from mltk.core.errors import InputError, counted, listing
from mltk.core.onnx.ports import Array

_SOME, _MANY = 0.02, 0.1  # Shares of a series' steps. Holidays take up to 7% of business days.
_SCATTERED = 5  # Gaps. Fewer are outages, however long.
_PATIENCE = 24  # Steps with no row after which a series may have ended.
_SPARSEST, _SMALL = 200, 2_000_000  # Steps for each row, in a table of more steps than _SMALL.


def infer(panel: Panel, targets: Sequence[str], advice: str) -> Absent | None:
    """Return what the data shows, or None if few steps lack a row. Refuse if it cannot be told."""
    rows = panel.rows.values[panel.observed]
    columns = [own[~np.isnan(own)] for own in (_values(panel, name)[rows] for name in targets)]
    gaps = _gaps(panel)
    # An export that writes zeros leaves none out. Returns are far rarer than sales.
    if any((own == 0).sum() > len(gaps) / 10 or (own < 0).sum() > len(own) / 5 for own in columns):
        return "unknown"
    if all(map(_are_counts, columns)) and _are_scattered(panel, gaps, _SOME):
        return "zero"
    if _are_scattered(panel, gaps, _MANY):
        raise unclear(panel, targets, advice)
    return None


def as_trained(
    panel: Panel, targets: Sequence[str], meaning: Absent | None, *, ended_too: bool
) -> Panel:
    """Give later data's absent steps training's `meaning`. With none, they must not matter."""
    advice = "Training's data did not show which: give them rows, with 0 or with an empty cell."
    if meaning is None and len(panel.observed) and infer(panel, targets, advice) == "zero":
        raise unclear(panel, targets, advice)
    return with_zeros(panel, targets, ended_too=ended_too) if meaning == "zero" else panel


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


def _are_counts(values: Array) -> bool:
    """Tell whole numbers that come close to 0, and never are, from such as a pulse."""
    if (values % 1).any() or (values == 0).any() or not len(sold := values[values > 0]):
        return False
    pack = np.gcd.reduce(sold.clip(max=2**53).astype(np.int64))
    return bool(sold.min() <= max(2 * pack, np.median(sold) / 4))


def _are_scattered(panel: Panel, gaps: Array, share: float) -> bool:
    """Tell whether series that lack this share of their rows do so at several times."""
    shares = np.bincount(panel.owners[gaps], minlength=len(panel.rows)) / panel.rows.lengths
    firsts = gaps[(panel.rows.values[gaps - 1] >= 0) & (shares[panel.owners[gaps]] > share)]
    return len(np.unique(panel.positions[firsts].round())) >= _SCATTERED


def silences(panel: Panel) -> Array:
    """Return the steps from each series' last value to the latest of any series."""
    lasts = panel.positions[panel.spans[1] - 1]
    return np.asarray((lasts.max(initial=-np.inf) - lasts).round(), int)


def has_ended(panel: Panel, patience: int = _PATIENCE) -> Array:
    """Mask the series that have been silent far longer than they ever were before."""
    (starts, ends), silent = panel.spans, silences(panel)
    series = np.searchsorted(ends, panel.observed, "right")
    longest = np.zeros(len(ends), int)
    np.maximum.at(longest, series[1:], np.diff(panel.observed) * (np.diff(series) == 0))
    expected = np.bincount(series, minlength=len(ends)) * silent / (ends - starts + silent)
    return np.asarray((silent >= patience) & (silent > 3 * longest) & (expected > 3))


def with_zeros(panel: Panel, targets: Sequence[str], *, ended_too: bool) -> Panel:
    """Give each step with no row one with a 0, from its series' first value up to the present.

    A series that has ended is left as it is unless `ended_too`: years of zeros flatter any score.
    """
    if not (panel.time and len(panel.observed)):
        return panel
    lasts, count = panel.spans[1] - 1, len(panel.rows)
    live, finals = panel.owners[lasts], panel.rows.starts + panel.rows.lengths - 1
    present = panel.positions[lasts].max()
    # Rows that only have what is known ahead begin at the step after the present.
    stops = np.full(count, len(panel.owners))
    stops[live] = lasts
    ahead = np.flatnonzero(
        (panel.rows.values >= 0) & (np.arange(len(panel.owners)) > stops[panel.owners])
    )
    if len(later := panel.positions[ahead][panel.positions[ahead] > present]):
        present = later.min() - 1
    if not ended_too:
        live = live[~has_ended(panel)]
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
    for name in panel.table.cells.keys() - {*targets, *panel.ids, panel.time}:
        cells[name] = _likely_cells(panel, panel.table[name], gaps)
    return panel.with_rows(gaps, cells, observed=True)


def _likely_cells(panel: Panel, column: Column, gaps: Array) -> pa.Array:
    """Return what another column most likely had at some gaps.

    Left empty, it would tell the model which steps are 0. A holiday is what the other series have
    then, a price stays as it was, and a promotion is over unless it goes on after the gap.
    """
    texts, codes = column.distinct
    places = np.flatnonzero(panel.rows.values >= 0)
    given = pd.DataFrame(
        {
            "series": panel.owners[places],
            "time": panel.positions[places].round(),
            "code": codes[panel.rows.values[places]],
        }
    )
    owners, at = panel.owners[gaps], np.searchsorted(places, gaps)
    before, following = given.iloc[at - 1], given.iloc[at.clip(max=len(places) - 1)]
    likely = before["code"].to_numpy()
    goes_on = (following["code"].to_numpy() == likely) & (following["series"].to_numpy() == owners)
    goes_on &= at < len(places)
    shares = given.groupby("series")["code"].value_counts(normalize=True)
    usual = shares[shares > 0.5].index.to_frame(index=False).set_index("series")["code"]
    likely = _or_else(usual.reindex(owners).where(~goes_on), likely)
    by_time = given.groupby("time")["code"].agg(["min", "max", "size"])
    if (by_time["size"] > 1).sum() >= _SCATTERED and (by_time["min"] == by_time["max"]).all():
        likely = _or_else(by_time["min"].reindex(panel.positions[gaps].round()), likely)
    return text_array(texts).take(likely)


def _or_else(codes: "pd.Series[float]", others: Array) -> Array:
    return np.where(codes.isna(), others, codes.fillna(0)).astype(int)
