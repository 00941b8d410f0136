"""Finds the columns that may name a repeated thing, or say when a row happened.

No split can tell a patient from a shop: both are harder to predict when new. What differs is
whether the model will meet new ones, and a column's name and layout are all that show it.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.data.fingerprints import first_equal
from mltk.core.data.task import Task
from mltk.core.errors import MltkError
from mltk.core.io.categories import ID_NAME, identities
from mltk.core.io.dates import TIME_OF_DAY
from mltk.core.io.numbers import is_number, read_numbers
from mltk.core.io.table import Column, Table, name_key
from mltk.core.io.timestamps import Clock, holds_dates, read_clock
from mltk.core.onnx.ports import Array

_CODE = r"(id|uuid|guid|no|nr|num|number|code|key|name|ref|serial|hash|#)"
_MEMBERS = (
    "patient(en)?|paciente|paziente|subject|participant|volunteer|respondent|proband|donor|speaker"
    "|recording|mrn|scaffold"
)
_PEOPLE = (
    "customer|cust|client|user|member|account|subscriber|person|employee|student|player|driver"
    "|author|reviewer|borrower|applicant|visitor|household|session|machine|turbine|unit|e?mail"
    "|kunden?|cliente|usuario"
)
_DEVICES = "policy|loan|contract|case|device|sensor|engine|vehicle|asset|equipment|entity"
_ITEMS = "product|item|sku|article|movie|film|song|track|book"
_PLACES = (
    "shop|store|branch|outlet|site|location|station|office|department|dept|team|manager|mgr|agent"
    "|rep|doctor|hospital|school|merchant|vendor|supplier|seller|brand|make|model|category|type"
    "|class|role|title|resource|route|city|town|district|county|neighbou?rhood|region|state"
    "|country|zip|postal|post|area|zone"
)
# Alone, the words that need a code may well name a property: a car's engine, a plant's lesion.
_COHORT = re.compile(rf"^(id)?({_MEMBERS})$|({_MEMBERS}|specimen|lesion|animal){_CODE}$")
_UNIT = re.compile(rf"^((id)?({_PEOPLE})|[pu]?id|[ug]uid|serial)$|({_PEOPLE}|{_DEVICES}){_CODE}$")
_ITEM = re.compile(rf"({_ITEMS}){_CODE}?$")
_RECURRING = re.compile(rf"({_ITEMS}|{_PLACES}){_CODE}?$")

_BIRTH = re.compile(
    "birth|born|dob$|^dob|yob$|bday|geburt|naiss|nasc|nacimiento|nac$|built|founded|vintage|modelyear"
)
_ATTRIBUTE = re.compile(
    "sign(ed)?up|join|hire|since|regist|enrol|expir|due|until|renew|last|manufact|install|releas"
)
_EVENT = re.compile(
    "(date|time|datetime|timestamp|ds|dt|day|week|month|period|asof|datum|fecha|data|日期)$"
    "|.*(obs|sale|sold|order|trans|trade|event|report|record|measur|invoice|creat|updat|posted)"
)
_TIME_WORDS = re.compile(
    r"\b(year|yr|quarter|month|week|day|date|time|timestamp|ts|period|season|step|t|datetime|epoch"
    r"|at|created|updated|fecha|datum)\b"
)
_LIFETIME = 15  # Years. A column that spans more, in no order, is like a date of birth.
_COLUMNS = 64  # Of those whose names say nothing, that are looked at.
_NAME_WORDS = 3
_ALIKE = 0.3  # The correlation of a number's targets, from which it may be a name.
_PAIRS = 2000  # Of rows with one code, on which another column is compared.

# A model is meant for new members of a cohort; for new units, unless time shows that the same ones
# come again; and for the same regulars, though its user may want the score for new ones. Anything
# else that is recurring is only a clue to how rows hang together.
Role = Literal["cohort", "unit", "regular", "recurring"]


@dataclass(frozen=True)
class Key:
    name: str
    codes: Array  # A number from 0 for each row's value.
    role: Role


def find_keys(examples: Examples, task: Task, names: list[str], target: Array) -> list[Key]:
    """Return the columns whose values rows share, twins apart; the likeliest to matter first."""
    table, twins = examples.table, examples.twins
    derived = set(names).difference(table.layout)
    some = derived | {names[place] for place in evenly_spaced(len(names), _COLUMNS)}
    looked_at = (
        name for name in names if name in some or _named_role(name) or ID_NAME.search(name)
    )
    coded = {name: _Coded.of(identities(table[name])) for name in looked_at}
    targets, keys = _Coded.of(identities(table[str(task.target)])), []
    for name, own in coded.items():
        column, sizes, role = table[name], own.sizes, _named_role(name)
        shared = sizes[_distinct_rows(own.codes, twins) > 1].sum() / len(table)
        if len(sizes) < (5 if role else 20) or shared < (0.1 if role else 0.5):
            continue
        if len(sizes) < 20 and role != "recurring" and not _holds_codes(column):
            continue  # The subjects of a school, and not those of a study.
        if role != "cohort" and (sizes.max() > len(table) / 2 or holds_dates(column)):
            continue
        fixed_target = len(sizes) >= 20 and own.fixes(targets, 0.1)
        if not role and len(names) > 1:  # The only input is what the model is for.
            role = _role_by_layout(column, own, list(coded.values()), target, fixed_target)
        if role:
            keys.append(Key(name, own.codes, "cohort" if role == "unit" and fixed_target else role))
    items = (key for key in keys if _ITEM.search(name_key(key.name)) and key.codes.max() >= 20)
    if any(items):  # Who bought or rated what: such a model is for the users that it knows.
        keys = [replace(key, role="regular") if key.role == "unit" else key for key in keys]
    return sorted(keys, key=_rank)


def _rank(key: Key) -> tuple[int, ...]:
    unnamed = not _named_role(key.name), not ID_NAME.search(key.name)
    return get_args(Role).index(key.role), *unnamed, -key.codes.max()


def _distinct_rows(codes: Array, twins: Array | None) -> Array:
    """Count the rows of each code, with a set of twins as one."""
    if twins is None:
        return np.bincount(codes)
    return np.bincount(np.unique(codes * (sets := 1 + twins.max()) + twins) // sets)


@dataclass(frozen=True)
class _Coded:
    """A column as a number for each value."""

    codes: Array
    sizes: Array
    variety: float  # The chance that two rows differ.

    @staticmethod
    def of(codes: Array) -> "_Coded":
        sizes = np.bincount(codes)
        return _Coded(codes, sizes, 1 - np.square(sizes / len(codes)).sum())

    @functools.cached_property
    def _pairs(self) -> tuple[Array, Array]:
        first = first_equal(1 + self.codes)
        later = np.flatnonzero(first != np.arange(len(first)))
        some = later[evenly_spaced(len(later), _PAIRS)]
        return some, first[some]

    def fixes(self, other: "_Coded", slips: float = 0.02) -> bool:
        """Tell whether rows with one code differ in the other far less often than any two do."""
        one, another = (other.codes[rows] for rows in self._pairs)
        return bool((one != another).mean() < slips * other.variety)


def _role_by_layout(
    column: Column, own: _Coded, others: list[_Coded], target: Array, fixed_target: bool
) -> Role | None:
    """Return the role of a column whose name says nothing, or None if it names no thing."""
    sizes, numbers = own.sizes, _holds_numbers(column)
    if np.mean([len(text.split()) for text in column.distinct[0][:100]]) > _NAME_WORDS:
        return None  # Free text, whose words will come again.
    # A property of what it names, and not just a second name.
    described = any(len(other.sizes) < len(sizes) and own.fixes(other) for other in others)
    in_runs = np.count_nonzero(np.diff(own.codes)) < 1.1 * len(sizes)
    is_id = bool(ID_NAME.search(column.name))
    numbered = all(map(str.isdigit, column.distinct[0])) and (
        in_runs or fixed_target or _numbers_are_names(column, target)
    )
    if numbers and not is_id and not numbered:
        return "recurring" if described else None  # A quantity, which may still mark a customer.
    # Values that are drawn again and again have a long tail; a study's subjects have not.
    even = sizes.std() < sizes.mean()
    if even and (described or in_runs) and len(sizes) >= len(own.codes) / 500:
        return "unit"
    if even and sizes.mean() <= 30 and (fixed_target or _holds_codes(column)):
        return "unit"
    return "regular" if is_id else "recurring" if described else None


def _numbers_are_names(column: Column, target: Array) -> bool:
    """Tell whether a number's rows have like targets, and the next number's are as unlike as any.

    An age or an hour says nearly as much of its neighbour as of itself.
    """
    _, ranks, sizes = np.unique(read_numbers(column).values, False, True, True)
    sums = np.column_stack([np.bincount(ranks, y) for y in target.T])
    others = (sums[ranks] - target) / (sizes[ranks, None] - 1).clip(1)
    neighbours = (sums / sizes[:, None])[np.abs(ranks - 1)]
    alike, near = ((target * each).sum(1).mean() for each in (others, neighbours))
    return bool(alike > _ALIKE and near < alike / 2)


def _named_role(name: str) -> Role | None:
    roles: dict[Role, re.Pattern[str]] = {"cohort": _COHORT, "unit": _UNIT, "recurring": _RECURRING}
    return next((role for role, pattern in roles.items() if pattern.search(name_key(name))), None)


def _holds_numbers(column: Column) -> bool:
    texts = [text for text in column.distinct[0][:20] if not column.is_missing(text, measured=True)]
    return all(map(is_number, texts))


def _holds_codes(column: Column) -> bool:
    return all(len(text) < 2 or re.search(r"\d", text) for text in column.distinct[0])


def find_clock(table: Table, names: list[str], keys: list[Key]) -> Clock | None:
    """Return the column that says when a row happened: one in order, or else the latest."""
    ranked = [
        ((in_order, bool(_EVENT.match(name_key(clock.name))), clock.times.max()), clock)
        for clock, in_order in _clocks(table, names, keys)
    ]
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _clocks(table: Table, names: list[str], keys: list[Key]) -> Iterator[tuple[Clock, bool]]:
    """Yield each column that could be the clock, and whether the rows are in its order."""
    for name in names:
        column, key = table[name], name_key(name)
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\d_]", " ", name).lower()
        texts = Column(name, column.cells[:50], table)
        dated = holds_dates(texts) and not all(map(TIME_OF_DAY.fullmatch, texts.distinct[0]))
        if _BIRTH.search(key) or not (dated or _TIME_WORDS.search(words)):
            continue
        if column.present(measured=True).mean() < 0.5:
            continue
        with contextlib.suppress(MltkError):  # It is no time after all.
            _, times, dated = clock = read_clock(column, fill=True)
            if len(np.unique(times)) < 3:
                continue
            low, high = np.quantile(times, [0.01, 0.99])
            year = 365 if dated else int(1900 <= low <= high <= 2100)  # Or 0, with no calendar.
            # A step or a week that starts again for each patient is an age.
            within = [own.codes for own in keys if year or own.role == "recurring"]
            in_order = any(_rises(times, codes) for codes in (np.zeros(len(times), int), *within))
            recent = high - low < _LIFETIME * year and not _ATTRIBUTE.search(key)
            things = (_Coded.of(own.codes) for own in keys[:1] if own.role != "recurring")
            fixed = any(thing.fixes(_Coded.of(identities(column))) for thing in things)
            event = dated and _EVENT.match(key) and not re.match("last(?!updat)", key)
            if event or ((in_order or recent) and not fixed):
                yield clock, in_order


def _rises(times: Array, codes: Array) -> bool:
    """Tell whether the times rise, or fall, down the rows of each code."""
    order = np.argsort(codes, kind="stable")
    steps = np.sign(np.diff(times[order]))[np.diff(codes[order]) == 0]
    return bool(steps.any() and abs(steps.sum()) >= 0.95 * np.abs(steps).sum())
