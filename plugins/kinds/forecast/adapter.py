"""A series is an object with a list for each column, a list of rows, or a list of numbers."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_CELLS,
    Adapter,
    Array,
    Feeds,
    Json,
    MltkError,
    Runner,
    array_schema,
    check_limit,
    concatenate,
    counted,
    listing,
    name_key,
    object_schema,
    quoted,
)
from mltk.plugins.kinds.forecast import history
from mltk.plugins.kinds.forecast.keys import may_be_time
from mltk.plugins.kinds.forecast.preprocessor import ForecastPreprocessor
from mltk.plugins.kinds.forecast.present import NEW, find_present
from mltk.plugins.kinds.forecast.times import write_dates
from mltk.plugins.kinds.records import cells
from mltk.plugins.kinds.table.adapter import control

_WRAPPERS = ("history", "values")  # An object may have the series under one of these.
_EXAMPLE_STEPS = 72


@dataclass(frozen=True)
class History:
    feeds: Feeds  # Of one series.
    labels: Json  # What its answer has beside the forecast.


class ForecastAdapter(Adapter):
    preprocessor: ForecastPreprocessor
    takes_tables = True
    answers_rows = False
    script = Path(__file__).with_name("page.js")

    @property
    def _names(self) -> list[str]:
        model = self.preprocessor
        names = (variable.name for variable in model.variables)
        return [*names, *model.ids, *filter(None, [model.time, model.clock])]

    def items(self, examples: list[Any]) -> list[History]:
        """Decode a list of series. A list of steps is a table, with an answer for each series."""
        model = self.preprocessor
        if not any(map(_has_lists, examples)):
            return self._series(examples)
        check_limit(len(examples) * model.cells, MAX_CELLS, "cells")
        decoded = [self._series(self._steps(example), single=True) for example in examples]
        if any(len(own) > 1 for own in decoded):
            raise MltkError(f"{listing(model.ids)} varies within one series. Send a list of them.")
        return [own for [own] in decoded]

    def _steps(self, example: Any) -> list[Any]:
        """Return one series as a list of its steps, in whichever form it was sent."""
        if type(example) is not dict:
            return example if type(example) is list else [example]
        wanted = set(map(name_key, self._names))
        columns = {key: value for key, value in example.items() if name_key(key[:1000]) in wanted}
        columns |= {key: example[key] for key in self._other_times([example])}
        for key in example.keys() & _WRAPPERS - columns.keys():
            if type(example[key]) is list and example[key] and type(example[key][0]) is dict:
                return [columns | step if type(step) is dict else step for step in example[key]]
            columns = {self.preprocessor.targets[0]: example[key]} | columns
        lists = {key: value for key, value in columns.items() if type(value) is list}
        if not lists:
            targets = listing(self.preprocessor.targets)
            raise MltkError(f"A series needs a list of values in {targets}.")
        self._check_lengths(lists)
        check_limit(max(map(len, lists.values())) * len(columns), MAX_CELLS, "cells")
        rows = list(itertools.zip_longest(*lists.values())) or [(None,) * len(lists)]
        return [columns | dict(zip(lists, row, strict=True)) for row in rows]

    def _other_times(self, records: list[Any]) -> list[str]:
        """Return the keys that may hold the times, if the first record lacks the model's."""
        time, first = self.preprocessor.time, records[0] if records else None
        if not time or type(first) is not dict:
            return []
        keys = {key: name_key(key[:1000]) for key in first}
        if name_key(time) in keys.values():
            return []
        names = set(map(name_key, self._names))
        return [key for key in keys if keys[key] not in names and may_be_time(key, first[key])]

    def _check_lengths(self, lists: dict[str, list[Any]]) -> None:
        """Refuse lists that could be aligned in more than one way."""
        model = self.preprocessor
        known = (variable.name for variable in model.with_role("known"))
        ahead = (*known, model.time or "", model.clock or "")
        behind = set(map(name_key, self._names)) - set(map(name_key, ahead))
        past = {key: len(values) for key, values in lists.items() if name_key(key) in behind}
        first = min(past, key=past.__getitem__, default=next(iter(lists)))
        for key, values in lists.items():
            longer = len(values) - len(lists[first])
            if longer < 0 or (longer and key in past and longer != model.horizon):
                raise MltkError(
                    f"{quoted(key)} has {len(values):,} values, and {quoted(first)} has "
                    f"{len(lists[first]):,}. Write null for one that is missing."
                )

    def _series(self, steps: list[Any], single: bool = False) -> list[History]:
        model, target = self.preprocessor, self.preprocessor.targets[0]
        names = [*self._names, *self._other_times(steps)]
        check_limit(len(steps) * len(names), MAX_CELLS, "cells")
        rows = cells([s if type(s) is dict else {target: s} for s in steps], names, "Step")
        if not any(rows):
            raise MltkError(f"A series needs a step or more, with {listing(model.targets)}.")
        present = find_present(model, history.read(model, rows, self.reading, (), single=single))
        panel, origins = present.panel, present.origins
        check_limit(len(origins) * model.cells, MAX_CELLS, "cells")
        feeds = concatenate([own for _, own in model.feeds(panel, origins)])
        last = panel.rows.values[origins]
        labels = {name: panel.table[name].texts()[last].tolist() for name in panel.ids}
        labels[panel.time or "step"] = panel.times_after(origins, model.horizon).tolist()
        if (is_new := present.is_new(origins)).any():
            labels[NEW] = is_new.tolist()
        for variable in model.with_role("target"):
            name = "history" if len(model.targets) == 1 else f"history_{variable.name}"
            windows = panel.windows(variable.by_place(panel), origins, model.shown)
            labels[name] = list(map(_latest, windows))
        return [
            History(
                {n: v[i : i + 1] for n, v in feeds.items()}, {n: v[i] for n, v in labels.items()}
            )
            for i in range(len(origins))
        ]

    def size(self, items: list[History]) -> int:
        return sum(values.size for item in items for values in item.feeds.values())

    def answer(self, items: list[History], run: Runner) -> Feeds:
        return self.answer_tensors(concatenate([item.feeds for item in items]), run)

    def gathered(self, items: list[History], rows: list[Json]) -> list[Json]:
        return [item.labels | row for item, row in zip(items, rows, strict=True)]

    def check(self, feeds: Feeds) -> None:
        model = self.preprocessor
        if len({len(values) for values in feeds.values()}) > 1:
            raise MltkError("The inputs differ in their batch sizes.")
        count, steps = feeds[model.inputs[0].name].shape
        check_limit(count * model.cells, MAX_CELLS, "cells")
        for port, variable in model.ports.items():
            wanted = steps + model.horizon * (variable.role == "known")
            if variable.role != "static" and feeds[port.name].shape[1] != wanted:
                raise MltkError(
                    f"With {steps:,} steps of history, {quoted(port.name)} needs {wanted:,}."
                )

    def example(self) -> Json:
        """Make up a series: a noisy wave about each target's median, since no data is stored."""
        model, season = self.preprocessor, self.preprocessor.seasons[0]
        steps = min(_EXAMPLE_STEPS, max(2 * season, 12))
        ahead = model.horizon * bool(model.with_role("known"))
        wave, example = np.sin(2 * np.pi * np.arange(steps) / (season if season > 2 else 7)), {}
        wave += np.random.default_rng(0).normal(0, 0.3, steps)  # Or no range would show.
        if model.time and model.end is not None:
            times = model.frequency.after(np.array(model.end), np.arange(1, steps + ahead + 1))
            dated = model.frequency.dated
            example[model.time] = write_dates(times, "") if dated else times.round(9).tolist()
        for variable in model.variables:
            value: Any = variable.typical
            if variable.role == "target":
                value = [float(f"{(value or 1) * (1 + 0.2 * height):.4g}") for height in wave]
            elif variable.role != "static":
                value = [value] * (steps + ahead * (variable.role == "known"))
            example[variable.name] = value
        return example

    def fields(self) -> list[Json]:
        """Return a grid of the steps, and a field for each column that is constant in a series."""
        model, taken = self.preprocessor, set(map(name_key, self._names))
        static = model.with_role("static")
        columns = [control(v.field) for v in model.variables if v not in static]
        if model.time:  # It is typed, since a picker has no way to write a month or a week.
            columns.insert(0, {"name": model.time, "type": "code", "unique": True})
        name = next((name for name in _WRAPPERS if name not in taken), _WRAPPERS[0])
        grid = {"name": name, "type": "grid", "noun": "step", "columns": columns, "keys": model.ids}
        if model.with_role("known"):
            grid["hint"] = f"End with {counted(model.horizon, 'row')} of what is known ahead."
        return [*(control(variable.field) for variable in static), grid]

    def json_schema(self) -> Json:
        column = {"anyOf": [array_schema(CELL_SCHEMA), CELL_SCHEMA]}
        required = (variable.name for variable in self.preprocessor.variables)
        return object_schema(dict.fromkeys(self._names, column), required)


def _has_lists(example: Any) -> bool:
    return type(example) is list or (type(example) is dict and list in map(type, example.values()))


def _latest(values: Array) -> list[float | None]:
    """Return values for JSON, from the first that is present."""
    shown = values[np.isfinite(values).cumsum() > 0]
    return [None if np.isnan(value) else float(str(value)) for value in shown]
