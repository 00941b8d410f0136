"""Counts the steps between the rows of a series, and refuses times that are not evenly spaced."""

from collections.abc import Sequence

import numpy as np

from mltk.plugins import Array, Column, counted, quoted
from mltk.plugins.kinds.forecast.frequency import JITTER, Frequency, in_repeated_hour
from mltk.plugins.kinds.forecast.ids import separating_column, series_name
from mltk.plugins.kinds.forecast.times import DAY, HOUR, Times

_SPARSEST, _SMALL = 50, 100_000  # Steps for each row, in a table of more steps than _SMALL.
_CLOSED = 0.05  # The share of the values that may be at times that have no step.
_STRAYS = 3  # Rows that may lie far from all the others by mistake.
_FAR = 10  # Times the next widest gap.
_RESAMPLE = "--resample day, week or month sums the rows of each step, and day:mean averages them."


def check_years(column: Column, times: Times, owners: Array) -> None:
    """Refuse a row whose year was mistyped, since the forecast would start from it.

    Either it lies far beyond all other rows, or it alone is out of order and another year mends it.
    """
    ranked = np.argsort(times.values, kind="stable")
    if len(gaps := np.diff(times.values[ranked])) < 3 * _STRAYS:
        return
    widest, width = int(gaps.argmax()), gaps.max()
    early = widest < len(gaps) / 2
    strays, rest = np.split(ranked, [widest + 1])[:: 1 if early else -1]
    others = gaps[widest + 1 :] if early else gaps[:widest]
    if len(strays) <= _STRAYS and width > _FAR * others.max() > 0:
        stray, nearest = strays[-1 if early else 0], rest[0 if early else -1]
        far = width > (330 * DAY if times.dated else np.ptp(times.values[rest]))
        own = times.values[rest[owners[rest] == owners[stray]]]
        if far or (times.dated and _fills_a_gap(times.values[stray], own)):
            raise column.fault(
                stray,
                f"is far {'before' if early else 'after'} the other rows, of which the nearest is "
                f"{column.cite(nearest)}. Correct it, or remove the row.",
            )
    if times.dated:
        _check_order(column, times.values, owners)


def _fills_a_gap(time: float, others: Array) -> bool:
    """Tell whether a time would be a missing step of the others, if it were of another year."""
    if len(others := np.unique(others)) < 3:
        return False
    moved, step = _in_year_of(np.full(len(others), time), others), np.diff(others).min()
    at = np.searchsorted(others, moved).clip(1, len(others) - 1)
    return bool((np.minimum(moved - others[at - 1], others[at] - moved) >= step).any())


def _check_order(column: Column, seconds: Array, owners: Array) -> None:
    rows = np.argsort(owners, kind="stable")
    signs = np.sign(np.diff(seconds[rows]))[np.diff(owners[rows]) == 0]
    if abs(signs.sum()) <= 0.9 * np.abs(signs).sum():
        return
    before, own, after = (seconds[rows][start:][: len(rows) - 2] for start in range(3))
    low, high = np.minimum(before, after), np.maximum(before, after)
    in_order = (owners[rows[2:]] == owners[rows[:-2]]) & ((after - before) * signs.sum() >= 0)
    odd = np.flatnonzero(in_order & ((own < low) | (own > high)) & (high - low < 300 * DAY))
    moved = [_in_year_of(own[odd], end[odd]) for end in (low, high)]
    if len(slips := odd[np.any([(low[odd] <= at) & (at <= high[odd]) for at in moved], 0)]):
        first, slip, last = rows[slips[0] : slips[0] + 3]
        raise column.fault(
            slip,
            f"stands between {column.cite(first)} and {column.cite(last)}, so its year looks "
            "mistyped. Correct it, or move the row to its place.",
        )


def _in_year_of(seconds: Array, others: Array) -> Array:
    """Return times with the years of some others."""
    own, other = (each.astype(np.int64).astype("datetime64[s]") for each in (seconds, others))
    months = own.astype("datetime64[M]")
    years = other.astype("datetime64[Y]") - own.astype("datetime64[Y]")
    return np.asarray((months + years + (own - months)).astype(np.int64), float)


def at_open_steps(column: Column, positions: Array, has_target: Array, step: Frequency) -> Array:
    """Mask the rows whose time has a step. A few values may be at others, and are left out."""
    if len(closed := np.flatnonzero(np.isnan(positions) & has_target)):
        if len(closed) > _CLOSED * has_target.sum():
            raise column.fault(closed[0], f"is at a time that has no step. A step is {step}.")
        column.table.source.notice(
            f"left out {counted(len(closed), 'value')} at times that have no step, such as "
            f"{column.cite(closed[0])}. A step is {step}."
        )
    if np.isnan(positions).all():
        raise column.fault(0, f"is at a time that has no step. A step is {step}.")
    return np.asarray(~np.isnan(positions))


def steps_between(
    column: Column,
    ids: Sequence[str],
    times: Times,
    frequency: Frequency,
    order: Array,
    within: Array,
    *,
    trained: bool,
) -> Array:
    """Return the steps from each row in `order` to the next, or 1 where a new series begins.

    `within` marks the neighbours that are of one series. With a `trained` model, no advice names
    an option of training.
    """
    table, positions = column.table, frequency.positions(times)

    def after(pair: int) -> str:
        return f"after {quoted(column.cells[int(order[pair])].as_py())}"

    exact = np.where(within, np.diff(positions[order]), 1)
    steps = exact.round()
    if (repeats := exact == 0).any() and _is_summer_time(repeats, times, frequency, order):
        table.source.notice(
            f"{column.cite(order[1:][repeats][0])} comes twice, as it does when summer time ends. "
            "The first is used."
        )
        exact = np.where(repeats, 1, exact)
    same = np.diff(times.instants[order]) == 0
    if len(repeated := np.flatnonzero(same & (exact == 0))):
        earlier, later = order[repeated[0] : repeated[0] + 2]
        place = f" in {series_name(table, ids, later)}" if ids else ""
        problem = f"comes twice{place}. It is also in row {table.rows[earlier]}."
        raise column.fault(later, problem, _advice_on_repeats(column, ids, times.dated, trained))
    in_order = f"To take the rows in order, train with --drop {quoted(column.name)} and no --time."
    uneven = np.abs(exact - steps) > JITTER
    if (crowded := exact < 0.5).any() or (uneven & (steps > 0)).sum() > 0.1 * within.sum() + 1:
        first = int(np.argmax(crowded if crowded.any() else uneven))
        advice = f"{_RESAMPLE} {in_order}" if times.dated else in_order
        raise column.fault(
            order[first + 1],
            f"is not a whole step {after(first)}. A step is {frequency}.",
            "Give one row for each step." if trained else advice,
        )
    if not trained and frequency.unit == "second" and frequency.step > DAY:
        drifts = (exact - steps)[within]  # As in a retailer's months, of 4, 4 and 5 weeks.
        if abs(drifts.sum()) > max(1, 3 * np.sqrt(len(drifts)) * drifts.std()):
            first = int(np.abs(exact - steps).argmax())
            raise column.fault(
                order[first + 1],
                f"is not a whole step {after(first)}, nor are many others. A step is {frequency}.",
                f"{in_order} --season says how many make a year.",
            )
    if within.sum() > 2 and steps[within].max() <= 1.15 * steps[within].min() > 1.15:
        first = int(np.argmax(within))
        raise column.fault(
            order[first + 1],
            f"is {steps[first]:,.0f} steps {after(first)}, and so on. "
            f"The model's step is {frequency}.",
        )
    if steps.sum() > max(_SMALL, _SPARSEST * len(table)):
        widest = int(steps.argmax())
        raise column.fault(
            order[widest + 1],
            f"is {counted(int(steps[widest]), 'step')} {after(widest)}, which leaves the series "
            "nearly all gaps.",
            "Correct it, or use longer steps."
            if trained or not times.dated
            else f"Correct it. Or {_RESAMPLE}",
        )
    return np.asarray(steps, np.int64)


def _is_summer_time(repeats: Array, times: Times, frequency: Frequency, order: Array) -> bool:
    """Tell whether every repeated time is the hour that a local clock shows twice each autumn."""
    if frequency.unit != "second" or frequency.step > HOUR:
        return False
    if times.offsets.any() and not frequency.hours:  # Opening hours keep to the local clock.
        return False
    thrice = repeats[1:] & repeats[:-1]
    return bool(in_repeated_hour(times.values[order[1:][repeats]]).all() and not thrice.any())


def _advice_on_repeats(column: Column, ids: Sequence[str], dated: bool, trained: bool) -> str:
    name = separating_column(column.table, [*ids, column.name])
    if trained:
        alone = name and f"The model does not tell series apart by {quoted(name)}: give each alone."
        return alone or "Give one row for each step."
    advice = "If there are several series, name the columns that tell them apart with --id."
    if name:
        advice = (
            f"If {quoted(name)} tells series apart, add --id {quoted(name)}. If it is part of the "
            "time, join the two columns."
        )
    return f"{advice} If the rows are a log, {_RESAMPLE}" if dated else advice
