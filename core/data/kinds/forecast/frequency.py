"""How far apart the steps of a series are, and the seasons and calendar that follow from it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from mltk.core.data.kinds.forecast.times import DAY, Times, read_as
from mltk.core.data.kinds.table.fields import YEAR
from mltk.core.data.readers.dates import utc_offset
from mltk.core.data.readers.table import Column
from mltk.core.data.readers.zones import offset_name
from mltk.core.onnx.ports import Array

HOUR = 3600
_UNITS = {"week": 7 * DAY, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EPOCH = np.datetime64(0, "D")
_LONGEST_SEASON = 1440  # Steps.
_HARMONICS = {1.0: 4, 7.0: 3, YEAR: 6}  # For each cycle of the calendar, by its days.


@dataclass(frozen=True)
class Frequency:
    """A step is `step` units. The unit "weekday" counts only the days that `weekmask` has."""

    unit: Literal["number", "second", "weekday", "half month", "month"] = "number"
    step: float = 1
    weekmask: str = "1111111"  # From Monday, as numpy's business days take it.
    order: str | None = None  # Of day and month in training's dates.
    monthdays: tuple[int, ...] = ()  # The two that "half month" counts. A short month cuts them.
    offsets: tuple[int, ...] = ()  # The minutes ahead of UTC that training's times of day named.

    @classmethod
    def infer(cls, times: Times, earlier: Array, later: Array) -> Self:
        """Find the frequency from pairs of rows that are neighbours in a series."""
        gaps = times.values[later] - times.values[earlier]
        if not len(gaps := gaps[gaps > 0]):
            return cls("second", DAY) if times.dated else cls()
        step = _common_step(gaps)
        if not times.dated:  # Years with decimals are rounded, so the step is a mean.
            whole = (times.values % 1 == 0).all()
            return cls("number", step if whole else gaps.sum() / (gaps / step).round().sum())
        if step >= 28 * DAY and (len(gaps) < 3 or (gaps % step).any() or step % (7 * DAY)):
            months = _months(times.values[later]) - _months(times.values[earlier])
            if (months > 0).mean() > 0.99:
                return cls("month", _common_step(months[months > 0]), order=times.order)
        if 13 * DAY <= step <= 18 * DAY and (gaps % step).any():
            monthdays = _monthdays(times.values)
            pair = int(monthdays.min()), int(monthdays.max())
            halves = cls("half month", order=times.order, monthdays=pair)
            if pair[1] - pair[0] >= 13 and not np.isnan(halves.positions(times)).any():
                return halves
        if (gaps == step).mean() < 0.5:  # A logger's clock wavers about a round step.
            near = (u for u in _UNITS.values() if abs(step - u * round(step / u)) < 0.02 * step)
            step = next((float(unit * round(step / unit)) for unit in near), step)
        days = np.unique(times.values // DAY).astype(int)
        seen = np.bincount((days + 3) % 7, minlength=7)  # Day 0 was a Thursday.
        if step < 7 * DAY and step % DAY == 0 and not seen.all() and seen.max() >= 3:
            return cls("weekday", 1, "".join(map(str, np.sign(seen))), times.order)
        return cls("second", step, order=times.order)

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def days(self) -> float:
        """The mean length of a step between dates."""
        week = self.weekmask.count("1")
        days = {"second": 1 / DAY, "weekday": 7 / week, "half month": YEAR / 24, "month": YEAR / 12}
        return self.step * days[self.unit]

    @property
    def weekly(self) -> bool:
        return self.unit == "second" and self.step % (7 * DAY) == 0

    def read(self, column: Column, owners: Array) -> Times:
        """Parse a column of times as those of training were parsed."""
        if self.offsets:
            _check_clock(column, self.offsets)
        return read_as(column, owners, self.dated, self.weekly, self.order)

    def with_offsets(self, column: Column) -> Self:
        named = set(map(utc_offset, column.distinct[0])) if self.dated and self.days < 1 else ()
        return replace(self, offsets=tuple(sorted(o for o in named if o is not None)))

    def positions(self, times: Times) -> Array:
        """Return each time in steps since some start, or NaN on a day that has no step."""
        if self.unit == "month":
            return _months(times.values) / self.step
        if self.unit == "half month":
            halves = 2 * _months(times.values) + (_monthdays(times.values) > self.monthdays[0])
            return np.where(self._half_months(halves) == _days(times.values), halves, np.nan)
        if self.unit == "weekday":
            days = _days(times.values)
            counts = np.busday_count(_EPOCH, days, self.weekmask)
            return np.where(np.is_busday(days, self.weekmask), counts, np.nan)
        # Hours go on evenly through a change to summer time. Days follow the local clock.
        in_utc = self.unit == "second" and self.step <= HOUR
        return np.asarray((times.values - in_utc * times.offsets) / self.step)

    def after(self, last: Array, count: int, month_ends: bool) -> Array:
        """Return the `count` times that follow each of the `last`, as `[len(last), count]`."""
        last, ahead = last[:, None], np.arange(1, count + 1)
        if self.unit in ("number", "second"):
            return np.asarray(last + self.step * ahead)
        if self.unit == "weekday":
            days = np.busday_offset(_days(last), ahead, weekmask=self.weekmask)
        elif self.unit == "half month":
            second = _monthdays(last) > self.monthdays[0]
            days = self._half_months(2 * _months(last) + second + ahead)
        else:
            month = _days(last).astype("datetime64[M]")
            months = month + int(self.step) * ahead
            days = (months + 1).astype("datetime64[D]") - 1
            days = days if month_ends else np.minimum(days, months + (_days(last) - month))
        return np.asarray(days.astype(float) * DAY + last % DAY)

    def _half_months(self, positions: Array) -> Array:
        """Return the day of each of these half months since 1970."""
        months, half = np.divmod(positions.astype(int), 2)
        starts = months.astype("datetime64[M]")
        days = starts.astype("datetime64[D]") + np.array(self.monthdays)[half] - 1
        return np.asarray(np.minimum(days, (starts + 1).astype("datetime64[D]") - 1))

    @property
    def seasons(self) -> tuple[int, ...] | None:
        """The seasons that the calendar suggests, or None if only the values can tell."""
        if not self.dated:
            return None
        if self.days >= 0.99 * YEAR:
            return (1,)
        periods = (1, 7) if self.days < 1 else (7,) if self.days < 7 else (YEAR,)
        lengths = [period / self.days for period in periods]
        if lengths[0] > _LONGEST_SEASON or abs(lengths[0] / round(lengths[0]) - 1) > 0.005:
            return None
        return tuple(round(length) for length in lengths if length <= _LONGEST_SEASON)

    def waves(self, span: float) -> tuple[float, ...]:
        """Return the days in each wave of the calendar that `span` steps go through twice."""
        if not self.dated:
            return ()
        return tuple(
            period / harmonic
            for period, most in _HARMONICS.items()
            for harmonic in range(1, most + 1)
            if span * self.days >= 1.95 * period and period / harmonic >= 1.99 * self.days
        )

    def __str__(self) -> str:
        if self.unit == "weekday":
            days = [day for day, on in zip(_WEEKDAYS, self.weekmask, strict=True) if on == "1"]
            return "a business day" if self.weekmask == "1111100" else f"a day ({', '.join(days)})"
        if self.unit == "half month":
            return f"half a month (days {self.monthdays[0]} and {self.monthdays[1]})"
        if self.unit == "number":
            return f"{self.step:.6g}"
        units = {"year": 12, "quarter": 3, "month": 1} if self.unit == "month" else _UNITS
        name = next((name for name, size in units.items() if self.step % size == 0), "second")
        count = self.step / units[name]
        return f"{'an' if name == 'hour' else 'a'} {name}" if count == 1 else f"{count:g} {name}s"


def at_month_ends(seconds: Array) -> bool:
    """Tell whether dates are the last days, or the last business days, of their months."""
    days = _days(seconds)
    left = ((days.astype("datetime64[M]") + 1) - days).astype(int)
    return bool(left.max() <= 4 and left.min() == 1)


def in_repeated_hour(seconds: Array) -> Array:
    """Mask the small hours of the Sundays on which Europe, America or Australia end summer time."""
    days, number, day = _days(seconds), _months(seconds) % 12 + 1, _monthdays(seconds)
    changes = ((number == 10) & (day > 24)) | (np.isin(number, (4, 11)) & (day <= 7))
    return np.asarray(
        changes & np.is_busday(days, "Sun") & np.isin(seconds % DAY // HOUR, (1, 2, 3))
    )


def _common_step(gaps: Array) -> float:
    """Return a short gap of which nearly all are multiples, or else the median."""
    short, median = np.quantile(gaps, [0.1, 0.5], method="lower")
    ratios = gaps / short
    fits = (np.abs(ratios - ratios.round()) < 0.05).mean() > 0.9
    return float(short if fits and median > 1.5 * short else median)


def _days(seconds: Array) -> Array:
    return np.asarray((seconds // DAY).astype("datetime64[D]"))


def _monthdays(seconds: Array) -> Array:
    days = _days(seconds)
    return np.asarray((days - days.astype("datetime64[M]")).astype(int) + 1)


def _months(seconds: Array) -> Array:
    return _days(seconds).astype("datetime64[M]").astype(float)


def _check_clock(column: Column, offsets: tuple[int, ...]) -> None:
    """Refuse times of another zone, whose days would begin at other hours than those learnt."""
    texts, codes = column.distinct
    for code, text in enumerate(texts):
        slack = 0 if text.endswith("Z") else 60  # Training may not have seen summer time.
        if (own := utc_offset(text)) is not None and min(abs(own - o) for o in offsets) > slack:
            raise column.fault(
                int(np.argmax(codes == code)),
                f"is in another zone than training's times, which had {offset_name(offsets[0])}. "
                "Write the times in that zone.",
            )
