"""How far apart the steps of a series are, and the seasons and calendar that follow from it."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from mltk.plugins import Array, Column, DateInput, utc_offset
from mltk.plugins.kinds.forecast.monthdays import (
    LAST,
    ROLLS,
    STAY,
    by_rule,
    day_of_month,
    month_of,
    rolled,
    weekday,
)
from mltk.plugins.kinds.forecast.periods import Spelling
from mltk.plugins.kinds.forecast.schedule import Schedule
from mltk.plugins.kinds.forecast.times import DAY, HOUR, WEEK, Times, read_as
from mltk.plugins.kinds.table.fields import YEAR

JITTER = 0.25  # Of a step. A time that is further from one is uneven.
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
_LONGEST_SEASON = 1440  # Steps.


@dataclass(frozen=True)
class Frequency:
    """A step is `step` units. The unit "weekday" counts only the days that `weekmask` has."""

    unit: Literal["number", "second", "weekday", "half month", "month"] = "number"
    step: float = 1
    weekmask: str = "1111111"  # From Monday.
    order: str | None = None  # Of day and month in training's dates.
    monthdays: tuple[int, ...] = ()  # The days of each month that are steps. A short one cuts them.
    offsets: tuple[int, ...] = ()  # The minutes ahead of UTC that training's times of day named.
    hours: Schedule | None = None  # The only steps within a day that count.
    spelling: Spelling | None = None  # Of training's periods.
    roll: int = STAY  # How the `monthdays` move over a weekend.

    @classmethod
    def infer(cls, times: Times, earlier: Array, later: Array) -> Self:
        """Find the frequency from pairs of rows that are neighbours in a series."""
        gaps, written = times.values[later] - times.values[earlier], cls.written_as(times)
        if not len(gaps := gaps[gaps > 0]):
            return replace(written, step=DAY) if times.dated else cls()
        step = _common_step(gaps)
        if not times.dated:  # Years with decimals are rounded, so the step is a mean.
            whole = (times.values % 1 == 0).all()
            return cls("number", step if whole else gaps.sum() / (gaps / step).round().sum())
        if step >= 28 * DAY and (len(gaps) < 3 or (gaps % step).any() or step % WEEK):
            months = _months(times.values[later]) - _months(times.values[earlier])
            if (months > 0).mean() > 0.99:
                return replace(written, unit="month", step=_common_step(months[months > 0]))
        for count in (1, 2):
            near = abs(step * count / DAY - 30) <= 6 and (gaps % step).any()
            if near and (found := written._with_monthdays(times.values, count)):
                return found
        if step < DAY and times.offsets.any():  # A change to summer time alters a local gap.
            elapsed = times.instants[later] - times.instants[earlier]
            gaps = min(gaps, elapsed[elapsed > 0], key=lambda own: len(np.unique(own)))
            step = _common_step(gaps)
        if not (gaps % DAY).any() and (_off_grid(gaps / step) > JITTER).mean() > 0.1:
            step = float(np.gcd.reduce(gaps.astype(int)))  # Most days have no row.
        if (gaps == step).mean() < 0.5:  # A logger's clock wavers about a round step.
            near = (u for u in _UNITS.values() if abs(step - u * round(step / u)) < 0.02 * step)
            step = next((float(unit * round(step / unit)) for unit in near), step)
        return replace(written, step=step).with_schedule(times.values)

    @classmethod
    def written_as(cls, times: Times) -> Self:
        """Return a frequency in seconds that reads other dates as these were read."""
        return cls("second", order=times.order, spelling=times.spelling)

    def with_schedule(self, seconds: Array) -> Self:
        """Leave out the weekdays and the times of day that these times show to be closed."""
        if self.unit != "second" or self.step % 1:
            return self
        if self.subdaily and DAY % self.step == 0:
            return replace(self, hours=Schedule.infer(seconds, int(self.step)))
        if self.step < WEEK and self.step % DAY == 0 and (days := Schedule.infer(seconds, DAY)):
            mask = "".join(str(int(day * DAY in days.seconds)) for day in range(7))
            return replace(self, unit="weekday", step=1, weekmask=mask)
        return self

    @property
    def dated(self) -> bool:
        return self.unit != "number"

    @property
    def subdaily(self) -> bool:
        return self.unit == "second" and self.step < DAY

    @functools.cached_property
    def schedule(self) -> Schedule | None:
        if self.unit == "weekday":
            return Schedule.of_mask(DAY, 0, np.array(list(self.weekmask)) == "1")
        return self.hours

    @property
    def days(self) -> float:
        """The mean length of a step between dates."""
        if self.schedule:
            return 7 / len(self.schedule.seconds)
        days_in_unit = {"second": 1 / DAY, "half month": YEAR / 24, "month": YEAR / 12}
        return self.step * days_in_unit[self.unit]

    def read(self, column: Column, owners: Array) -> Times:
        """Parse a column of times as those of training were parsed."""
        clock = DateInput(offsets=self.offsets)
        if (text := next(filter(clock.is_elsewhere, column.distinct[0]), None)) is not None:
            raise column.fault(column.first(column.distinct[0].index(text)), clock.elsewhere)
        weekly = self.unit == "second" and self.step % WEEK == 0
        spelling = self.spelling or ("week" if weekly else None)
        return read_as(column, owners, self.dated, spelling, self.order)

    def with_offsets(self, column: Column) -> Self:
        named = set(map(utc_offset, column.distinct[0])) if self.subdaily else ()
        return replace(self, offsets=tuple(sorted(o for o in named if o is not None)))

    def positions(self, times: Times) -> Array:
        """Return each time in steps since some start, or NaN at one that has no step."""
        if self.monthdays:
            numbers = self._nearest_monthday(times.values)
            distances = np.abs(self._monthday(numbers) - times.values // DAY)
            return np.where(distances <= (4 if self.roll else 0), numbers, np.nan)
        if self.unit == "month":
            return _months(times.values) / self.step
        if self.schedule:
            return self.schedule.positions(times.values)
        local, elapsed = times.values / self.step, times.instants / self.step
        if not (self.subdaily and times.offsets.any()):
            return local
        # Hours go on evenly through a change to summer time. Longer steps may follow the clock.
        unevenness = [_off_grid(own - own[0]).std() for own in (local, elapsed)]
        return local if self.step > HOUR and unevenness[0] < unevenness[1] else elapsed

    def after(self, last: Array, ahead: Array, rules: tuple[Array, Array] | None = None) -> Array:
        """Return the times so many steps `ahead` of the `last`, with which they broadcast.

        `rules` has the day and the roll of monthly dates. By default they keep their day.
        """
        if self.schedule:
            positions = self.schedule.positions(last)
            moves = self.schedule.times(positions + ahead) - self.schedule.times(positions)
            return np.asarray(last + moves)
        if self.monthdays:
            days = self._monthday(self._nearest_monthday(last) + ahead)
        elif self.unit == "month":
            months = (_months(last) + self.step * ahead).astype(int)
            days = by_rule(months, *(rules or (_monthdays(last), STAY)))
        else:
            return np.asarray(last + self.step * ahead)
        return np.asarray(days * DAY + last % DAY)

    def _with_monthdays(self, seconds: Array, count: int) -> Self | None:
        """Return the frequency of so many fixed days in each month, if the times keep to some."""
        days = np.unique(seconds // DAY).astype(int)
        plain = day_of_month(days)
        usual = np.argsort(-np.bincount(plain), kind="stable")[:4]
        choices = sorted({LAST, int(plain.min()), int(plain.max()), *usual.tolist()} - {0})
        unit: Literal["month", "half month"] = "month" if count == 1 else "half month"
        fits = {}
        for roll, monthdays in itertools.product(ROLLS, itertools.combinations(choices, count)):
            own = replace(self, unit=unit, monthdays=monthdays, roll=roll)
            fitted = (own._monthday(own._nearest_monthday(days * DAY)) == days).mean()
            # A holiday moves a payday too.
            if fitted >= (0.9 if roll else 1) and (count == 1 or 13 <= np.ptp(monthdays) <= 18):
                fits[own] = fitted
        return max(fits, key=fits.__getitem__, default=None)

    def _nearest_monthday(self, seconds: Array) -> Array:
        """Return the number of the latest of `monthdays` since 1970 that a time may stand for."""
        days, count = (seconds // DAY).astype(int) + (4 if self.roll else 0), len(self.monthdays)
        months = month_of(days)
        passed = sum(by_rule(months, day, STAY) <= days for day in self.monthdays)
        return np.asarray(count * months + passed - 1)

    def _monthday(self, numbers: Array) -> Array:
        months, which = np.divmod(numbers.astype(int), len(self.monthdays))
        return rolled(by_rule(months, np.array(self.monthdays)[which], STAY), self.roll)

    @property
    def _day(self) -> float:
        """The days after which the times of day repeat, with the open steps spread evenly."""
        return self.hours.daily * self.days if self.hours else 1.0

    @property
    def seasons(self) -> tuple[int, ...] | None:
        """The seasons that the calendar suggests, or None if only the values can tell."""
        if not self.dated:
            return None
        if self.days >= 0.99 * YEAR:
            return (1,)
        periods = (self._day, 7) if self.subdaily else (7,) if self.days < 7 else (YEAR,)
        lengths = [period / self.days for period in periods]
        if lengths[0] > _LONGEST_SEASON or abs(lengths[0] / round(lengths[0]) - 1) > 0.005:
            return None
        return tuple(dict.fromkeys(round(n) for n in lengths if n <= _LONGEST_SEASON))

    def waves(self, span: float) -> tuple[float, ...]:
        """Return the days in each wave of the calendar that `span` steps go through twice."""
        if not self.dated:
            return ()
        harmonics = {round(self._day, 12): 4, 7.0: 3, YEAR: 6}
        return tuple(
            period / harmonic
            for period, most in harmonics.items()
            for harmonic in range(1, most + 1)
            if span * self.days >= 1.95 * period and period / harmonic >= 1.99 * self.days
        )

    def __str__(self) -> str:
        if self.unit == "weekday":
            return "a business day" if self.weekmask == "1111100" else f"a day ({self.schedule})"
        if self.monthdays:
            step = "a month (day" if self.unit == "month" else "half a month (days"
            return f"{step} {' and '.join(map(str, self.monthdays))}{ROLLS[self.roll]})"
        if self.unit == "number":
            return f"{self.step:.6g}"
        units = {"year": 12, "quarter": 3, "month": 1} if self.unit == "month" else _UNITS
        name = next((name for name, size in units.items() if self.step % size == 0), "second")
        count = self.step / units[name]
        step = f"{'an' if name == 'hour' else 'a'} {name}" if count == 1 else f"{count:g} {name}s"
        return f"{step} ({self.hours})" if self.hours else step


def in_repeated_hour(seconds: Array) -> Array:
    """Mask the small hours of the Sundays on which Europe, America or Australia end summer time."""
    number, day = _months(seconds) % 12 + 1, _monthdays(seconds)
    changes = ((number == 10) & (day > 24)) | (np.isin(number, (4, 11)) & (day <= 7))
    sundays = weekday(seconds // DAY) == 6
    return np.asarray(changes & sundays & np.isin(seconds % DAY // HOUR, (1, 2, 3)))


def _off_grid(steps: Array) -> Array:
    return np.asarray(np.abs(steps - steps.round()))


def _common_step(gaps: Array) -> float:
    """Return a short gap of which nearly all are multiples, or else the median."""
    short, median = np.quantile(gaps, [0.1, 0.5], method="lower")
    fits = (_off_grid(gaps / short) < 0.05).mean() > 0.9
    return float(short if fits and median > 1.5 * short else median)


def _monthdays(seconds: Array) -> Array:
    return day_of_month((seconds // DAY).astype(int))


def _months(seconds: Array) -> Array:
    return month_of(seconds // DAY).astype(float)
