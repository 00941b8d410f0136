"""The graph from raw history to the tensors of `ForecastShape`."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import onnx

from mltk.plugins import PREFIX, Array, GraphBuilder, Port, Session, Value, ints, op, take, where
from mltk.plugins.kinds.forecast.columns import Variable
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.inputs import ForecastInputs
from mltk.plugins.kinds.forecast.monthdays import day_of_month
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.forecast.schedule import MONDAY, Schedule
from mltk.plugins.kinds.forecast.times import DAY, WEEK
from mltk.plugins.kinds.table import spellings

_NAN = np.float32("nan")
_MONDAY = np.float64(MONDAY / DAY)
_LEAP_CYCLE = 1461  # Days. From 1901 to 2099 the dates repeat after it, and the weekdays after 7.
_FARTHEST = 10.0  # Standard deviations. A covariate beyond that is taken to be there.


def build(model: ForecastInputs) -> onnx.ModelProto:
    graph, shape = GraphBuilder("front"), model.shape
    steps = {"past": shape.context, "known": shape.context + shape.horizon}
    parts: dict[str, list[Value]] = {
        name: [] for name in ("history", "nonnegative", *steps, "static", "calendar")
    }
    floors_left = iter(model.floors)
    for port, variable in model.ports.items():
        raw = graph.input(port)
        if variable.role == "target":
            assert variable.number
            raw = spellings.nan_if_marked(raw, variable.number.markers, port.type)
            parts["history"].append(_latest(raw, shape.context, _NAN).unsqueeze(1))
            negative = (raw < 0.0).cast("float32").max(1).unsqueeze(1)
            parts["nonnegative"].append((1.0 - negative) * float(next(floors_left)))
        else:
            parts[variable.role].append(_encode(raw, variable, steps.get(variable.role)))
    if model.time_port:
        time = graph.input(model.time_port)
        if model.waves:
            parts["calendar"].append(_calendar(time, model))
        if model.special_days:
            ahead = np.arange(1 - shape.context, shape.horizon + 1)
            parts["known"].append(_special_days(time, ahead, model))
    shapes = {
        "history": (shape.targets, shape.context),
        "nonnegative": (shape.targets,),
        "past": (steps["past"], shape.past),
        "known": (steps["known"], shape.known),
        "static": (shape.static,),
        "calendar": (2 * len(shape.cycles),),
    }
    for name, sizes in shapes.items():
        if parts[name]:
            joined = op("Concat", *parts[name], axis=1 if name == "history" else -1)
        else:  # A tensor with no columns still has the batch's size.
            batch = op("Shape", parts["history"][0]).slice(0, 1)
            joined = op("ConstantOfShape", op("Concat", batch, ints(*sizes), axis=0))
        graph.output(joined, Port(PREFIX + name, "float32", ("batch", *sizes)))
    return graph.model()


def encode_steps(model: ForecastInputs, panel: Panel) -> dict[str, Array]:
    """Encode each step once by the graph's own nodes, and each series' constant columns."""

    def run(port: Port, values: Array, encode: Callable[[Value], Value]) -> Array:
        graph = GraphBuilder("front")
        encoded = encode(graph.input(Port(port.name, port.type, ("steps",))))
        graph.output(encoded, Port(PREFIX, "float32", ("steps", "width")))
        session = Session(graph.model().SerializeToString(), threads=1)
        return session.run({port.name: values})[PREFIX]

    sizes = dict.fromkeys(("past", "known", "calendar"), len(panel.owners))
    sizes["static"] = len(panel.rows)
    parts = {role: [np.zeros((size, 0), np.float32)] for role, size in sizes.items()}
    for port, variable in list(model.ports.items())[len(model.targets) :]:
        encode = functools.partial(_encode, variable=variable)
        parts[variable.role].append(run(port, variable.by_place(panel), encode))
    if time := model.time_port:
        days, here = panel.reindex(panel.times.values / DAY), np.zeros(1, int)
        if model.waves:
            parts["calendar"].append(run(time, days, lambda own: _calendar(own, model)))
        if model.special_days:
            marks = run(time, days, lambda own: _special_days(own, here, model).sum(1))
            parts["known"].append(marks)
    return {name: np.concatenate(own, axis=1) for name, own in parts.items()}


def _latest(values: Value, count: int, fill: np.generic) -> Value:  # [B, any] -> [B, count]
    return op("Pad", values.slice(-count, axis=1), ints(0, count, 0, 0), fill).slice(-count, axis=1)


def _encode(raw: Value, variable: Variable, steps: int | None = None) -> Value:
    """Add a last axis, with the standardised number or the one-hot category."""
    if variable.category:
        levels = variable.category.levels
        missing, unknown = len(levels), len(levels) + 1
        table = {"": missing} | {level: i for i, level in enumerate(levels)}
        table |= {word: table.get(level, unknown) for word, level in variable.aliases.items()}
        ids = spellings.match([variable.with_aliases], [raw.reshape(-1)]).ids([table], unknown)
        ids = op("Reshape", ids, op("Shape", raw), allowzero=1)
        if steps:
            ids = _latest(ids, steps, np.int64(levels.index("") if "" in levels else missing))
        rows = np.eye(len(levels) + 2, len(levels), dtype=np.float32)
        rows[missing] = 0 if variable.role == "static" else np.nan
        return take(rows, ids)
    assert variable.number
    stats, dtype = variable.number.spread, np.dtype(variable.number.dtype).type
    raw = spellings.nan_if_marked(raw, variable.number.markers, variable.number.dtype)
    if variable.blank_is_zero:
        raw = where(raw.op("IsNaN"), dtype(0), raw)
    scaled = ((raw - dtype(stats.centre)) / dtype(stats.scale)).cast("float32")
    fill = np.float32(0) if variable.role == "static" else _NAN
    scaled = where(scaled.op("IsNaN"), fill, scaled.op("Clip", -_FARTHEST, _FARTHEST))
    return (_latest(scaled, steps, _NAN) if steps else scaled).unsqueeze(-1)


def _calendar(days: Value, model: ForecastInputs) -> Value:
    """Return the cosines and then the sines of the place in each wave of the calendar."""
    frequency, waves, missing = model.frequency, model.waves, days.op("IsNaN")
    days = where(missing, np.float64(0), days)
    if frequency.schedule:  # Spread the open steps evenly over their week.
        days = _positions(days, frequency.schedule) * np.float64(frequency.days) + _MONDAY
    turns = days.unsqueeze(1) / np.tile(waves, 2)
    # Whole turns go while in float64; float32 could not tell the minutes of a day apart.
    shifts = np.repeat(np.array([0.25, 0], np.float32), len(waves))  # A cosine is a shifted sine.
    phase = (turns - turns.op("Floor")).cast("float32") + shifts
    return where(missing.unsqueeze(1), 0.0, (phase * (2 * np.pi)).op("Sin"))


def _positions(days: Value, schedule: Schedule) -> Value:
    """Return the open steps since the week in which 1970 began, as `Schedule.positions` does."""
    size, (starts, counts) = np.float64(WEEK // schedule.step), np.array(schedule.runs).T
    seconds = days * np.float64(DAY) - np.float64(schedule.start)
    steps = (seconds / np.float64(schedule.step)).op("Floor")
    weeks = (steps / size).op("Floor")
    into_runs = (steps - weeks * size).unsqueeze(1) - (starts // schedule.step).astype(float)
    passed: Value = into_runs.op("Max", np.float64(0)).op("Min", counts.astype(float)).sum(1)
    return weeks * np.float64(len(schedule.seconds)) + passed


def _dates(days: Value, ahead: Array, frequency: Frequency) -> Value:  # [B] -> [B, steps]
    """Return the day of each step `ahead` of a time. For a month it is one in the middle."""
    if schedule := frequency.schedule:
        size = np.float64(len(schedule.seconds))
        positions = _positions(days, schedule).unsqueeze(1) + ahead.astype(float)
        weeks = (positions / size).op("Floor")
        mornings = np.searchsorted(schedule.seconds, DAY * np.arange(1, 7)) - 0.5
        weekday = ((positions - weeks * size).unsqueeze(2) > mornings).cast("float64").sum(2)
        return (weeks * np.float64(7) + weekday + _MONDAY).cast("int64")
    days = days + np.float64(1e-8)  # Midnight must not be rounded into the day before.
    if frequency.unit == "month":
        to_middle = 15.0 - day_of_month(np.arange(_LEAP_CYCLE))
        days = days + take(to_middle, days.op("Floor").cast("int64") % _LEAP_CYCLE)
    return (days.unsqueeze(1) + ahead * frequency.days).op("Floor").cast("int64")


def _special_days(days: Value, ahead: Array, model: ForecastInputs) -> Value:
    """Mark the steps `ahead` of a time that hold each special day: `[B, steps, special]`."""
    frequency, missing = model.frequency, days.op("IsNaN")
    dates = _dates(where(missing, np.float64(0), days), ahead, frequency)
    parts = []
    for listed, group in itertools.groupby(model.special_days, lambda day: bool(day.dates)):
        own = list(group)  # Each step looks its marks up in a table of all the days.
        if listed:  # The table's first day and its last have none, and stand for all beyond.
            first, last = min(d.dates[0] for d in own) - 40, max(d.dates[-1] for d in own) + 40
            table, at = np.arange(first, last + 1), dates.op("Clip", first, last) - first
        else:
            table, at = np.arange(7 * _LEAP_CYCLE), dates % (7 * _LEAP_CYCLE)
        marks = np.stack([day.marks(table, frequency) for day in own], 1).astype(np.float32)
        rows, codes = np.unique(marks, axis=0, return_inverse=True)
        parts.append(take(rows, take(codes.ravel().astype(np.int32), at)))
    return where(missing.unsqueeze(1, 2), 0.0, op("Concat", *parts, axis=2))
