"""Reads the history that a trained model is to forecast from, or to be backtested on."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.core.contract.settings import ReadOptions
from mltk.core.data.kinds.base import with_layout
from mltk.core.data.kinds.forecast import absent, origins
from mltk.core.data.kinds.forecast.inputs import ForecastInputs
from mltk.core.data.kinds.forecast.keys import other_time, series_numbers, with_time_index
from mltk.core.data.kinds.forecast.panel import Panel, build_panel
from mltk.core.data.kinds.forecast.resampling import Roles, in_steps
from mltk.core.data.kinds.forecast.times import DAY, write_dates
from mltk.core.data.privacy import MIN_ROWS
from mltk.core.data.readers.table import Table, text_array
from mltk.core.data.readers.tables import Data, read_table
from mltk.core.errors import InputError, MltkError, counted, listing, notice, quoted
from mltk.core.onnx.ports import Array, Feeds

NEW = "new_series"  # The column that marks the forecasts made from no history.


def read(
    model: ForecastInputs,
    data: Data,
    reading: ReadOptions,
    expected: Collection[str],
    *,
    scored: bool = False,
) -> Panel:
    """Read the history as a panel. The ids and the times may be left out."""
    table = read_table(with_time_index(data, model.time), reading, {*expected, *model.layout})
    table = with_layout(table, model.layout, None)
    if len(model.variables) == 1 and not isinstance(data, str | os.PathLike):
        table = _with_target_named(model, table)
    check_columns(model, table)
    ids = list(filter(None, map(table.find, model.ids)))
    time = table.find(model.time) if model.time else None
    if model.time and not time:
        own = set(map(table.find, model.layout))
        others = [name for name in table.cells if name not in own]
        time = other_time(table, others, model.time, model.frequency.dated)
    if time and table[time].distinct[0] == [""]:
        time = None
    if not time and (dated := _at_end_of_training(model, table, ids)):
        table, time = dated, model.time
    if model.ids and not ids:
        notice(f"{table.source} has no column {listing(model.ids)}, so it is read as one series.")
    if model.time and not time:
        notice(f"{table.source} gives no {quoted(model.time)}, so its rows are taken in order.")
    roles = _roles(model, table, ids, time, expected)
    table = in_steps(table, roles, _has_target(model, table), model.resampling, model.frequency)[0]
    panel = build_panel(table, ids, time, _has_target(model, table), model.frequency)
    if not (len(panel.observed) or (model.cold_starts and not scored)):
        raise InputError(f"No row of {table.source} has a value to forecast from.")
    return absent.as_trained(
        panel, roles.targets, model.absent, absent.PATIENCE if scored else None
    )


def _at_end_of_training(model: ForecastInputs, table: Table, ids: list[str]) -> Table | None:
    """Date a table that has one row for each of some new series, and nothing that dates it."""
    alone = series_numbers(table, ids).max() + 1 == len(table)
    if not (model.time and alone) or model.end is None or _has_target(model, table).any():
        return None
    [text] = write_dates(np.array([model.end]), "") if model.frequency.dated else [str(model.end)]
    cells = {name: own for name, own in table.cells.items() if name != table.find(model.time)}
    return Table(table.source, cells | {model.time: text_array([text] * len(table))}, table.rows)


def _roles(
    model: ForecastInputs, table: Table, ids: list[str], time: str | None, expected: Collection[str]
) -> Roles:
    def found(names: Iterable[str]) -> list[str]:
        return list(filter(None, map(table.find, names)))

    known = found(variable.name for variable in model.with_role("known"))
    kept = found([*expected, *(variable.name for variable in model.variables)])
    categorical = found(variable.name for variable in model.variables if variable.category)
    return Roles(ids, time, found(model.targets), known, kept, categorical)


def _has_target(model: ForecastInputs, table: Table) -> Array:
    values = [target.decode(table) for target in model.with_role("target")]
    return np.asarray(~np.isnan(values).all(0))


def _with_target_named(model: ForecastInputs, table: Table) -> Table:
    """Take the one column of values, such as a list or a Series makes, for the target."""
    keys = {table.find(key) for key in (*model.ids, model.time) if key}
    others = table.cells.keys() - keys
    if table.find(name := model.targets[0]) or len(others) != 1:
        return table
    return Table(table.source, table.cells | {name: table.cells[others.pop()]}, table.rows)


def check_columns(model: ForecastInputs, table: Table) -> None:
    if absent := [variable.name for variable in model.variables if not table.find(variable.name)]:
        raise InputError(
            f"{table.source} lacks {counted(len(absent), 'column')} that the model needs: "
            f"{listing(absent)}. Cells may be empty."
        )


@dataclass(frozen=True)
class Present:
    """The places that series are forecast from, in the order in which the series first come."""

    panel: Panel
    origins: Array

    def is_new(self, origins: Array) -> Array:
        """Mask the origins of the series that have no history."""
        return np.isin(
            self.panel.owners[origins], self.panel.owners[self.panel.spans[0]], invert=True
        )


def present(model: ForecastInputs, panel: Panel) -> Present:
    """Find each series' origin: its last value or, if it has none, the step before it begins."""
    is_new = np.bincount(panel.owners[panel.spans[0]], minlength=len(panel.rows)) == 0
    starts = np.zeros(0, int)
    if is_new.any() and model.cold_starts:
        panel = panel.padded(is_new.astype(int), np.zeros(len(is_new), int))
        panel = panel.with_rows(panel.rows.starts[is_new], {}, observed=False)
        starts = _origins_of_new(model, panel, is_new)
        notice(
            f"There is no value in {panel.some_series(starts)}. Such a forecast is from the other "
            f"columns and from training's series, and is marked {quoted(NEW)}."
        )
    elif is_new.any():
        notice(
            f"Left out {panel.some_series(panel.rows.starts[is_new])}, with no value. The model "
            f"has no forecast from no history: that takes training on {MIN_ROWS} series or more."
        )
    latest = panel.spans[1] - 1
    current = ~_left_behind(model, panel)
    if len(short := latest[current & (latest - panel.spans[0] + 1 < model.seasons[0])]):
        notice(
            f"There is less than a season of history in {panel.some_series(short)}. "
            "Such a forecast is rough, and any range is too narrow."
        )
    if len(model.targets) > 1:
        _check_targets(model, panel, latest[current])
    latest, rows = np.append(latest[current], starts), panel.rows
    if model.with_role("known"):
        _check_future(model, panel, latest)
    _check_holidays(model, panel, latest)
    places = np.where(rows.values < 0, len(panel.table), rows.values)
    first_rows = np.minimum.reduceat(places, rows.starts)
    return Present(panel, latest[np.argsort(first_rows[panel.owners[latest]])])


def _origins_of_new(model: ForecastInputs, panel: Panel, is_new: Array) -> Array:
    """Return each new series' last place that is not in the future, or else its first."""
    starts, lengths = panel.rows.starts[is_new], panel.rows.lengths[is_new]
    if panel.time is None:
        future = model.horizon if model.with_role("known") else lengths
        return np.asarray(starts + (lengths - 1 - future).clip(0))
    times = panel.reindex(panel.times.values)
    now = times[panel.observed].max() if len(panel.observed) else model.end
    past = np.flatnonzero(is_new[panel.owners] & (times <= now))
    origins = panel.rows.starts.copy()
    np.maximum.at(origins, panel.owners[past], past)
    return np.asarray(origins[is_new])


def _left_behind(model: ForecastInputs, panel: Panel) -> Array:
    """Mask the series that ended long before the date at which most end, and say so."""
    lasts, silences = panel.spans[1] - 1, absent.silences(panel)
    if not (panel.time and model.frequency.dated and (silences >= model.horizon).any()):
        return np.zeros(len(lasts), bool)
    ended = absent.has_ended(panel, max(model.horizon, model.seasons[0], 3))
    ended &= np.bincount(silences).argmax() < model.horizon
    if ended.any():
        last = panel.table[panel.time].cite(panel.rows.values[lasts[ended][0]])
        notice(
            f"Left out {panel.some_series(lasts[ended])}, whose last value is at {last}, long "
            "before the others'. Alone, a series is forecast from its own last value."
        )
    if len(early := lasts[~ended & (silences >= model.horizon)]):
        notice(
            f"The forecast is of steps that are past in {panel.some_series(early)}, since it goes "
            "on from the last value."
        )
    return ended


def _check_targets(model: ForecastInputs, panel: Panel, origins: Array) -> None:
    for target in model.with_role("target"):
        seen = np.append(0, np.cumsum(~np.isnan(target.by_place(panel))))
        starts = np.maximum(origins + 1 - model.context, panel.rows.starts[panel.owners[origins]])
        if len(stopped := origins[seen[origins + 1] == seen[starts]]):
            notice(
                f"{quoted(target.name)} has no value in the last {counted(model.context, 'step')} "
                f"of {panel.some_series(stopped)}, so it is forecast as 0."
            )


def _check_holidays(model: ForecastInputs, panel: Panel, origins: Array) -> None:
    if panel.time and (lasts := [day.dates[-1] for day in model.special_days if day.dates]):
        latest = panel.times.values[panel.rows.values[origins]].max() / DAY
        if latest + model.horizon * model.frequency.days > max(lasts):
            notice(
                f"The model has no holidays after {np.datetime64(max(lasts), 'D')}. Train again."
            )


def _check_future(model: ForecastInputs, panel: Panel, latest: Array) -> None:
    """Refuse history that has no known values to forecast with, and tell of those that it lacks."""
    has_row, steps = panel.rows_after(latest, model.horizon) >= 0, counted(model.horizon, "step")
    for variable in model.with_role("known"):
        given = has_row  # Among categories an empty cell may mean something, such as no holiday.
        if variable.number and not variable.blank_is_zero:
            given = ~np.isnan(panel.windows(variable.by_place(panel), latest, 0, model.horizon))
        if not given.any():
            raise InputError(
                f"{panel.table.source} does not give {quoted(variable.name)} for the {steps} to "
                f"forecast. End each series with {counted(model.horizon, 'row')} in which it has a "
                "value and the target is empty."
            )
        if len(short := latest[~given.all(1)]):
            notice(
                f"{quoted(variable.name)} is not given for all of the next {steps} in "
                f"{panel.some_series(short)}. Its usual value stands in."
            )


def backtest_origins(model: ForecastInputs, panel: Panel) -> Array:
    """Return the origins to score: all that come after the end of training.

    A series that is new throughout keeps its start as history. One that has nothing new has its end
    scored, as in validation.
    """
    starts, ends = panel.spans
    lengths = ends - starts
    if lengths.max() <= model.horizon:
        raise MltkError(
            f"No series of {panel.table.source} is longer than the horizon, "
            f"{counted(model.horizon, 'step')}, so there is nothing to forecast from. Put each "
            "series' history in the same file, before the values to score."
        )
    held = origins.held_out(lengths, model.horizon, 1)
    if model.end is not None and panel.time:
        old = origins.after_leading(panel, panel.reindex(panel.times.values) <= model.end)
        but_the_start = lengths - np.minimum(model.context, lengths // 2)
        held = np.where(old == starts, np.maximum(held, but_the_start), held)
        held = np.where((starts < old) & (old < ends), ends - old, held)
        if stale := int((old == ends).sum()):
            notice(
                f"{stale:,} of {len(ends):,} series {'has' if stale == 1 else 'have'} no value "
                "after the time of training. Scores on steps that were trained on flatter."
            )
    cuts = origins.cut_before(panel, ends - np.where(held < lengths, held, lengths // 2))
    most = origins.most_windows(model.horizon, len(model.targets), origins.TESTING)
    return origins.rolling(panel, cuts, ends, model.horizon, most)


def typed_as(data: Data, model: ForecastInputs, keys: Feeds) -> Feeds:
    """Give ids and times the types that they have in a DataFrame, so that the two can be joined."""
    if not isinstance(frame := with_time_index(data, model.time), pd.DataFrame):
        return keys
    types, typed = {frame.index.name: frame.index.dtype, **frame.dtypes.to_dict()}, dict(keys)
    frequency = model.frequency
    for name in keys.keys() & types:
        dtype, texts = types[name], pd.Series(keys[name])
        with suppress(TypeError, ValueError):
            if isinstance(dtype, pd.DatetimeTZDtype) and frequency.dated and frequency.days >= 1:
                # Days keep to the local clock, whose offset may change within the horizon.
                local = pd.DatetimeIndex(texts.str[:19]).as_unit(dtype.unit)
                earlier = np.ones(len(local), bool)
                typed[name] = local.tz_localize(dtype.tz, earlier, "shift_forward").to_numpy()
            elif isinstance(dtype, pd.PeriodDtype) or dtype.kind in "iuM":
                typed[name] = texts.astype(dtype).to_numpy()
    return typed
