"""The steps of a week at which a business is open: its weekdays, and its times of day."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mltk.plugins import Array
from mltk.plugins.kinds.forecast.times import DAY, WEEK

MONDAY = -3 * DAY  # The start of a week, since 1970 began on a Thursday.
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_RARE, _FEW = 0.1, 0.01  # Of the usual rate of rows, and of all the rows: a late opening or two.
_CHANCE = 1e-3  # That an open step is taken to be closed.


@dataclass(frozen=True)
class Schedule:
    """A grid of steps on the local clock, of which the same ones are open in every week."""

    step: int  # Seconds. It divides a day.
    runs: tuple[tuple[int, int], ...]  # The second of the week at which each begins, and its steps.

    @classmethod
    def of_mask(cls, step: int, phase: int, is_open: Array) -> Self:
        edges = np.flatnonzero(np.diff(is_open.astype(int), prepend=0, append=0)).reshape(-1, 2)
        return cls(step, tuple((phase + step * a, b - a) for a, b in edges.tolist()))

    @classmethod
    def infer(cls, seconds: Array, step: int) -> Self | None:
        """Return the schedule that some times keep to, or None if no step is surely closed."""
        phases, sizes = np.unique(seconds % step, return_counts=True)
        phase = int(phases[sizes.argmax()]) if step < DAY else 0
        exact = (seconds - MONDAY - phase) / step
        numbers = exact.round() if step < DAY else np.floor(exact)
        if step < DAY and (np.abs(exact - numbers) > 0.25).mean() > 0.05:
            return None
        numbers, size = np.unique(numbers).astype(int), WEEK // step
        counts, places = np.bincount(numbers % size, minlength=size), np.arange(size)
        chances = (numbers[-1] - places) // size - (numbers[0] - 1 - places) // size
        by_time = (each.reshape(7, -1).sum(0) for each in (counts, chances))
        is_open = np.tile(~_closed(*by_time), 7)
        is_open[is_open] = ~_closed(counts[is_open], chances[is_open])
        return None if is_open.all() else cls.of_mask(step, phase, is_open)

    @functools.cached_property
    def seconds(self) -> Array:
        """The second of the week of each open step."""
        return np.concatenate([start + self.step * np.arange(count) for start, count in self.runs])

    @property
    def start(self) -> float:
        """A time from which whole steps count to the one that a time is of."""
        return MONDAY + self.runs[0][0] % self.step - (self.step / 2 if self.step < DAY else 0)

    @functools.cached_property
    def daily(self) -> int:
        """The steps after which the times of day repeat: those of a day, or else of the week."""
        times, count = self.seconds % DAY, len(self.seconds)
        sizes = (count // days for days in range(7, 0, -1) if count % days == 0)
        return next(size for size in sizes if (times == np.roll(times, size)).all())

    def positions(self, seconds: Array) -> Array:
        """Return the open steps since some start, or NaN for a time at which it is closed."""
        weeks, place = np.divmod((seconds - self.start) // self.step, WEEK // self.step)
        places = self.seconds // self.step
        at = np.searchsorted(places, place).clip(max=len(places) - 1)
        return np.where(places[at] == place, weeks * len(places) + at, np.nan)

    def times(self, positions: Array) -> Array:
        weeks, at = np.divmod(positions.astype(int), len(self.seconds))
        return np.asarray(MONDAY + weeks * WEEK + self.seconds[at])

    def __str__(self) -> str:
        by_hours: dict[str, list[str]] = {}
        for number, day in enumerate(_WEEKDAYS):
            if len(own := self.seconds[self.seconds // DAY == number] % DAY):
                runs = np.split(own, 1 + np.flatnonzero(np.diff(own) > self.step))
                hours = " and ".join(f"{_clock(run[0])} to {_clock(run[-1])}" for run in runs)
                by_hours.setdefault(hours, []).append(day)
        if self.step == DAY:
            return ", ".join(*by_hours.values())
        return "; ".join(
            hours if len(days) == 7 else f"{hours} on {', '.join(days)}"
            for hours, days in by_hours.items()
        )


def _closed(counts: Array, chances: Array) -> Array:
    """Mask the stretches of a cycle with hardly a row, where that is too long to be chance.

    Each place in the cycle came round `chances` times, and had a row in `counts` of them.
    """
    rates = counts / np.maximum(chances, 1)
    rare = rates <= _RARE * np.median(rates[counts > 0])
    if counts[rare].sum() > _FEW * counts.sum():
        rare = counts == 0
    rare &= chances >= 2
    absence = max(1 - counts[~rare].sum() / chances[~rare].sum(), 1e-30)
    stretches = np.cumsum(~rare) % (~rare).sum()  # The last goes on into the first.
    evidence = np.bincount(stretches, chances * rare) * -math.log(absence)
    return np.asarray(rare & (evidence[stretches] > math.log(len(counts) / _CHANCE)))


def _clock(second: int) -> str:
    return f"{second // 3600:02}:{second // 60 % 60:02}"
