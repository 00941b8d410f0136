"""The graph from a row's raw events to counts, sums, recency and trends.

Its first step keeps the events before each row's time, end to end, and the rest is done on those.
So nothing of a later event, not even its place in the row, can reach an answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mltk.plugins import Value, ints, op, where
from mltk.plugins.kinds.events.fitting import PREFIX, Aggregation
from mltk.plugins.kinds.events.joining import Join
from mltk.plugins.kinds.events.times import DAY, REST_OF_DAY
from mltk.plugins.kinds.table import spellings
from mltk.plugins.kinds.table.fields import CategoryField, NumberField

_LAST_DAY = np.float64(3e6)  # Past the year 9999. A Unix time in seconds is far beyond it.
_ZERO, _ONE, _FAR = np.float64(0), np.float64(1), 1e30


class _Sums:
    """Reduces values of events over each row. The last event is a stand-in, in a spare row."""

    def __init__(self, rows: Value, batch: Value) -> None:
        self._rows, self._batch = rows, batch

    def by(
        self,
        values: Value,
        bins: Value | None = None,
        size: int = 1,
        reduction: str = "add",
        start: float = 0,
    ) -> Value:
        """Return float64 `[batch, size]`, from the values in each of a row's bins."""
        places = self._rows if bins is None else self._rows * size + bins
        empty = op("Expand", np.float64(start), ((self._batch + 1) * size).reshape(1))
        reduced = empty.op("ScatterElements", places, values, reduction=reduction)
        return reduced.reshape(-1, size).slice(0, -1)

    def each(self, values: Value) -> Value:  # [batch, 1] -> [events]
        return values.reshape(-1).pad(0, 1, _ZERO)[self._rows]


def build(
    join: Join, aggregation: Aggregation, inputs: Mapping[str, Value]
) -> tuple[Value, list[str]]:
    """Return the matrix `[batch, features]`, and the features' titles."""
    now, times = inputs[join.time.name], inputs[PREFIX + join.event_time.name]
    timeless = now.op("IsNaN").cast("int64").pad(0, 1, 0).max() > 0
    now = now.provided(~timeless, "A row has no time, so it cannot be told which events count.")
    if join.time.dated:
        in_days = (now.op("Abs") > _LAST_DAY).cast("int64").pad(0, 1, 0).max() < 1
        now = now.provided(in_days, "A row's time is too large to be in days since 1970-01-01.")
    known = times
    for midnight in join.event_time.midnights if join.by_day else ():
        seconds = (times * np.float64(DAY)).op("Round").cast("int64") % DAY
        known = where(seconds.equals(midnight), times + np.float64(REST_OF_DAY), known)
    earlier = (known < now.unsqueeze(1)).reshape(-1).nonzero()
    batch, chosen = now.size(), earlier.pad(0, 1, -1)
    rows = op("Concat", earlier / times.size(1).op("Max", 1), batch.reshape(1), axis=0)

    def kept(column: str, blank: Any, dtype: Any) -> Value:
        flat = inputs[PREFIX + column].reshape(-1)
        return op("Concat", flat, np.array([blank], dtype), axis=0)[chosen]

    ages = now.pad(0, 1, _ZERO)[rows] - kept(join.event_time.name, 0, float)
    ages = (ages / np.float64(aggregation.windows[0])).op("Min", np.float64(_FAR))
    features, amounts = _Features(aggregation, _Sums(rows, batch), ages), []
    features.add_times()
    for field in aggregation.columns.numbers:
        raw = spellings.nan_if_marked(
            kept(field.name, np.nan, field.dtype), field.markers, field.dtype
        )
        amounts.append(features.add_number(field, raw))
    for category in aggregation.columns.categories:
        features.add_category(category, kept(category.name, "", object), amounts[:2])
    joined = op("Concat", *features.values, axis=1).op("Clip", np.float64(-_FAR), np.float64(_FAR))
    joined = joined.cast("float32")
    # Counts and sums are skewed, and a network learns far better from their logarithms.
    return joined.op("Sign") * (joined.op("Abs") + 1.0).op("Log"), features.titles


class _Features:
    """Ages are in units of the shortest window."""

    def __init__(self, aggregation: Aggregation, sums: _Sums, ages: Value) -> None:
        self.values: list[Value] = []
        self.titles: list[str] = []
        windows = np.array(aggregation.windows) / aggregation.windows[0]
        self._sums, self._ages, self._windows = sums, ages, windows
        self._levels, self._never = aggregation.levels, float(4 * windows[-1])
        self._spans = [f"in the last {span}" for span in aggregation.spans] + ["ever"]
        self._bins = (ages.unsqueeze(1) > windows).cast("int64").sum(1)
        self._ones = ages.full_like(_ONE)
        self._last = sums.by(ages, reduction="min", start=_FAR)

    def _add(self, values: Value, *titles: str) -> Value:
        self.values.append(values)
        self.titles += titles
        return values

    def _add_windows(self, values: Value, what: str) -> Value:
        """Add the sum over each window, and its trend: its share of the next window's sum."""
        spans = self._spans
        totals = self._sums.by(values, self._bins, len(spans)).op("CumSum", 1)
        self._add(totals, *(f"{what} {span}" for span in spans))
        shares = _ratio(totals.slice(0, -1, axis=1), totals.slice(1, axis=1))
        self._add(shares, *(f"trend of the {what} {span}" for span in spans[:-1]))
        return totals.slice(-1, axis=1)

    def add_times(self) -> None:
        sums, ages, never = self._sums, self._ages, np.float64(self._never)
        count = self._add_windows(self._ones, "count")
        has, last, first = count > _ZERO, self._last, sums.by(ages, reduction="max")
        others = where(ages > sums.each(last), ages, np.float64(_FAR))
        second = sums.by(others, reduction="min", start=_FAR)
        mean = _ratio(sums.by(ages), count)
        for values, which in ((last, "last"), (second, "last but one")):
            self._add(where(values < np.float64(_FAR), values, never), f"time since the {which}")
        self._add(first, "time since the first")
        self._add(mean, "mean age")
        self._add(_ratio(mean, first), "mean age, as a share of the first's")
        span = where(has, first - last, _ZERO)
        gap = self._add(_ratio(span, count - _ONE), "mean time between two")
        self._add(_ratio(span, first), "share of the time that was active")
        self._add(
            _ratio(where(has, last, _ZERO), gap), "time since the last, in mean times between"
        )
        # Unlike a window, a decay has no edge.
        for window, title in list(zip(self._windows, self._spans, strict=False))[::2]:
            weights = (ages * np.float64(-1 / window)).cast("float32").op("Exp")
            self._add(sums.by(weights.cast("float64")), f"count, fading as {title}")

    def add_number(self, field: NumberField, raw: Value) -> tuple[str, Value]:
        sums, name = self._sums, field.name
        present = ~raw.op("IsNaN")
        values = where(present, raw.cast("float64"), _ZERO).op(
            "Clip", np.float64(-_FAR), np.float64(_FAR)
        )
        known = present.cast("float64")
        total, count = self._add_windows(values, f"sum of {name}"), sums.by(known)
        mean = self._add(_ratio(total, count), f"mean {name}")
        for reduction, far, title in (("max", -_FAR, "greatest"), ("min", _FAR, "least")):
            extreme = sums.by(
                where(present, values, np.float64(far)), reduction=reduction, start=far
            )
            self._add(where(count > _ZERO, extreme, _ZERO), f"{title} {name}")
        latest = (~(self._ages > sums.each(self._last))).cast("float64")
        last = self._add(_ratio(sums.by(values * latest), sums.by(known * latest)), f"last {name}")
        self._add(_ratio(last, mean), f"last {name}, against the mean")
        return name, values

    def add_category(
        self, field: CategoryField, texts: Value, amounts: Sequence[tuple[str, Value]]
    ) -> None:
        sums, levels = self._sums, self._levels[field.name]
        ids = spellings.match([field], [texts]).ids([{v: n for n, v in enumerate(levels, 1)}])
        size, width = len(levels) + 1, len(self._spans)
        names = [f"{field.name} {level or 'missing'}" for level in ("other", *levels)]
        counts = sums.by(self._ones, ids * width + self._bins, size * width)
        counts = counts.reshape(-1, size, width).op("CumSum", 2)
        picked = sorted({0, width // 2, width - 1})
        titles = (f"count of {name} {self._spans[n]}" for name in names for n in picked)
        self._add(counts.op("Gather", ints(*picked), axis=2).op("Flatten"), *titles)
        ever = counts.op("Gather", width - 1, axis=2)
        self._add(_ratio(ever, ever.sum(1).unsqueeze(1)), *(f"share of {name}" for name in names))
        last = sums.by(self._ages, ids, size, "min", _FAR)
        last = where(ever > _ZERO, last, np.float64(self._never))
        self._add(last, *(f"time since {name}" for name in names))
        for amount, values in amounts:
            self._add(sums.by(values, ids, size), *(f"sum of {amount} of {name}" for name in names))


def _ratio(part: Value, whole: Value) -> Value:
    return where(whole.op("Abs") > _ZERO, part / whole, _ZERO)
