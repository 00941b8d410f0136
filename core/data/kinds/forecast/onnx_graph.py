"""The graph from raw history to the tensors of `ForecastShape`."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from mltk.core.data.kinds.forecast.columns import Variable
from mltk.core.data.kinds.forecast.frequency import Frequency
from mltk.core.data.kinds.forecast.shape import ForecastShape
from mltk.core.data.kinds.table import spellings
from mltk.core.onnx.builder import GraphBuilder, ints
from mltk.core.onnx.ports import PREFIX, Port
from mltk.core.onnx.values import Value, op, take, where

_NAN = np.float32("nan")
_FARTHEST = 10.0  # Standard deviations. A covariate beyond that is taken to be there.


def build(
    variables: Mapping[Port, Variable],
    time: Port | None,
    frequency: Frequency,
    waves: Sequence[float],
    shape: ForecastShape,
    floors: Sequence[bool],
) -> onnx.ModelProto:
    """Return the graph. `floors` says which targets are kept from going below 0."""
    graph = GraphBuilder("front")
    steps = {"past": shape.context, "known": shape.context + shape.horizon}
    parts: dict[str, list[Value]] = {
        name: [] for name in ("history", "nonnegative", *steps, "static", "calendar")
    }
    floors_left = iter(floors)
    for port, variable in variables.items():
        raw = Value(graph, graph.input(port))
        if variable.role == "target":
            assert variable.number
            raw = spellings.nan_if_marked(raw, variable.number.markers, port.type)
            parts["history"].append(_latest(raw, shape.context, _NAN).unsqueeze(1))
            negative = (raw < 0.0).cast("float32").max(1).unsqueeze(1)
            parts["nonnegative"].append(op("Sub", 1.0, negative) * float(next(floors_left)))
        else:
            parts[variable.role].append(_encode(raw, variable, steps.get(variable.role)))
    if time:
        parts["calendar"].append(_calendar(Value(graph, graph.input(time)), frequency, waves))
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
        graph.output(joined.name, Port(PREFIX + name, "float32", ("batch", *sizes)))
    return graph.model()


def encoder(port: Port, variable: Variable) -> onnx.ModelProto:
    """Return the nodes of `build` that encode one covariate, for a vector of its values."""
    graph = GraphBuilder("front")
    raw = Value(graph, graph.input(Port(port.name, port.type, ("steps",))))
    graph.output(_encode(raw, variable).name, Port(PREFIX, "float32", ("steps", variable.width)))
    return graph.model()


def calendar_encoder(port: Port, frequency: Frequency, waves: Sequence[float]) -> onnx.ModelProto:
    """Return the nodes of `build` that encode the time."""
    graph = GraphBuilder("front")
    encoded = _calendar(Value(graph, graph.input(port)), frequency, waves)
    graph.output(encoded.name, Port(PREFIX, "float32", ("batch", 2 * len(waves))))
    return graph.model()


def _latest(values: Value, count: int, fill: np.generic) -> Value:  # [B, any] -> [B, count]
    return op("Pad", values.slice(-count, axis=1), ints(0, count, 0, 0), fill).slice(-count, axis=1)


def _encode(raw: Value, variable: Variable, steps: int | None = None) -> Value:
    """Add a last axis, with the standardised number or the one-hot category."""
    if variable.category:
        levels = variable.category.levels
        missing, unknown = len(levels), len(levels) + 1
        table = {"": missing} | {level: i for i, level in enumerate(levels)}
        ids = spellings.match([variable.category], [raw.reshape(-1)]).ids([table], unknown)
        ids = op("Reshape", ids, op("Shape", raw), allowzero=1)
        if steps:
            ids = _latest(ids, steps, np.int64(levels.index("") if "" in levels else missing))
        rows = np.eye(len(levels) + 2, len(levels), dtype=np.float32)
        rows[missing] = 0 if variable.role == "static" else np.nan
        return take(rows, ids)
    assert variable.number
    stats, dtype = variable.number.spread, np.dtype(variable.number.dtype).type
    raw = spellings.nan_if_marked(raw, variable.number.markers, variable.number.dtype)
    scaled = ((raw - dtype(stats.centre)) / dtype(stats.scale)).cast("float32")
    fill = np.float32(0) if variable.role == "static" else _NAN
    scaled = where(scaled.op("IsNaN"), fill, scaled.op("Clip", -_FARTHEST, _FARTHEST))
    return (_latest(scaled, steps, _NAN) if steps else scaled).unsqueeze(-1)


def _calendar(days: Value, frequency: Frequency, waves: Sequence[float]) -> Value:
    """Return the cosines and then the sines of the place in each wave, which has so many days."""
    missing = days.op("IsNaN")
    days = where(missing, np.float64(0), days)
    if frequency.unit == "weekday":  # Spread the open days evenly over their week.
        whole = days.op("Floor")
        weekday = (whole.cast("int64") + 3) % 7
        before = np.cumsum([0, *map(int, frequency.weekmask[:-1])])
        days = whole + take(before * frequency.days - np.arange(7), weekday)
    turns = days.unsqueeze(1) / np.tile(waves, 2)
    # Whole turns go while in float64; float32 could not tell the minutes of a day apart.
    shifts = np.repeat(np.array([0.25, 0], np.float32), len(waves))  # A cosine is a shifted sine.
    phase = (turns - turns.op("Floor")).cast("float32") + shifts
    return where(missing.unsqueeze(1), 0.0, (phase * (2 * np.pi)).op("Sin"))
