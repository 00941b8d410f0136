"""Reads a long table of series to forecast, and divides it in time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Data,
    Example,
    Examples,
    InputError,
    MltkError,
    Preprocessor,
    Reader,
    Table,
    Task,
    counted,
    listing,
    notice,
    quoted,
    read_numbers,
    read_table,
)
from mltk.plugins.kinds.forecast import ForecastOptions, absent, origins
from mltk.plugins.kinds.forecast.ids import series_numbers, with_merged_ids
from mltk.plugins.kinds.forecast.inputs import ForecastInputs
from mltk.plugins.kinds.forecast.keys import find_clock, find_columns, find_keys, with_time_index
from mltk.plugins.kinds.forecast.origins import Timeline
from mltk.plugins.kinds.forecast.panel import Panel, build_panel
from mltk.plugins.kinds.forecast.resampling import Resampling, Roles, in_steps
from mltk.plugins.kinds.forecast.special_days import closes_on_holidays

_FEWEST = 6  # Values in the longest series.
_ADVICE = "Say which with --absent zero, as for sales, or --absent unknown, as for readings."
_DAYS, _HORIZON = 140, 7


@dataclass(frozen=True)
class ForecastReader(Reader):
    validation = "the end of each series"

    options: ForecastOptions
    trained: ForecastInputs | None = None

    def for_model(self, preprocessor: Preprocessor) -> Self:
        assert isinstance(preprocessor, ForecastInputs)
        return replace(self, trained=preprocessor)

    def example(self, task: Task) -> Example:
        return shops()

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        options = self.options
        named = [*options.ids, *filter(None, [options.time]), *options.known]
        if options.horizon is None:
            raise MltkError("Say how many steps to forecast, as in --horizon 12.")
        table = read_table(with_time_index(data, options.time), self.reading, [*expected, *named])
        if expected:
            return Examples(table)
        ids, time = find_keys(table, options, ())
        aside = {time, *ids, *(table[name].name for name in (*named, *options.drop))}
        aside.add(find_clock(table, ids, time, list(filter(None, aside))) if time else None)
        left = [n for n in table.cells if n not in aside and not n.startswith("Unnamed: ")]
        if len(left) != 1:
            return Examples(table)
        notice(f"Forecasting {quoted(left[0])}, the only column left; --target names another.")
        return Examples(table, target=left[0])

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        """Make an example of each value, as the origin of a forecast."""
        table, options = examples.table, self.options
        if flag := next((name for name in ("weight", "group", "order") if getattr(task, name)), ""):
            raise MltkError(f"A forecast takes no --{flag}. --id and --time say how rows belong.")
        ids, time = find_keys(table, options, task.targets)
        known = [table[name].name for name in options.known]
        roles = [*task.targets, *ids, *filter(None, [time]), *known]
        if twice := [name for name in roles if roles.count(name) > 1]:
            raise MltkError(
                f"{quoted(twice[0])} is named twice among --target, --id, --time and --known."
            )
        if ids and not options.ids:
            notice(f"Taking {quoted(ids[0])} as --id.")
        if not options.time:
            in_order = "With no --time, the rows are taken in order."
            notice(f"Taking {quoted(time)} as --time." if time else in_order)
        panel = self._with_absent(self._panel(table, ids, time, task), task)
        if (longest := np.bincount(panel.owners[panel.observed]).max()) < _FEWEST:
            advice = " Is --id the right column?" if ids else ""
            raise MltkError(
                f"The longest series of {table.source} has {counted(longest, 'value')}; training "
                f"needs {_FEWEST} or more.{advice}"
            )
        return _examples(Timeline.of(replace(panel, layout=tuple(table.cells))), panel.observed)

    @property
    def _resampling(self) -> Resampling | None:
        return Resampling.parse(self.options.resample) if self.options.resample else None

    def _roles(self, table: Table, ids: Sequence[str], time: str | None, task: Task) -> Roles:
        options = self.options
        known = find_columns(table, options.known)
        categorical = find_columns(table, options.categorical)
        kept = find_columns(table, (*options.drop, *options.numeric)) + categorical
        clock = find_clock(table, ids, time, [*task.targets, *known, *kept]) if time else None
        if self.trained:
            clock = self.trained.clock and table.find(self.trained.clock)
        return Roles(ids, time, task.targets, known, kept, categorical, clock)

    def _panel(self, table: Table, ids: Sequence[str], time: str | None, task: Task) -> Panel:
        if self._resampling and not time:
            raise MltkError("--resample needs a column of dates. Name it with --time.")
        roles = self._roles(table, ids, time, task)
        has_target = _has_target(table, task)
        if not has_target.any():
            raise InputError(f"No row of {table.source} has a value to forecast from.")
        known = self.trained.frequency if self.trained and self.trained.time else None
        table, frequency = in_steps(table, roles, has_target, self._resampling, known)
        if roles.clock:
            notice(f"Taking {quoted(roles.clock)} as the time of day.")
        panel = build_panel(table, ids, time, _has_target(table, task), frequency)
        return replace(panel, clock=roles.clock)

    def _with_absent(self, panel: Panel, task: Task) -> Panel:
        """Settle what a step with no row means, and give it a 0 if it means that."""
        meaning, why = self.options.absent, "as asked"
        if not meaning and self.trained:
            meaning, why = self.trained.absent, "as the model does"
        if not meaning and (rule := self._resampling):
            meaning = "zero" if rule.how == "sum" else "unknown"
            why = "as a sum of nothing is. --absent unknown overrides this"
        if not meaning:
            meaning = absent.infer(panel, task.targets, _ADVICE)
            why = "since the values are counts that are never 0. --absent unknown overrides this"
        place = self.options.holidays
        if not meaning and place and closes_on_holidays(panel, place):
            raise absent.unclear(panel, task.targets, f"Some holidays never have one. {_ADVICE}")
        if meaning == "zero":
            count = len(panel.observed)
            panel = absent.with_zeros(panel, task.targets, absent.PATIENCE)
            if added := len(panel.observed) - count:
                notice(f"Taking {counted(added, 'step')} with no row as 0, {why}.")
            if added and self.options.known:
                notice(
                    f"There, {listing(self.options.known)} is taken to be at its regular value. "
                    "Rows with a 0 and the true value would teach its effect better."
                )
        return replace(panel, absent=meaning)

    def divide(
        self, examples: Examples, task: Task, validate: bool, fold: tuple[int, int] | None
    ) -> tuple[Examples, dict[str, Array]]:
        """Hold out the end of each series. A fold is one stretch of the later half."""
        panel: Panel = examples.context.panel
        (starts, ends), horizon = panel.spans, self.options.horizon or 1
        most, tested = self._most(task, origins.VALIDATION), ends
        if fold:
            number, count = fold
            stretch = origins.held_out(ends - starts, horizon, 1)
            stretch = np.minimum(stretch, (ends - starts) // (2 * count))
            tested, ends = (
                origins.cut_before(panel, ends - (count - n) * stretch)
                for n in (number, number + 1)
            )
        held = origins.held_out(tested - starts, horizon, 2, task.valid_fraction)
        held = held if task.valid_fraction else np.minimum(held, (tested - starts) // 3)
        cuts = origins.cut_before(panel, tested - held) if validate else tested
        training = origins.between(panel, starts, cuts - 1)
        parts = {
            "train": origins.thinned(training, self._most(task, origins.TRAINING)),
            "valid": origins.rolling(panel, cuts, tested, horizon, most, partial=True),
            "test": origins.rolling(panel, tested, ends, horizon, most),
        }
        if not len(training) or (fold and not len(parts["test"])):
            flag = "--folds" if fold else "--valid-fraction"
            raise MltkError(f"The series of {panel.table.source} are too short. Lower {flag}.")
        positions = {name: np.searchsorted(panel.observed, at) for name, at in parts.items()}
        return replace(examples, context=Timeline.of(panel, cuts, tested, ends)), positions

    def arrange_other(self, other: Examples, earlier: Examples, task: Task) -> Examples:
        """Score what comes after the earlier data, which is the history of the same series."""
        before: Panel = earlier.context.panel
        ids, time = before.ids, before.time
        names = [*before.table.cells, *filter(None, [before.clock])]
        names = [n for n in names if n in (*ids, time, *task.targets) or other.table.find(n)]
        cells = {name: other.table[name].cells for name in names}
        table = Table(other.table.source, cells, other.table.rows)
        clock = before.clock and table.find(before.clock)
        roles = replace(self._roles(table, ids, time, task), kept=table.cells, clock=clock)
        has_target = _has_target(table, task)
        table, _ = in_steps(table, roles, has_target, self._resampling, before.frequency)
        joined, count = _continued(before, table)
        panel = build_panel(joined, ids, time, _has_target(joined, task), before.frequency)
        # A busy series that the file lacks has not sold nothing.
        panel = absent.as_trained(panel, task.targets, before.absent, patience=1)
        starts, ends = panel.spans
        horizon = self.options.horizon or 1
        old = origins.after_leading(panel, panel.rows.values < count)
        held = np.minimum(origins.held_out(ends - starts, horizon, 1), (ends - starts) // 2)
        cuts = np.where(old > starts, old, origins.cut_before(panel, ends - held))
        chosen = origins.rolling(panel, cuts, ends, horizon, self._most(task, origins.TESTING))
        if not len(chosen):
            raise MltkError(
                f"{table.source} has no value to score. It must go on from where the series of "
                f"{before.table.source} end, or hold other series."
            )
        panel = replace(panel, absent=before.absent, clock=before.clock)  # For a file after this.
        return _examples(Timeline.of(panel, cuts), chosen)

    def _most(self, task: Task, forecasts: int) -> int:
        return origins.most_windows(self.options.horizon or 1, len(task.targets), forecasts)


def _examples(timeline: Timeline, places: Array) -> Examples:
    panel = timeline.panel
    return Examples(panel.table.take(panel.rows.values[places]), places, context=timeline)


def _has_target(table: Table, task: Task) -> Array:
    values = [read_numbers(table[name]).checked() for name in task.targets]
    return np.asarray(~np.isnan(values).all(0))


def _continued(before: Panel, later: Table) -> tuple[Table, int]:
    """Return a panel's history followed by the rows that go on from it, and the history's rows."""
    starts, ends = before.spans
    rows = np.concatenate([before.rows.values[a:b] for a, b in zip(starts, ends, strict=True)])
    history = before.table.take(rows[rows >= 0])
    cells = {name: history.cells[name] for name in later.cells}
    joined, count = Table.join([Table(later.source, cells, history.rows), later]), len(history)
    joined = with_merged_ids(joined, before.ids, before.time)
    if before.time is None:
        return joined, count
    owners = series_numbers(joined, before.ids)
    times = before.frequency.read(joined[before.time], owners)
    instants, latest = times.instants, np.full(owners.max() + 1, -np.inf)
    np.maximum.at(latest, owners[:count], instants[:count])
    kept = (np.arange(len(joined)) < count) | (instants > latest[owners])
    return joined.take(np.flatnonzero(kept)), count


def shops() -> Example:
    """Generate six shops' daily sales, with promotions that are planned a week beyond the last."""
    random, frames = np.random.default_rng(0), []
    days = np.arange(_DAYS + _HORIZON)
    for shop in "ABCDEF":
        promotion = random.random(len(days)) < 0.15
        week, growth = random.uniform(0.7, 1.3, 7), random.uniform(-0.001, 0.004)
        usual = random.uniform(50, 500) * week[days % 7] * (1 + growth * days)
        sales = random.poisson(usual * (1 + 0.5 * promotion))
        columns = {
            "shop": shop,
            "date": (np.datetime64("2024-01-01") + days).astype(str),
            "promotion": promotion.astype(int),
            "sales": np.where(days < _DAYS, sales, np.nan),
        }
        frames.append(pd.DataFrame(columns))
    options = {"target": "sales", "id": "shop", "time": "date", "known": "promotion"}
    return Example("shops", pd.concat(frames, ignore_index=True), options | {"horizon": _HORIZON})
