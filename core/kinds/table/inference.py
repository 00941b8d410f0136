"""Decides what each column of a table is, and which are of no use to a model."""

import re
from dataclasses import replace

import numpy as np

from mltk.core.errors import MltkError, listing, notice, quoted
from mltk.core.kinds.table.fields import CategoryField, DateField, Field, NumberField, Spread
from mltk.core.kinds.table.options import TableOptions
from mltk.core.readers.dates import looks_like_date, read_dates
from mltk.core.readers.numbers import Numbers, has_percents, parse, read_numbers
from mltk.core.readers.table import Column, Table
from mltk.core.settings import Problem
from mltk.core.tensors import Array

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no\.?|nr\.?)$|^(#|row.?(num(ber)?)?|unnamed: \d+)$)"
    r"|(?i:(customer|client|user|member|patient|passenger|employee|account|order|invoice|product"
    r"|transaction|record|serial)[\W_]?(id|num|number)$)"
    r"|[a-z]I[dD]$|^(?i:id)[\W_]"
)
_CODE = re.compile(r"0[0-9]{2,}")
_CONSTANT, _IDENTIFIER, _PROSE = "empty or constant", "identifiers", "free text"
_NOT_NUMBERS = "not numbers"
_KEEP = {
    _NOT_NUMBERS: "",
    _CONSTANT: "",
    _IDENTIFIER: " --numeric or --categorical keeps one.",
    _PROSE: " --categorical keeps one.",
}


def learn_fields(
    table: Table,
    rows: Array,
    options: TableOptions,
    problem: Problem,
    *,
    numbers_only: bool = False,
    optional: bool = False,
) -> list[Field]:
    """A field for each useful column, with statistics from the training `rows`.

    With `optional`, the columns are not all that a model has to go by. There may be none, and
    constant numbers stay, so that a matrix of them keeps its width.
    """
    told: dict[str, str] = {}
    for wish in ("drop", "numeric", "categorical", "date"):
        for name in getattr(options, wish):
            if told.setdefault(table[name].name, wish) != wish:
                both = f"--{told[table[name].name]} and --{wish}"
                raise MltkError(f"The column {quoted(name)} is given to both {both}. Choose one.")
    if problem.group and table[problem.group].name not in told:
        notice(f"Left out {quoted(problem.group)}: a model cannot know groups that it never saw.")
        told[table[problem.group].name] = "drop"
    names = [name for name in table.cells if name != problem.target and told.get(name) != "drop"]

    fields: list[Field] = []
    dropped: dict[str, list[str]] = {}
    for name in names:
        field = _learn(table[name], rows, told.get(name), len(names) == 1, numbers_only)
        if optional and field == _CONSTANT and not read_numbers(table[name]).wrong.any():
            field = NumberField(name, Spread(0, 1, (), False))
        if problem.task == "score" and field == _CONSTANT and table[name].present().any():
            field = CategoryField.learn(table[name], exact=False)  # Any other value is strange.
        if isinstance(field, str):
            dropped.setdefault(field, []).append(name)
        else:
            fields.append(field)
    for reason, columns in dropped.items():
        notice(f"Dropped as {reason}: {listing(columns)}.{_KEEP[reason]}")
    if not (fields or optional):
        aim = f"predict {problem.target!r} from" if problem.target else "learn from"
        raise MltkError(f"{table.source} has no column left to {aim}.")
    return fields


def _learn(
    column: Column, rows: Array, told: str | None, alone: bool, numbers_only: bool
) -> Field | str:
    """The column's field, or the reason to drop it."""
    mend = f", or pass --{'drop' if numbers_only else 'categorical'} {quoted(column.name)}"
    numbers = None
    if told == "numeric" or (told is None and _mostly_numbers(column)):
        numbers = read_numbers(column)
    if numbers and (told or numbers_only or _is_quantity(numbers)):
        values = numbers.checked(mend)
        if not (told or alone or numbers_only) and _counts_rows(column.name, values):
            return _IDENTIFIER
        values = values[rows].astype(np.float32).astype(float)  # As the front graph will see them.
        if not _varies(values):
            return _CONSTANT
        return NumberField(column.name, Spread.of(values), numbers.mark, has_percents(column))

    if numbers_only:
        return _NOT_NUMBERS
    if told == "date" or (told is None and _mostly_dates(column)):
        dates = read_dates(column)
        clocks = dates.wrong.any() and np.nan_to_num(dates.values).max() < 1  # Or 25:10, a lap.
        if told or (dates.wrong.mean() < 0.1 and not clocks):  # Or versions, such as 10.20.30.
            days = dates.checked(mend)[rows]
            return DateField.learn(column.name, days, dates.order) if _varies(days) else _CONSTANT

    texts, _ = column.distinct
    count = len(column.cells)
    if not told and (len(texts) == count > 5 or len(texts) > max(20, count / 2)):
        words = np.mean([len(text.split()) for text in texts[:200]])
        return _PROSE if words >= 5 else _IDENTIFIER
    field = CategoryField.learn(replace(column, cells=column.cells.take(rows)), exact=bool(told))
    return field if len(field.levels) > 1 or len(texts) > 32 else _CONSTANT


def _varies(values: Array) -> bool:
    present = values[~np.isnan(values)]
    return bool(len(present) and present.min() < present.max())


def _some_texts(column: Column) -> list[str]:
    """Up to 200 of the cells that have a value, from all over the column."""
    cells = column.cells.filter(column.present(measured=True))
    texts: list[str] = cells.take(np.arange(0, len(cells), len(cells) // 200 + 1)).to_pylist()
    return texts


def _mostly_numbers(column: Column) -> bool:
    texts = _some_texts(column)
    good = {t for t in set(texts) if parse(t, ".") is not None or parse(t, ",") is not None}
    one_odd_word = len(good) > 10 and len(set(texts)) - len(good) <= 2  # However often it comes.
    return one_odd_word or sum(text in good for text in texts) > 0.7 * len(texts)


def _mostly_dates(column: Column) -> bool:
    texts = _some_texts(column)
    return sum(map(looks_like_date, texts)) > 0.8 * len(texts)


def _is_quantity(numbers: Numbers) -> bool:
    """Tells measurements, perhaps with a slip among them, from codes and from `1, 2, 3, 4+`."""
    column, values = numbers.column, numbers.values
    texts, codes = column.distinct
    present = values[~np.isnan(values)]
    whole = bool((present == np.round(present)).all())
    if whole and any(_CODE.fullmatch(text) for text in texts):
        return False
    if not whole and len(np.unique(present)) < 2:
        return False
    if not numbers.wrong.any():
        # One value and blanks is a tick box, where being missing is the information.
        return _varies(values) or len(present) == len(values)
    slips = [texts[code] for code in np.unique(codes[numbers.wrong])]
    if whole and (len(slips) > 3 or len(texts) <= 20):
        if numbers.wrong.sum() == 1 and len(values) > 20:
            return True
        notice(f"{quoted(column.name)} is not read as numbers, since it holds {listing(slips, 3)}.")
        return False
    return True


def _counts_rows(name: str, values: Array) -> bool:
    """Whether whole numbers only name the rows."""
    values = values[~np.isnan(values)]
    if not (values == np.round(values)).all():
        return False
    if _ID_NAME.search(name) and not re.search(r"(?i).[\W_]index$", name):
        return len(np.unique(values)) > max(5, 0.8 * len(values))
    steps = np.diff(values)
    return len(values) > 20 and bool(
        0 <= values[0] <= 2 and steps.min() > 0 and np.median(steps) == 1
    )
