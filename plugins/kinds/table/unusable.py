"""Tells the columns that are of no use to a model, and says what each really holds."""

import re
from collections.abc import Callable

import numpy as np

from mltk.plugins import (
    ID_NAME,
    Array,
    Column,
    is_number,
    looks_like_date,
    read_dates,
    read_numbers,
)

_TIME_NAME = re.compile(
    r"(?i)(\b|_)(t|x|age|(time|step|year|month|week|day|hour|minute|second)s?)(\b|_)"
)
CONSTANT, IDENTIFIER, FREE_TEXT = "empty or constant", "identifiers", "free text"
NOT_NUMBERS, _SOME_NUMBERS = "not numbers", "numbers that cannot all be read"
UNASKED_TEXT = "free text, which may hold much of what there is to learn"
RARE = "values that too few rows share for the file to hold them"
ADVICE = {
    RARE: " --keep-rare keeps them.",
    IDENTIFIER: " --numeric or --categorical keeps one.",
    FREE_TEXT: " --categorical keeps one.",
    UNASKED_TEXT: " --text reads one as text, --categorical as categories, --compare two.",
}
# Bounds, ranges, fractions and feet with inches; and dates in other languages or layouts.
_UNREAD_NUMBER = re.compile(
    r"[<>≤≥~≈±]=? ?[-\d.,]+.{0,8}|[\d.]{1,3} ?(-|–|to|/|±|'| \d+/) ?[\d.]{1,3}\D{0,8}"
)
_UNREAD_DATE = re.compile(
    r"\d\d?\.?[- ](de )?[^\W\d]{3,10}\.?[- ](de )?(19|20)\d\d|(19|20)\d\d(年.*|-W\d\d)"
    r"|\d\d?/(19|20)\d\d|Q[1-4][- ](19|20)\d\d"
)


def reason_to_drop(column: Column, sample: list[str]) -> str:
    """Say what a column holds whose texts hardly repeat, and are neither numbers nor dates."""
    if share(lambda text: looks_like_date(text) or _UNREAD_DATE.fullmatch(text), sample) > 0.5:
        example = column.cite(int(read_dates(column).wrong.argmax()))
        return f"dates that cannot all be read ({example}; write them as 2024-01-31)"
    if np.mean([len(text.split()) for text in column.distinct[0][:200]]) >= 5:
        return FREE_TEXT
    if ID_NAME.search(column.name):
        return IDENTIFIER
    numeric = share(lambda text: is_number(text) or _UNREAD_NUMBER.fullmatch(text), sample)
    if numeric > 0.5 and (wrong := read_numbers(column, unit="").wrong).any():
        return f"{_SOME_NUMBERS} ({column.cite(int(wrong.argmax()))})"
    return IDENTIFIER


def is_shared_code(column: Column, reason: str) -> bool:
    """Tell whether a column that has this reason to be dropped links rows, as a booking does."""
    if reason.startswith(_SOME_NUMBERS):  # Bounds and ranges are measurements, to be rewritten.
        if share(_UNREAD_NUMBER.fullmatch, column.distinct[0][:200]) > 0.02:
            return False
    elif reason != IDENTIFIER or ID_NAME.search(column.name):
        return False
    counts = np.bincount(column.distinct[1][column.present()])
    return bool((counts > 1).sum() >= 20 and counts[counts > 1].sum() >= 0.2 * counts.sum())


def share(test: Callable[[str], object], texts: list[str]) -> float:
    return sum(bool(test(text)) for text in texts) / max(1, len(texts))


def is_identifier(name: str, values: Array) -> bool:
    """Tell whether a column of integers only names the rows."""
    values = values[~np.isnan(values)]
    if not (values == np.round(values)).all():
        return False
    if ID_NAME.search(name) and not re.search(r"(?i).[\W_]index$", name):
        return len(np.unique(values)) > max(5, 0.8 * len(values))
    steps = np.diff(values)
    if not (len(values) > 20 and steps.min() > 0 and np.median(steps) == 1):
        return False
    # A counter that starts late is a part of a longer table, unless it counts years or seconds.
    is_time = _TIME_NAME.search(name) or 1500 <= values[0] < values[-1] <= 2200 or values[0] > 1e9
    return bool(0 <= values[0] <= 2 or (values[0] > 0 and not is_time))
