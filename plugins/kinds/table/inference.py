"""Decides whether each column of a table holds numbers, dates, categories or text."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mltk.plugins import (
    ID_NAME,
    PERIOD_PATTERN,
    Array,
    Column,
    MltkError,
    Numbers,
    Privacy,
    Table,
    Task,
    describe_unit,
    featurizers,
    find_number_format,
    float_type,
    inform,
    is_number,
    listing,
    looks_like_date,
    notice,
    parse_duration,
    parse_plain,
    quoted,
    read_dates,
    read_numbers,
    split_unit,
)
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.fields import (
    CategoryField,
    ColumnStats,
    DateField,
    Field,
    NumberField,
)
from mltk.plugins.kinds.table.inputs import InputField
from mltk.plugins.kinds.table.unusable import (
    ADVICE,
    CONSTANT,
    FREE_TEXT,
    IDENTIFIER,
    NOT_NUMBERS,
    RARE,
    UNASKED_TEXT,
    is_identifier,
    is_shared_code,
    reason_to_drop,
    share,
)

_TYPED_DURATION = re.compile(r"-?\d+ days \+?(?!00:00:00$)\d\d:\d\d:[\d.]+")
_CODE = re.compile(r"0[0-9]{2,}")


def fit_fields(
    table: Table,
    rows: Array,
    options: ColumnOptions,
    task: Task,
    *,
    numbers_only: bool = False,
    optional: bool = False,
    further: bool = False,
    codes: bool = False,
) -> list[Field]:
    """Fit a field to each useful column, with statistics from the training `rows`.

    With `optional`, the columns are not all that a model has to go by. There may be none, and
    constant numbers stay, so that a matrix of them keeps its width. With `further`, a column
    may hold another kind of data. With `codes`, a column that would be dropped for its many values
    is kept if rows share them.
    """
    declared: dict[str, str] = {}
    kinds = featurizers(options) if further else {}
    by_flag = {featurizer.flag: kind for kind, featurizer in kinds.items() if featurizer.flag}
    for flag in ("drop", "numeric", "categorical", "date", *by_flag):
        for name in getattr(options, flag):
            if declared.setdefault(table[name].name, flag) != flag:
                both = f"--{declared[table[name].name]} and --{flag}"
                raise MltkError(f"The column {quoted(name)} is given to both {both}. Choose one.")
    declared |= dict.fromkeys(table.source.derived, "drop")
    twins = (twin for name in task.aside for twin in table.source.repeats.get(name, ()))
    aside = {*task.aside, *twins}
    fields: list[Field] = []
    for kind, featurizer in kinds.items():
        free = [name for name in table.cells if name not in aside and name not in declared]
        if claimed := featurizer.claim(table, free, rows, options, task):
            fields += [InputField(name, kind, claimed) for name in claimed.columns]
            declared |= dict.fromkeys((*claimed.columns, *claimed.keys), "drop")
    if task.group and table[task.group].name not in declared:
        notice(f"Left out {quoted(task.group)}: a model cannot know groups that it never saw.")
        declared[table[task.group].name] = "drop"
    names = [n for n in table.cells if n not in aside and declared.get(n) != "drop"]

    dropped: dict[str, list[str]] = {}
    privacy, alone = Privacy.of(table, rows, task), len(names) == 1 and not fields
    for name in names:
        if named := by_flag.get(declared.get(name, "")):
            fields.append(InputField(name, named, kinds[named]()))
            continue
        field = fit_field(table[name], rows, privacy, declared.get(name), alone, numbers_only)
        if optional and field == CONSTANT and not read_numbers(table[name], unit="").wrong.any():
            field = NumberField(name, ColumnStats(0, 1, (), False))
        if task.level == "density" and field == CONSTANT and table[name].present().any():
            whole = Privacy.of(table, np.arange(len(table)), task)  # Any other value is an anomaly.
            field = CategoryField.learn(table[name], whole, exact=False)
            field = field if field.levels else RARE
        wordy = isinstance(field, CategoryField) or field in (IDENTIFIER, FREE_TEXT, RARE)
        unclaimed = wordy and name not in declared
        if unclaimed and (found := _further_input(table[name], rows, options, task, kinds)):
            field = found
        elif codes and isinstance(field, str) and is_shared_code(table[name], field):
            field = _fit_categories(table[name], rows, privacy, exact=False)
            if not isinstance(field, str):
                notice(f"Rows share values of {quoted(name)}, so it is read as categories.")
        elif further and field == FREE_TEXT:
            field = UNASKED_TEXT
        if isinstance(field, str):
            dropped.setdefault(field, []).append(name)
        else:
            fields.append(field)
    for reason, columns in dropped.items():
        notice(f"Dropped as {reason}: {listing(columns)}.{ADVICE.get(reason, '')}")
    if pooled := [f.name for f in fields if isinstance(f, CategoryField) and f.pooled]:
        inform(f"Categories that too few rows share to be stored are pooled: {listing(pooled)}")
    if not (fields or optional):
        goal = f"predict {task.target!r} from" if task.target else "learn from"
        cause = f" The others are {RARE}.{ADVICE[RARE]}" if RARE in dropped else ""
        raise MltkError(f"{table.source} has no column left to {goal}.{cause}")
    return fields


def fit_beside_molecules(
    table: Table, rows: Array, options: ColumnOptions, task: Task, further: bool = False
) -> list[Field]:
    """Fit the columns of a table of molecules other than `options.smiles`. There may be none."""
    assert options.smiles
    if (name := table[options.smiles].name) in task.aside:
        raise MltkError(f"--smiles {name} is also the target or the weight. Name another.")
    others = replace(options, drop=(*options.drop, name))
    fields = fit_fields(table, rows, others, task, optional=True, further=further)
    return [field for field in fields if not isinstance(field, NumberField) or field.spread.edges]


def _further_input(
    column: Column, rows: Array, options: ColumnOptions, task: Task, kinds: Mapping[str, Any]
) -> InputField | str | None:
    """Return the field of the first kind that knows the column, or its reason to drop it."""
    for kind, featurizer in kinds.items():
        if found := featurizer.recognise(column, rows, options, task):
            return found if isinstance(found, str) else InputField(column.name, kind, featurizer())
    return None


def fit_field(
    column: Column,
    rows: Array,
    privacy: Privacy,
    declared: str | None,
    only_column: bool,
    numbers_only: bool,
) -> Field | str:
    """Return the column's field, or the reason to drop it."""
    advice = f", or pass --{'drop' if numbers_only else 'categorical'} {quoted(column.name)}"
    if not declared and _has_fractions(column):  # Most columns of a wide table: no more to ask.
        plain = read_numbers(column)
        return _fit_numbers(plain, plain.checked(advice)[rows], privacy)
    texts, count = column.distinct[0], len(column.cells)
    varied = len(texts) == count > 5 or len(texts) > max(20, count / 2)  # Too much for categories.
    sample = [] if declared else _sample_texts(column)
    many = varied or numbers_only or len(texts) > 20  # `36 months` and `60 months` are categories.
    numbers = None
    if declared == "numeric" or _mostly_numbers(sample):
        numbers = read_numbers(column, unit=None if declared or many else "")
    elif _has_units(column, sample, many):
        numbers = read_numbers(column)
        if numbers.clash and (varied or numbers_only):
            return f"numbers in mixed units ({' and '.join(map(column.cite, numbers.clash))})"
        clear = numbers.unit and not numbers.clash and numbers.wrong.mean() < 0.1
        numbers = numbers if clear else None
    if numbers and (declared or numbers_only or _is_quantity(numbers, varied)):
        values = numbers.checked(advice)
        if not (declared or only_column or numbers_only) and is_identifier(column.name, values):
            return IDENTIFIER
        if not (declared or numbers_only) and _may_be_serial_dates(column.name, values):
            notice(f"{quoted(column.name)} is read as numbers. If they are dates, pass --date.")
        return _fit_numbers(numbers, values[rows], privacy)

    if numbers_only:
        return NOT_NUMBERS
    periods = varied and share(PERIOD_PATTERN.fullmatch, sample) > 0.8
    if declared == "date" or periods or share(looks_like_date, sample) > 0.8:
        dates = read_dates(column, number_format=find_number_format(column))
        clocks = dates.wrong.any() and np.nan_to_num(dates.values).max() < 1  # Or 25:10, a lap.
        # Many that are wrong are something else: versions, such as 10.20.30.
        if declared or dates.clash or (dates.wrong.mean() < 0.1 and not clocks):
            varies = _varies(dates.checked(advice)[rows])
            return DateField.learn(dates, rows, privacy) if varies else CONSTANT

    if varied and not declared:
        return reason_to_drop(column, sample)
    return _fit_categories(column, rows, privacy, exact=bool(declared))


def _fit_categories(column: Column, rows: Array, privacy: Privacy, *, exact: bool) -> Field | str:
    field = CategoryField.learn(column.take(rows), privacy, exact=exact)
    if not field.levels:
        return RARE
    varies = len(field.levels) > 1 or field.pooled or len(column.distinct[0]) > 32
    return field if varies else CONSTANT


def _fit_numbers(numbers: Numbers, values: Array, privacy: Privacy) -> NumberField | str:
    name, dtype = quoted(numbers.column.name), float_type(values)
    values = values.astype(dtype).astype(float)  # As the preprocessing graph will see them.
    if not _varies(values):
        return CONSTANT
    if numbers.unit:
        notice(f"Reading {name} as {describe_unit(numbers.unit)}.")
    if dtype == "float64":
        notice(f"The input for {name} is float64, since float32 would blur its values.")
    return NumberField.learn(numbers, ColumnStats.of(values, privacy), dtype)


def _has_fractions(column: Column) -> bool:
    """Tell whether a column is plain numbers with fractions, and so neither codes nor dates."""
    if "date" in column.name.lower() or "." not in "".join(column.cells[:9].to_pylist()):
        return False
    values = parse_plain(column)
    return values is not None and bool((values > np.floor(values)).any()) and _varies(values)


def _has_units(column: Column, sample: list[str], many: bool) -> bool:
    """Tell whether a column is worth reading as numbers with a unit, or as durations."""
    if sample and all(map(looks_like_date, sample)):  # Times of day.
        return False
    if not many:
        return any(_TYPED_DURATION.fullmatch(text) for text in sample)

    def measured(text: str) -> bool:
        return bool(split_unit(text).unit) or parse_duration(text) is not None

    return share(measured, sample) > 0.25 and not ID_NAME.search(column.name)


def _may_be_serial_dates(name: str, values: Array) -> bool:
    """Tell whether a column may hold the numbers that a spreadsheet shows for unformatted dates."""
    return "date" in name.lower() and not ((values < 20_000) | (values > 60_000)).any()


def _varies(values: Array) -> bool:
    present = values[~np.isnan(values)]
    return bool(len(present) and present.min() < present.max())


def _sample_texts(column: Column) -> list[str]:
    """Return up to 200 of the cells that have a value, from all over the column."""
    cells = column.cells.filter(column.present(measured=True))
    texts: list[str] = cells.take(np.arange(0, len(cells), len(cells) // 200 + 1)).to_pylist()
    return texts


def _mostly_numbers(texts: list[str]) -> bool:
    numeric = set(filter(is_number, set(texts)))
    one_odd_word = len(numeric) > 10 and len(set(texts) - numeric) <= 2  # However often it comes.
    return one_odd_word or sum(text in numeric for text in texts) > 0.7 * len(texts)


def _is_quantity(numbers: Numbers, varied: bool) -> bool:
    """Tell measurements, perhaps with a typo among them, from codes and from `1, 2, 3, 4+`."""
    column, values = numbers.column, numbers.values
    texts, codes = column.distinct
    present = values[~np.isnan(values)]
    integers = bool((present == np.round(present)).all())
    if integers and any(_CODE.fullmatch(text) for text in texts):
        return False
    if not integers and len(np.unique(present)) < 2:
        return False
    if not numbers.wrong.any():
        # One value and blanks is a tick box, where being missing is the information.
        return _varies(values) or len(present) == len(values)
    typos = [texts[code] for code in np.unique(codes[numbers.wrong])]
    if integers and (len(typos) > 3 or len(texts) <= 20):
        if numbers.wrong.sum() == 1 and len(values) > 20:
            return True
        if not varied:  # Of a column too varied for categories, a later notice tells.
            held = listing(typos, 3)
            notice(f"{quoted(column.name)} is not read as numbers, since it holds {held}.")
        return False
    return True
