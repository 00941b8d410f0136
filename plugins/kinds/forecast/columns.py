"""The columns of a forecast by their roles, and the way from their cells to the file's inputs."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Column,
    MltkError,
    Privacy,
    Table,
    Task,
    count_categories,
    fold_text,
    listing,
    notice,
    quoted,
    read_numbers,
    silenced,
    without_zeros,
)
from mltk.plugins.kinds.forecast import ForecastOptions
from mltk.plugins.kinds.forecast.origins import Timeline
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.table import TableOptions
from mltk.plugins.kinds.table.adapter import typical
from mltk.plugins.kinds.table.fields import CategoryField, ColumnStats, NumberField
from mltk.plugins.kinds.table.inference import fit_fields
from mltk.plugins.kinds.table.unusable import ADVICE, RARE

Role = Literal["target", "past", "known", "static"]
_INDEX = "Unnamed: 0"  # As pandas saves it. Were it the only column, `fit_fields` would keep it.
_CHANGES = 3  # In a series, on average.
_YES, NO_EVENT = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n", "none", "-")
_LEVELS = 32  # Of a category. Rarer ones are all zeros.


@dataclass(frozen=True)
class Variable:
    """A column that is an input. It has one of `number` and `category`."""

    role: Role
    number: NumberField | None = None
    category: CategoryField | None = None
    blank_is_zero: bool = False  # Whether an empty cell means none of it, as with a discount.

    @property
    def field(self) -> NumberField | CategoryField:
        field = self.number or self.category
        assert field
        return field

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def width(self) -> int:
        """How many numbers a value becomes."""
        return len(self.category.levels) if self.category else 1

    @property
    def typical(self) -> object:
        """The median or the commonest category, which is empty if most cells were."""
        return self.category.mode if self.category else typical(self.field)

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """Where blanks mean no event: the words, such as 0 and no, that stand for a level."""
        if not self.category or "" not in self.category.levels or self.role == "static":
            return {}
        own = [without_zeros(fold_text(level)) for level in self.category.known]
        if not set(own).isdisjoint(NO_EVENT):
            return {}
        others = _YES if len(own) == 1 and own[0] in _YES else ()
        yes = {word: self.category.known[0] for word in others if word not in own}
        return dict.fromkeys(NO_EVENT, "") | yes

    @functools.cached_property
    def with_aliases(self) -> CategoryField:
        assert self.category
        return replace(self.category, rare=(*self.category.rare, *self.aliases))

    def decode(self, table: Table) -> Array:
        """Return the column's values, with NaN or an empty string for one that is missing."""
        if self.number:
            return self.number.decode(table[self.name])
        values, unseen = self.with_aliases.decode(table[self.name])
        for word, level in self.aliases.items():
            values[values == word] = level
        if unseen.any() and self.width < _LEVELS:
            name, example = quoted(self.name), quoted(values[unseen][0])
            table.source.notice(f"{name} has a category that training lacked: {example}.")
        return values

    def by_place(self, panel: Panel) -> Array:
        """Return a value for each place or, if the column is static, each series' latest."""
        values = panel.reindex(self.decode(panel.table))
        if self.role != "static":
            return values
        latest, places = panel.rows.starts.copy(), np.flatnonzero(_present(values))
        np.maximum.at(latest, panel.owners[places], places)
        return np.asarray(values[latest])


def fit_variables(timeline: Timeline, options: ForecastOptions, task: Task) -> tuple[Variable, ...]:
    """Give each useful column its role, with statistics from the steps before the cuts."""
    panel = timeline.panel
    table, rows = panel.table, panel.rows.values[timeline.training]
    privacy, owners = Privacy.of(table, rows, task), panel.owners[timeline.training]
    variables = [Variable("target", _target(table[name], rows, privacy)) for name in task.targets]
    known = {table[name].name for name in options.known}
    drop = (*options.drop, *panel.ids, *filter(None, [panel.time]))
    declared_otherwise = {table[name].name for name in (*drop, *options.numeric)}
    events = [name for name in known - declared_otherwise if _marks_events(table[name])]
    categorical = (*options.categorical, *events)
    declared = TableOptions(drop=drop, numeric=options.numeric, categorical=categorical)
    unusable, rare, exact_names = [], [], {table[name].name for name in categorical}
    if _INDEX in table.cells.keys() - {*declared_otherwise, *categorical, *known, *task.targets}:
        notice(f"Dropped as the rows' index: {quoted(_INDEX)}.")
        declared = replace(declared, drop=(*drop, _INDEX))
    for field in fit_fields(table, rows, declared, task, optional=True):
        if isinstance(field, CategoryField):
            variable = Variable("past", category=_commonest(field, table.take(rows)[field.name]))
        elif isinstance(field, NumberField) and field.spread.edges:
            variable = Variable("past", replace(field, spread=field.spread.with_range_alone()))
        else:
            unusable.append(field.name)
            continue
        role: Role = "static" if _is_static(variable, panel, field.name in known) else "past"
        steady = role == "static" or (field.name not in known and _hardly_changes(variable, panel))
        if steady and not task.keep_rare:
            # However long a series is, it is one thing, and may be one person.
            by_series = replace(privacy, groups=owners)
            with silenced():
                variable = _refitted(variable, table.take(rows), by_series, exact_names)
            if variable.category and not variable.category.levels:
                rare.append(field.name)
                continue
        role = "known" if field.name in known and role == "past" else role
        if role == "known" and variable.number:
            values = variable.decode(table)[rows]
            variable = replace(variable, blank_is_zero=is_mostly_nothing(values, owners))
            if variable.blank_is_zero and np.isnan(values).any():
                name = quoted(field.name)
                notice(f"Most of {name} is empty or 0, so an empty cell is read as 0.")
        variables.append(replace(variable, role=role))
    if rare:
        notice(f"Dropped as values that too few series share: {listing(rare)}.{ADVICE[RARE]}")
    if unusable:
        notice(f"Dropped as constant in training, or as further dates: {listing(unusable)}.")
    if ahead := [v.name for v in variables if v.role == "past" and _goes_on(v, panel)]:
        notice(f"There are values of {listing(ahead)} after the last target. --known uses those.")
    return tuple(variables)


def is_mostly_nothing(values: Array, owners: Array) -> bool:
    """Tell whether most of some series' numbers are 0 or missing, as a discount's are.

    Then both mean none. The blanks of a price that was not recorded at first do not count.
    """
    by_series = pd.Series(values).groupby(owners)
    inside = (by_series.ffill().notna() & by_series.bfill().notna()).to_numpy()
    nothing = np.nan_to_num(values) == 0
    return bool(nothing.mean() > 0.8 or 2 * nothing[inside].sum() > inside.sum())


def is_positive(values: Array) -> bool:
    """Tell whether values are amounts, on which effects are factors. A few may be returns."""
    return bool((values < 0).sum() <= 0.05 * (values > 0).sum())


def _hardly_changes(variable: Variable, panel: Panel) -> bool:
    """Tell whether a column describes its series, as an address or a salary does."""
    values, owners = variable.by_place(panel)[panel.observed], panel.owners[panel.observed]
    values, owners = values[_present(values)], owners[_present(values)]
    changes = ((values[1:] != values[:-1]) & (np.diff(owners) == 0)).sum()
    return bool(changes <= min(_CHANGES * len(np.unique(owners)), len(values) / 10))


def _refitted(variable: Variable, table: Table, privacy: Privacy, exact: set[str]) -> Variable:
    if number := variable.number:
        centre = privacy.median(variable.decode(table))
        moved = (number.spread.centre - centre) / number.spread.scale
        edges = tuple(edge + moved for edge in number.spread.edges)
        spread = replace(number.spread, centre=centre, edges=edges)
        return replace(variable, number=replace(number, spread=spread))
    column = table[variable.name]
    field = CategoryField.learn(column, privacy, exact=variable.name in exact)
    return replace(variable, category=_commonest(field, column))


def _target(column: Column, rows: Array, privacy: Privacy) -> NumberField:
    numbers = read_numbers(column)
    values = numbers.checked()[rows]
    if np.isnan(values).all():
        raise MltkError(f"No training row has a value in {quoted(column.name)}.")
    stats = ColumnStats(privacy.median(values), float(np.nanstd(values)), (), gaps=True)
    return NumberField.learn(numbers, stats)


def _marks_events(column: Column) -> bool:
    """Tell whether a column has one value among blanks, as a 1 on holidays. That is no constant."""
    present = column.present()
    return not present.all() and len(set(column.texts()[present])) == 1


def _commonest(field: CategoryField, column: Column) -> CategoryField:
    if len(field.levels) <= _LEVELS:
        return field
    kept = {"", *(level for level, _ in count_categories(column, exact=False).most_common(_LEVELS))}
    return replace(field, levels=tuple(level for level in field.levels if level in kept))


def _is_static(variable: Variable, panel: Panel, known: bool) -> bool:
    """Tell whether each series has one value. One word among blanks marks an event instead."""
    values, owners = variable.by_place(panel)[panel.observed], panel.owners[panel.observed]
    if variable.number and known and is_mostly_nothing(values, owners):
        values = np.nan_to_num(values)
    elif variable.number:
        values, owners = values[_present(values)], owners[_present(values)]
    return not ((values[1:] != values[:-1]) & (np.diff(owners) == 0)).any()


def _goes_on(variable: Variable, panel: Panel) -> bool:
    """Tell whether most series have a value in the step after their last target."""
    following = panel.windows(variable.by_place(panel), panel.spans[1] - 1, 0, 1)
    return bool(_present(following).mean() > 0.5)


def _present(values: Array) -> Array:
    return np.asarray(values != "" if values.dtype == object else ~np.isnan(values))
