"""Chooses what to make of a table of events, from those that training's rows can see."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from mltk.plugins import (
    Array,
    Feeds,
    MltkError,
    Table,
    Task,
    check_limit,
    counted,
    evenly_spaced,
    listing,
    notice,
    quoted,
)
from mltk.plugins.kinds.events.joining import Join
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, NumberField, warn_far
from mltk.plugins.kinds.table.inference import fit_fields

PREFIX = "events."
MAX_JOINED = 2_000_000_000  # The events of each row, added up over the rows of a table.
_SAMPLE = 100_000  # Events.
_NUMBERS, _CATEGORIES, _LEVELS = 16, 8, 16  # The most that are used.
_DAYS = (1 / 1440, 10 / 1440, 1 / 24, 1 / 4, 1, 3, 7, 14, 30, 90, 180, 365, 730, 1825)
_WINDOWS = 6
_UNITS = {"day": 1, "hour": 1 / 24, "minute": 1 / 1440}


@dataclass(frozen=True)
class EventColumns(TableColumns):
    axis: ClassVar[str] = "events"

    def usual_input_name(self, column: str) -> str:
        return PREFIX + column

    def warn_far(self, decoded: Feeds) -> None:
        for number in self.numbers:
            warn_far([number], decoded[self.input_names[number.name]][:, None], "event")


_NO_COLUMNS = EventColumns((), (), (), (), None)


@dataclass(frozen=True)
class Aggregation:
    """What is added up, and over which lengths of time."""

    columns: EventColumns = _NO_COLUMNS
    levels: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # The commonest of each category.
    windows: tuple[float, ...] = ()
    dated: bool = True  # Whether those are in days.

    @staticmethod
    def learn(join: Join, table: Table, rows: Array, options: Any, task: Task) -> "Aggregation":
        events, index, spans = (
            join.events(table.source),
            join.index(table.source),
            join.histories(table),
        )
        if not len(with_events := rows[(spans.stops > spans.starts)[rows]]):
            raise MltkError(
                f"No row of {table.source} has an earlier event in {events.source}. Do its "
                f"{quoted(join.id)} and their {quoted(join.event_id)} hold the same ids?"
            )
        now, starts, stops = (values[with_events] for values in spans)
        check_limit(
            int((stops - starts).sum()), MAX_JOINED, "events, counted for each of their rows"
        )
        windows = _windows(now - index.times[stops - 1], now - index.times[starts], join.time.dated)
        seen = index.order[spans.seen(rows)]
        columns, levels = _fit_columns(
            events, seen, join.event_id, join.event_time.name, options, task
        )
        return Aggregation(columns, levels, windows, join.time.dated)

    @property
    def spans(self) -> list[str]:
        """The windows in words."""
        if not self.dated:
            return [f"{window:g} units" for window in self.windows]
        units = (next(unit for unit, days in _UNITS.items() if w >= days) for w in self.windows)
        return [counted(round(w / _UNITS[u]), u) for w, u in zip(self.windows, units, strict=True)]


def _fit_columns(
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
    categories = [each for each in fields if isinstance(each, CategoryField)][:_CATEGORIES]
    if unused := [each.name for each in fields if each not in (*numbers, *categories)]:
        notice(
            f"Left out of the events: {listing(unused)}. Up to {_NUMBERS} columns of numbers that "
            f"vary are used, and {_CATEGORIES} of categories. A second date is not, "
            "since it may be from after the event."
        )
    levels = {}
    for place, each in enumerate(categories):
        values, counts = np.unique(each.decode(table[each.name])[0], return_counts=True)
        ranked = values[np.argsort(-counts, kind="stable")]
        levels[each.name] = tuple(v for v in ranked if v in each.levels)[:_LEVELS]
        kept = tuple(level for level in each.levels if level in levels[each.name])
        categories[place] = replace(
            each, levels=kept, fill="", mode=next(iter(filter(None, kept)), "")
        )
    return EventColumns.of_fields([*numbers, *categories], table.layout, None), levels


def _windows(newest: Array, oldest: Array, dated: bool) -> tuple[float, ...]:
    """Return round lengths of time, from the ages of each row's last event and of its first."""
    low, high = np.quantile(newest, 0.03), np.quantile(oldest, 0.9)
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    steps = np.array(_DAYS) if dated else np.outer(powers, [1, 3]).ravel()
    inside = steps[(steps >= low) & (steps < high)]
    if len(inside) < 2:
        inside = np.sort(steps[np.argsort(np.abs(np.log(steps * 2 / high)))[:2]])
    return tuple(inside[evenly_spaced(len(inside), _WINDOWS)].tolist())
