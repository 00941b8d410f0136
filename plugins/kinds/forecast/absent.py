"""What a step with no row means: that nothing was sold, or that nothing is known."""

from collections.abc import Sequence

import numpy as np

from mltk.plugins import Array, InputError, counted, listing, read_numbers, text_array
from mltk.plugins.kinds.forecast.imputation import likely_cells
from mltk.plugins.kinds.forecast.options import Absent
from mltk.plugins.kinds.forecast.panel import Panel

_SOME, _MANY = 0.05, 0.1  # Shares of a series' steps. Holidays take up to 7% of business days.
_SCATTERED = 5  # Gaps. Fewer are outages, however long.
PATIENCE = 24  # Steps with no row after which a series may have ended.
_SPARSEST, _SMALL = 200, 2_000_000  # Steps for each row, in a table of more steps than _SMALL.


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
        cells[name] = likely_cells(panel, panel.table[name], sold, gaps)
    return panel.with_rows(gaps, cells, observed=True)
