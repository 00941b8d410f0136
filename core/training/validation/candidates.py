"""Finds the columns that may name a repeated thing, or say when a row happened.

No split can tell a patient from a shop: both are harder to predict when new. What differs is
whether the model will meet new ones, and a column's name and layout are all that show it.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mltk.core.data.kinds.base import evenly_spaced
from mltk.core.data.kinds.fingerprints import first_equal
from mltk.core.data.readers.categories import ID_NAME
from mltk.core.data.readers.dates import TIME_OF_DAY
from mltk.core.data.readers.numbers import is_number
from mltk.core.data.readers.table import Column, Table, name_key
from mltk.core.data.readers.timestamps import holds_dates, read_timestamps
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Array
from mltk.core.training.split import identities

_CODE = r"(id|uuid|guid|no|nr|num|number|code|key|name|ref|serial|hash|#)"
_MEMBERS = "patient|subject|participant|volunteer|respondent|proband|donor|speaker|recording|mrn"
_MEMBERS += "|scaffold"
_PEOPLE = (
    "customer|cust|client|user|member|account|subscriber|person|employee|student|player|driver"
    "|author|reviewer|borrower|applicant|visitor|household|session|machine|turbine|unit|e?mail"
    "|kunden?|cliente|usuario"
)
# Alone, the words that need a code may well name a property: a car's engine, a plant's lesion.
_COHORT = re.compile(rf"^({_MEMBERS})$|({_MEMBERS}|specimen|lesion|animal){_CODE}$")
_UNIT = re.compile(
    rf"^({_PEOPLE}|id|[pu]id|uuid|guid|serial)$"
    rf"|({_PEOPLE}|policy|loan|contract|device|sensor|engine|vehicle|asset|equipment|entity){_CODE}$"
)
_RECURRING = re.compile(
    r"(shop|store|branch|outlet|site|location|station|office|department|dept|team|manager|mgr"
    r"|agent|rep|doctor|hospital|school|merchant|vendor|supplier|seller|product|item|sku|article"
    r"|brand|make|model|category|type|class|role|title|resource|route|city|town|district|county"
    rf"|neighbou?rhood|region|state|country|zip|postal|post|area|zone){_CODE}?$"
)
_BIRTH = re.compile(
    r"birth|born|dob$|^dob|yob$|bday|geburt|naissance|nacimiento|built|founded|vintage|modelyear"
)
_ATTRIBUTE = re.compile(r"sign(ed)?up|join|hire|since|regist|enrol|expir|due|until|renew|last")
_PLAIN_TIME = re.compile(r"(date|time|datetime|timestamp|ds|dt|day|week|month|period|asof|datum)$")
_TIME_WORDS = {"year", "yr", "quarter", "month", "week", "day", "date", "time", "timestamp", "ts"}
_TIME_WORDS |= {"period", "season", "step", "t", "datetime", "epoch"}
_CALENDARS = ((1900, 2100, 1), (190_001, 210_012, 100), (19e6, 21e6, 1e4))  # And what a year is.
_CALENDARS += ((3e8, 4e9, 3.156e7), (3e11, 4e12, 3.156e10))  # type: ignore[assignment]
_LIFETIME = 15  # Years. A column that spans more, in no order, is like a date of birth.
_COLUMNS = 64  # Of those whose names say nothing, that are looked at.

# A model is meant for new members of a cohort. It may be for new units, or for the same ones later.
Role = Literal["cohort", "unit", "recurring"]


@dataclass(frozen=True)
class Key:
    name: str
    codes: Array  # A number from 0 for each row's value.
    role: Role


@dataclass(frozen=True)
class Clock:
    name: str
    times: Array


def find_keys(table: Table, names: list[str], target: Array) -> list[Key]:
    """Return the columns whose values rows share, the likeliest to matter first."""
    some = {names[n] for n in evenly_spaced(len(names), _COLUMNS)}
    coded = {
        name: identities(table[name])
        for name in names
        if name in some
        or name in table.source._derived
        or _named_role(name)
        or ID_NAME.search(name)
    }
    keys = []
    for name, codes in coded.items():
        sizes, role = np.bincount(codes), _named_role(name)
        shared = sizes[sizes > 1].sum() / len(codes)
        if name in table.source._derived:
            role = "cohort"
        if len(sizes) < (5 if role else 20) or shared < (0.1 if role else 0.5):
            continue
        column = table[name]
        if len(sizes) < 20 and role != "recurring" and not _holds_codes(column):
            continue  # The subjects of a school, and not those of a study.
        if role != "cohort" and (sizes.max() > len(codes) / 2 or holds_dates(column)):
            continue
        fixed_target = len(sizes) >= 20 and _is_constant_within(target, codes)
        if role is None:
            described = any(_describes(other, codes) for other in coded.values())
            in_runs = np.count_nonzero(np.diff(codes)) < 1.1 * len(sizes)
            is_id = bool(ID_NAME.search(name))
            if not (described or ((is_id or not _holds_numbers(column)) and in_runs) or is_id):
                continue
            # Values that are drawn again and again have a long tail; a study's subjects have not.
            even = sizes.std() < sizes.mean() <= 100 and (described or in_runs)
            a_thing = (is_id or not _holds_numbers(column)) and (even or fixed_target)
            role = "unit" if a_thing else "recurring"
        keys.append(Key(name, codes, "cohort" if role == "unit" and fixed_target else role))
    rank = {"cohort": 0, "unit": 1, "recurring": 2}
    return sorted(
        keys, key=lambda key: (rank[key.role], not _named_role(key.name), -key.codes.max())
    )


def _named_role(name: str) -> Role | None:
    roles: dict[Role, re.Pattern[str]] = {"cohort": _COHORT, "unit": _UNIT, "recurring": _RECURRING}
    return next((role for role, pattern in roles.items() if pattern.search(name_key(name))), None)


def _holds_numbers(column: Column) -> bool:
    texts = [text for text in column.distinct[0][:20] if not column.is_missing(text, measured=True)]
    return all(map(is_number, texts))


def _holds_codes(column: Column) -> bool:
    return all(len(text) < 2 or re.search(r"\d", text) for text in column.distinct[0])


def _describes(values: Array, codes: Array) -> bool:
    """Tell whether a column is a property of what the codes name, and not just a second name."""
    return bool(0 < values.max() < codes.max() and _is_constant_within(values, codes, 0.02))


def _is_constant_within(values: Array, codes: Array, slips: float = 0.1) -> bool:
    """Tell whether rows with one code differ far less often than any two rows do."""
    first = first_equal(1 + codes)
    later = first != np.arange(len(codes))
    by_chance = 1 - np.square(np.bincount(values) / len(values)).sum()
    return bool((values != values[first])[later].mean() < slips * by_chance)


def find_clock(table: Table, names: list[str], keys: list[Key]) -> Clock | None:
    """Return the column that says when a row happened: one in order, or else the latest."""
    ranked = [
        ((in_order, bool(_PLAIN_TIME.fullmatch(name_key(clock.name))), clock.times.max()), clock)
        for clock, in_order in _clocks(table, names, keys)
    ]
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _clocks(table: Table, names: list[str], keys: list[Key]) -> Iterator[tuple[Clock, bool]]:
    """Yield each column that could be the clock, and whether the rows are in its order."""
    for name in names:
        column, key = table[name], name_key(name)
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        head = Column(name, column.cells[:50], table)
        dated = holds_dates(head) and not all(map(TIME_OF_DAY.fullmatch, head.distinct[0]))
        if _BIRTH.search(key) or not (dated or _TIME_WORDS.intersection(words)):
            continue
        if column.present(measured=True).mean() < 0.9:
            continue
        with contextlib.suppress(MltkError):  # It is no time after all.
            times = read_timestamps(column, "--order", missing_first=True)
            if len(np.unique(times)) < 3:
                continue
            low, high = np.quantile(times, [0.01, 0.99])
            year = 365 if dated else next((y for a, b, y in _CALENDARS if a <= low <= high <= b), 0)
            # A step or a week that starts again for each patient is an age, and no calendar.
            within = [own.codes for own in keys if year or own.role == "recurring"]
            in_order = any(_rises(times, codes) for codes in (np.zeros(len(times), int), *within))
            plain = year > 1 and _PLAIN_TIME.fullmatch(key)
            recent = high - low < _LIFETIME * year and not _ATTRIBUTE.search(key)
            fixed = any(
                own.role != "recurring" and _is_constant_within(identities(column), own.codes, 0.02)
                for own in keys[:1]
            )
            if plain or ((in_order or recent) and not fixed):
                yield Clock(name, times), in_order


def _rises(times: Array, codes: Array) -> bool:
    """Tell whether the times rise, or fall, down the rows of each code."""
    order = np.argsort(codes, kind="stable")
    steps = np.sign(np.diff(times[order]))[np.diff(codes[order]) == 0]
    return bool(steps.any() and abs(steps.sum()) >= 0.95 * np.abs(steps).sum())
