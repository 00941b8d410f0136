"""Finds the step that each series of a history is forecast from, and says what it lacks."""

from dataclasses import dataclass

import numpy as np

from mltk.plugins import MIN_ROWS, Array, InputError, counted, notice, quoted
from mltk.plugins.kinds.forecast import absent
from mltk.plugins.kinds.forecast.inputs import ForecastInputs
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.forecast.times import DAY
from mltk.plugins.kinds.table.fields import warn_far

NEW = "new_series"  # The column that marks the forecasts made from no history.


@dataclass(frozen=True)
class Present:
    """The places that series are forecast from, in the order in which the series first come."""

    panel: Panel
    origins: Array

    def is_new(self, origins: Array) -> Array:
        """Mask the origins of the series that have no history."""
        owners = self.panel.owners
        return np.isin(owners[origins], owners[self.panel.spans[0]], invert=True)


def find_present(model: ForecastInputs, panel: Panel) -> Present:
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
    latest = np.append(latest[current], starts)
    if model.with_role("known"):
        _check_future(model, panel, latest)
    _check_holidays(model, panel, latest)
    for variable in model.variables:  # A target is scaled by its own history, so it has no range.
        if variable.number and variable.role != "target":
            warn_far([variable.number], variable.decode(panel.table)[:, None], "row")
    first_rows = np.fmin.reduceat(panel.reindex(panel.table.rows.astype(float)), panel.rows.starts)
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
    ended &= (silences <= 1).mean() >= 0.5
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
            last = np.datetime64(max(lasts), "D")
            notice(f"The model has no holidays after {last}. Train again.")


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
