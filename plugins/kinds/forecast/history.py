"""Reads the history that a trained model is to forecast from, or to be backtested on."""

import os
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Data,
    Feeds,
    InputError,
    MltkError,
    ReadOptions,
    Table,
    counted,
    listing,
    notice,
    quoted,
    read_table,
    text_array,
    with_layout,
)
from mltk.plugins.kinds.forecast import absent, origins
from mltk.plugins.kinds.forecast.ids import series_numbers
from mltk.plugins.kinds.forecast.inputs import ForecastInputs
from mltk.plugins.kinds.forecast.keys import find_columns, other_time, with_time_index
from mltk.plugins.kinds.forecast.panel import Panel, build_panel
from mltk.plugins.kinds.forecast.resampling import Roles, in_steps
from mltk.plugins.kinds.forecast.times import write_dates


def read(
    model: ForecastInputs,
    data: Data,
    reading: ReadOptions,
    expected: Collection[str],
    *,
    scored: bool = False,
    single: bool = False,
) -> Panel:
    """Read the history as a panel. The ids and the times may be left out.

    With `single`, the caller has said that it is one series, so it is not told so.
    """
    table = read_table(with_time_index(data, model.time), reading, {*expected, *model.layout})
    table = with_layout(table, model.layout, None)
    if len(model.variables) == 1 and not isinstance(data, str | os.PathLike):
        table = _with_target_named(model, table)
    check_columns(model, table)
    ids = find_columns(table, model.ids)
    time = table.find(model.time) if model.time else None
    if model.time and not time:
        own = set(map(table.find, model.layout))
        others = [name for name in table.cells if name not in own]
        time = other_time(table, others, model.time, model.frequency.dated)
    if time and table[time].distinct[0] == [""]:
        time = None
    if not time and (dated := _at_end_of_training(model, table, ids)):
        table, time = dated, model.time
    if model.ids and not (ids or single):
        notice(f"{table.source} has no column {listing(model.ids)}, so it is read as one series.")
    if model.time and not time:
        notice(f"{table.source} gives no {quoted(model.time)}, so its rows are taken in order.")
    roles = _roles(model, table, ids, time, expected)
    table = in_steps(table, roles, _has_target(model, table), model.resampling, model.frequency)[0]
    panel = build_panel(table, ids, time, _has_target(model, table), model.frequency)
    if not (len(panel.observed) or (model.cold_starts and not scored)):
        raise InputError(f"No row of {table.source} has a value to forecast from.")
    patience = absent.PATIENCE if scored else None
    return absent.as_trained(panel, roles.targets, model.absent, patience)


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
    known = find_columns(table, (variable.name for variable in model.with_role("known")))
    kept = find_columns(table, [*expected, *(variable.name for variable in model.variables)])
    categorical = find_columns(table, (v.name for v in model.variables if v.category))
    clock = table.find(model.clock) if model.clock else None
    return Roles(ids, time, find_columns(table, model.targets), known, kept, categorical, clock)


def _has_target(model: ForecastInputs, table: Table) -> Array:
    values = [target.decode(table) for target in model.with_role("target")]
    return np.asarray(~np.isnan(values).all(0))


def _with_target_named(model: ForecastInputs, table: Table) -> Table:
    """Take the one column of values, such as a list or a Series makes, for the target."""
    keys = {table.find(key) for key in (*model.ids, model.time, model.clock) if key}
    others = table.cells.keys() - keys
    if table.find(name := model.targets[0]) or len(others) != 1:
        return table
    return Table(table.source, table.cells | {name: table.cells[others.pop()]}, table.rows)


def check_columns(model: ForecastInputs, table: Table) -> None:
    if lacking := [variable.name for variable in model.variables if not table.find(variable.name)]:
        raise InputError(
            f"{table.source} lacks {counted(len(lacking), 'column')} that the model needs: "
            f"{listing(lacking)}. Cells may be empty."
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
    # Days and opening hours keep to the local clock, whose offset may change within the horizon.
    frequency = model.frequency
    is_local = frequency.dated and (frequency.schedule or not frequency.subdaily)
    for name in keys.keys() & types:
        dtype, texts = types[name], pd.Series(keys[name])
        with suppress(TypeError, ValueError):
            if isinstance(dtype, pd.DatetimeTZDtype) and is_local:
                local = pd.DatetimeIndex(texts.str[:19]).as_unit(dtype.unit)
                earlier = np.ones(len(local), bool)
                typed[name] = local.tz_localize(dtype.tz, earlier, "shift_forward").to_numpy()
            elif isinstance(dtype, pd.PeriodDtype) or dtype.kind in "iuM":
                typed[name] = texts.astype(dtype).to_numpy()
    return typed
