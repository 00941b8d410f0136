"""Rules that give a day in each month, such as the 30th, the last business day or the first Monday.

A rule is a day, which a short month cuts, and a roll: how that day moves to a wanted weekday.
Days are counted from 1970, and so are months.
"""

import numpy as np

from mltk.plugins import Array

LAST = 31
STAY, FOLLOWING, PRECEDING = 0, 2, 3  # Rolls. The other two go to a business day.
ROLLS = {
    STAY: "",
    PRECEDING: " or the business day before",
    FOLLOWING: " or the business day after",
}
_TO_WEEKDAY = 4  # The roll forwards to a Monday. Back to one is next, and then come the Tuesdays.
_SHIFTS = np.array(  # In days, by roll and weekday. Each even roll has its opposite after it.
    [
        *([0] * 7, [0] * 7, [0, 0, 0, 0, 0, 2, 1], [0, 0, 0, 0, 0, -1, -2]),
        *(sign * (sign * (to - np.arange(7)) % 7) for to in range(7) for sign in (1, -1)),
    ]
)


def month_of(days: Array) -> Array:
    return np.asarray(days.astype("datetime64[D]").astype("datetime64[M]").astype(int))


def first_day(months: Array) -> Array:
    return np.asarray(months.astype("datetime64[M]").astype("datetime64[D]").astype(int))


def day_of_month(days: Array) -> Array:
    return np.asarray(days - first_day(month_of(days)) + 1)


def weekday(days: Array) -> Array:
    """Return 0 for a Monday."""
    return np.asarray((days.astype(int) + 3) % 7)


def by_rule(months: Array, day: Array | int, roll: Array | int) -> Array:
    """Return the rule's day in each month. A roll that would leave the month goes the other way."""
    return _within(first_day(months), first_day(months + 1) - 1, day, roll)


def rolled(days: Array, roll: Array | int) -> Array:
    """Move days by a roll, into another month if need be."""
    return np.asarray(days + _SHIFTS[roll, weekday(days)])


def _within(first: Array, last: Array, day: Array | int, roll: Array | int) -> Array:
    plain = np.minimum(first + day - 1, last)
    moved = rolled(plain, roll)
    leaves = (moved < first) | (moved > last)
    return np.asarray(np.where(leaves, rolled(plain, roll ^ 1), moved))


def fit_rules(history: Array) -> tuple[Array, Array]:
    """Return the day and the roll that best fit each series' dates, `[series, dates]` with NaN.

    The last date of each is there. Where no rule fits most, its day of the month goes on.
    """
    present = ~np.isnan(history)
    dates = np.where(present, history, history[:, -1:]).astype(int)
    months = month_of(dates)
    first, last = first_day(months), first_day(months + 1) - 1
    own, own_weekday = day_of_month(dates[:, -1:]), weekday(dates[:, -1:])
    usual = np.median(dates - first + 1, 1, keepdims=True).astype(int)
    nearby = [(own + shift).clip(1) for shift in (1, 2, -1, -2)]
    days: list[Array | int] = [LAST, 1, own, usual, *nearby]
    rules: list[tuple[Array | int, Array | int]] = [  # Of those that fit alike, the first is taken.
        *((day, roll) for roll in (STAY, PRECEDING, FOLLOWING) for day in days),
        (LAST, _TO_WEEKDAY + 2 * own_weekday + 1),
        ((own - 1) // 7 * 7 + 1, _TO_WEEKDAY + 2 * own_weekday),
    ]
    best, most = (own, np.full_like(own, STAY)), present.sum(1, keepdims=True) / 2
    for day, roll in rules:
        fitted = (present & (_within(first, last, day, roll) == dates)).sum(1, keepdims=True)
        best = np.where(fitted > most, day, best[0]), np.where(fitted > most, roll, best[1])
        most = np.maximum(most, fitted)
    return best
