"""Days on which series depart from their usual course: paydays, month ends and public holidays."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltk.plugins import Array, MltkError, notice, quoted, suggestion
from mltk.plugins.kinds.forecast.columns import is_positive
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.monthdays import (
    LAST,
    ROLLS,
    STAY,
    by_rule,
    first_day,
    month_of,
    weekday,
)
from mltk.plugins.kinds.forecast.origins import Timeline
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.forecast.times import DAY

ANY_HOLIDAY = "public holidays"
YEARS_AHEAD, _YEARS_BEFORE = 30, 5  # Of training's dates, for which holidays are stored.
_MOST = 32  # Special days of a target.
_SMALLEST, _CLOSED = 0.01, 1e-3  # Factors: the least change worth an input, and that of no sales.


@dataclass(frozen=True)
class SpecialDay:
    """Listed dates, or else `length` days in every month from the day that a rule gives."""

    name: str
    dates: tuple[int, ...] = ()  # In days since 1970.
    day: int = 0  # Below 0 it counts from the month's end, so that -1 is the last.
    roll: int = STAY
    length: int = 1
    ending: bool = False  # Whether a step of several days is dated by its last, and not its first.
    effects: tuple[float, ...] = ()  # For each target, the log of its factor, or 0 if it has none.

    def marks(self, days: Array, frequency: Frequency) -> Array:
        """Mask the steps, dated by these days, that hold such a day."""
        dates = np.array(self.dates)
        if not self.dates:
            months = np.arange(*month_of(np.array([days.min() - 62, days.max() + 62])))
            firsts = by_rule(months, self.day if self.day > 0 else LAST, self.roll)
            dates = (firsts[:, None] + min(self.day + 1, 0) + np.arange(self.length)).ravel()
        if frequency.unit == "month":
            return np.isin(month_of(days), month_of(dates))
        covered = np.arange(_days_in_step(frequency)) * (1 if self.ending else -1)
        return np.isin(days, dates[:, None] + covered)


def _days_in_step(frequency: Frequency) -> int:
    return max(1, round(frequency.step / DAY)) if frequency.unit == "second" else 1


def public_holidays(place: str, days: Array, frequency: Frequency) -> list[SpecialDay]:
    """Return all the holidays of a country or a region as one, and then each by its name."""
    import holidays

    if not frequency.dated or frequency.unit == "half month" or frequency.days > 31:
        raise MltkError("--holidays needs dates, with steps of hours, days, weeks or a month.")
    regions = holidays.list_supported_countries()
    country, _, region = place.strip().upper().replace("_", "-").partition("-")
    if country not in regions:
        raise MltkError(
            f"--holidays takes a country's ISO code, such as US, GB or DE, and not {quoted(place)}."
        )
    spellings = {name.upper(): name for name in regions[country]}
    if region and region not in spellings:
        choices = suggestion(region, regions[country]) if spellings else "It has none."
        raise MltkError(f"--holidays knows no region {quoted(region)} of {country}. {choices}")
    first, last = month_of(np.array([days.min(), days.max()])) // 12 + 1970
    years = range(first - _YEARS_BEFORE, last + YEARS_AHEAD + 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        calendar = holidays.country_holidays(
            country, spellings.get(region), years, language="en_US"
        )
    for message in {str(warning.message) for warning in caught}:
        notice(f"--holidays {country}: {message}")
    by_name: dict[str, list[int]] = {ANY_HOLIDAY: []}
    for date in sorted(calendar):
        for name in (ANY_HOLIDAY, *calendar.get_list(date)):
            by_name.setdefault(name, []).append(int(np.datetime64(date).astype(int)))
    return [SpecialDay(name, tuple(dates)) for name, dates in by_name.items() if dates]


def closes_on_holidays(panel: Panel, place: str) -> bool:
    """Tell whether most holidays have no row, or one of them never has."""
    frequency, days = panel.frequency, np.unique(panel.times.values // DAY)
    holidays = public_holidays(place, days, frequency)
    if frequency.unit == "month" or _days_in_step(frequency) > 1:
        return False
    for holiday in holidays:
        dates = np.array([date for date in holiday.dates if days[0] < date < days[-1]], int)
        have_rows = np.isin(dates[np.isin(weekday(dates), weekday(days))], days)
        if len(have_rows) >= 2 and have_rows.mean() <= (0.5 if holiday.name == ANY_HOLIDAY else 0):
            return True
    return False


def find_special_days(
    timeline: Timeline, targets: Sequence[Array], holidays: Sequence[SpecialDay]
) -> tuple[SpecialDay, ...]:
    """Return the days whose effect on some target, before the cuts, is too large to be chance."""
    panel, places = timeline.panel, timeline.training
    frequency, candidates = panel.frequency, list(_candidates(panel.frequency, holidays))
    if not candidates:
        return ()
    days = (panel.times.values[panel.rows.values[places]] // DAY).astype(int)
    days = first_day(month_of(days)) if frequency.unit == "month" else days
    found: dict[SpecialDay, Array] = {}
    for number, values in enumerate(targets):
        own = pd.Series(values[places], dtype=float)
        by_series, positive = own.groupby(panel.owners[places]), is_positive(values[places])
        mean = by_series.transform("mean")
        if positive:
            scaled = own / mean.where(mean > 0)
        else:  # A series about 0 has no factors. This lets the same test find its days.
            scaled = 10 + (own - mean) / by_series.transform("std")
        index = scaled.replace([np.inf, -np.inf], np.nan).groupby(days).mean().dropna()
        if len(index) >= 24:
            for day, effect in _select(index, frequency, candidates).items():
                found.setdefault(day, np.zeros(len(targets)))[number] = effect * positive
    chosen = sorted(found, key=lambda day: bool(day.dates))
    return tuple(replace(day, effects=tuple(found[day].round(4).tolist())) for day in chosen)


def describe(days: Sequence[SpecialDay]) -> str:
    def size(day: SpecialDay) -> str:
        effect = max(day.effects, key=abs)
        return f" ({np.expm1(effect):+.0%})" if effect else ""

    return ", ".join(day.name + size(day) for day in days)


@dataclass(frozen=True)
class _Candidate:
    day: SpecialDay
    threshold: float  # In standard errors. It is higher for one of many.
    fewest: int  # Times that it must have come.


def _candidates(frequency: Frequency, holidays: Sequence[SpecialDay]) -> Iterator[_Candidate]:
    own = [_Candidate(day, 2 if day.name == ANY_HOLIDAY else 3, 1) for day in holidays]
    if frequency.dated and frequency.days <= 7:
        days = {-1: "the month's last day", **{n: f"day {n} of the month" for n in range(1, 31)}}
        for (roll, words), (day, name) in itertools.product(ROLLS.items(), days.items()):
            own.append(_Candidate(SpecialDay(name + words, (), day, roll), 4, 3))
        if _days_in_step(frequency) == 1:
            own += _stretches()
            own += _beside_holidays(holidays)
    yield from own
    if _days_in_step(frequency) > 1:
        yield from (replace(each, day=replace(each.day, ending=True)) for each in own)


def _beside_holidays(holidays: Sequence[SpecialDay]) -> Iterator[_Candidate]:
    for day in holidays:
        for word, by in (("before", -1), ("after", 1)):
            dates = tuple(date + by for date in day.dates)
            yield _Candidate(SpecialDay(f"the day {word} {day.name}", dates), 3.5, 2)


def _stretches() -> Iterator[_Candidate]:
    for length in (2, 3, 5, 7, 10):
        name = f"the month's last {length} days"
        yield _Candidate(SpecialDay(name, day=-length, length=length), 4.5, 6)
        for day in range(1, 30 - length):
            name = f"days {day} to {day + length - 1} of the month"
            yield _Candidate(SpecialDay(name, day=day, length=length), 4.5, 6)


def _select(
    index: "pd.Series[float]", frequency: Frequency, candidates: Sequence[_Candidate]
) -> dict[SpecialDay, float]:
    """Choose days by forward selection, in the model `level * season * factors` of an index."""
    days, values = index.index.to_numpy(), index.to_numpy()
    marks = [np.flatnonzero(each.day.marks(days, frequency)) for each in candidates]
    if frequency.unit == "month":
        phases, width = month_of(days) % 12, 13
    else:
        phases, width = weekday(days), 29 if _days_in_step(frequency) == 1 else 9

    def smooth(own: Array) -> Array:
        return pd.Series(own).rolling(width, 1, center=True).mean().to_numpy().clip(1e-9)

    effects: dict[int, float] = {}
    factors, season = np.ones(len(days)), np.ones(len(days))
    while True:
        for _ in range(8):  # Each part in turn is fitted to what the others leave.
            level = smooth(values) / smooth(season * factors)
            totals = [np.bincount(phases, own).clip(1e-9) for own in (values, level * factors)]
            season = (totals[0] / totals[1])[phases]
            for number, old in effects.items():
                at = marks[number]
                usual = (level * season * factors)[at].sum() / np.exp(old)
                effects[number] = np.log(np.clip(values[at].sum() / usual, _CLOSED, 1 / _CLOSED))
                factors[at] *= np.exp(effects[number] - old)
        errors = values / level - season * factors
        variance = max(errors.var(), _SMALLEST**2)
        margins = [
            -1
            if number in effects
            else _significance(errors, variance, at, each.fewest) - each.threshold
            for number, (each, at) in enumerate(zip(candidates, marks, strict=True))
        ]
        if max(margins) <= 0 or len(effects) == _MOST:
            kept = (number for number, effect in effects.items() if abs(effect) > _SMALLEST)
            return {candidates[number].day: effects[number] for number in kept}
        effects[int(np.argmax(margins))] = 0


def _significance(errors: Array, variance: float, at: Array, fewest: int) -> float:
    """Return the mean error at some places in standard errors. Neighbours count as one time."""
    times = np.cumsum(np.diff(at, prepend=-2) > 1) - 1
    if not len(at) or times[-1] + 1 < fewest or len(at) > len(errors) / 2:
        return 0
    means = np.bincount(times, errors[at]) / np.bincount(times)
    scatter = means.var(ddof=1) if len(means) > 1 else 0  # Two bulk orders make no payday.
    return float(abs(means.mean()) / np.sqrt(max(variance / len(at), scatter / len(means))))
