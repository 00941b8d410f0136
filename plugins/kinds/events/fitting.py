"""Chooses what to make of a table of events, from those that training's rows can see."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mltk.plugins import Array, Table, Task, evenly_spaced, listing, notice
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, NumberField
from mltk.plugins.kinds.table.inference import fit_fields

PREFIX = "events."
_SAMPLE = 100_000  # Events.
_NUMBERS, _CATEGORIES, _LEVELS = 16, 8, 16  # The most that are used.
_DAYS = (1 / 1440, 10 / 1440, 1 / 24, 1 / 4, 1, 3, 7, 14, 30, 90, 180, 365, 730, 1825)
_WINDOWS = 6


@dataclass(frozen=True)
class EventColumns(TableColumns):
    axis: ClassVar[str] = "events"

    def usual_input_name(self, column: str) -> str:
        return PREFIX + column


def fit_columns(
    events: Table, seen: Array, key: str, time: str, options: Any, task: Task
) -> tuple[EventColumns, dict[str, tuple[str, ...]]]:
    """Return the fields of the events at `seen`, and the commonest levels of each category."""
    table = events.take(seen[evenly_spaced(len(seen), _SAMPLE)])
    own = ColumnOptions(
        drop=(key, time, *options.event_drop), categorical=options.event_categorical
    )
    # What is stored must be shared by several things, since one may have any number of events.
    alone = Task(group=key, keep_rare=task.keep_rare)
    fields = fit_fields(table, np.arange(len(table)), own, alone, optional=True)
    numbers = [f for f in fields if isinstance(f, NumberField) and f.spread.edges][:_NUMBERS]
    categories = [field for field in fields if isinstance(field, CategoryField)][:_CATEGORIES]
    if unused := [field.name for field in fields if field not in (*numbers, *categories)]:
        notice(
            f"Left out of the events: {listing(unused)}. Up to {_NUMBERS} columns of numbers that "
            f"vary are used, and {_CATEGORIES} of categories. A second date is not, "
            "since it may be from after the event."
        )
    levels = {}
    for place, field in enumerate(categories):
        values, counts = np.unique(field.decode(table[field.name])[0], return_counts=True)
        ranked = values[np.argsort(-counts, kind="stable")]
        levels[field.name] = tuple(v for v in ranked if v in field.levels)[:_LEVELS]
        kept = tuple(level for level in field.levels if level in levels[field.name])
        categories[place] = replace(
            field, levels=kept, fill="", mode=next(iter(filter(None, kept)), "")
        )
    return EventColumns.of_fields([*numbers, *categories], table.layout, None), levels


def choose_windows(newest: Array, oldest: Array, dated: bool) -> tuple[float, ...]:
    """Return round lengths of time, from the ages of each row's last event and of its first."""
    low, high = np.quantile(newest, 0.03), np.quantile(oldest, 0.9)
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    steps = np.array(_DAYS) if dated else np.outer(powers, [1, 3]).ravel()
    inside = steps[(steps >= low) & (steps < high)]
    if len(inside) < 2:
        inside = np.sort(steps[np.argsort(np.abs(np.log(steps * 2 / high)))[:2]])
    return tuple(inside[evenly_spaced(len(inside), _WINDOWS)].tolist())
