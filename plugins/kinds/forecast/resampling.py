"""Makes a log of transactions, with repeated and uneven times, into a row for each step."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.plugins import (
    DURATION,
    MAGNITUDE,
    Array,
    Column,
    MltkError,
    Numbers,
    Table,
    listing,
    quoted,
    read_numbers,
    text_array,
)
from mltk.plugins.kinds.forecast.columns import is_mostly_nothing
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.ids import series_numbers, with_merged_ids, with_new_series_dated
from mltk.plugins.kinds.forecast.keys import with_clock
from mltk.plugins.kinds.forecast.monthdays import first_day, month_of
from mltk.plugins.kinds.forecast.schedule import MONDAY
from mltk.plugins.kinds.forecast.spacing import check_years
from mltk.plugins.kinds.forecast.times import DAY, HOUR, WEEK, Times, write_dates

_SECONDS = {
    "min(ute)?s?": 60,
    "h(ours?|ourly)?": HOUR,
    "d(ays?|aily)?": DAY,
    "w(eeks?|eekly)?": WEEK,
}
_MONTHS = {"month(s|ly)?": 1, "quarter(s|ly)?": 3, "year(s|ly)?": 12}
_MISSED = 3  # Rows. So many fail to come by chance once in twenty times.
_OPTION = re.compile(r"([1-9]\d{0,3})? ?([a-z]+)(?::(sum|mean))?")


@dataclass(frozen=True)
class Resampling:
    """A step is so many seconds on the local clock, or so many months. Weeks begin on Monday."""

    unit: Literal["second", "month"]
    step: int
    how: Literal["sum", "mean"]

    @classmethod
    def parse(cls, text: str) -> Self:
        if parts := _OPTION.fullmatch(text.strip().lower()):
            count = int(parts[1] or 1)
            how: Literal["sum", "mean"] = "mean" if parts[3] == "mean" else "sum"
            for name, size in _SECONDS.items():
                if re.fullmatch(name, parts[2]) and (count == 1 or DAY % (count * size) == 0):
                    return cls("second", count * size, how)
            for name, size in _MONTHS.items():
                if re.fullmatch(name, parts[2]) and 12 % (count * size) == 0:
                    return cls("month", count * size, how)
        raise MltkError(
            "--resample takes hour, day, week, month, quarter, year, or a part of a day such as "
            f"15min, and then perhaps :sum or :mean. It does not take {quoted(text)}."
        )

    def __str__(self) -> str:
        return f"the {self.how} over {Frequency(self.unit, self.step)}"

    def bounds(self, seconds: Array) -> tuple[Array, Array]:
        """Return the start of each time's step, and of the next."""
        if self.unit == "second":
            start = (seconds - MONDAY) // self.step * self.step + MONDAY
            return start, start + self.step
        months = month_of(seconds // DAY) // self.step * self.step
        return first_day(months) * float(DAY), first_day(months + self.step) * float(DAY)


@dataclass(frozen=True)
class Roles:
    """What some columns are for. A log keeps any other that has one value in each step."""

    ids: Sequence[str]
    time: str | None
    targets: Sequence[str]
    known: Collection[str]
    kept: Collection[str]  # Each step gets the mean of numbers, or else the commonest value.
    categorical: Collection[str]
    clock: str | None  # Has the time of day, if `time` has dates alone.


def in_steps(
    table: Table,
    roles: Roles,
    has_target: Array,
    rule: Resampling | None,
    frequency: Frequency | None,
) -> tuple[Table, Frequency | None]:
    """Return a table in which each id has one spelling and each row a time, and any log is summed.

    `frequency` is training's, or None in training. A log's is returned.
    """
    if roles.time and roles.clock:
        table = with_clock(table, roles.time, roles.clock)
    table = with_merged_ids(table, roles.ids, None if rule else roles.time)
    if roles.time:
        table = with_new_series_dated(table, roles.ids, roles.time, has_target, frequency)
    if rule and roles.time:
        return _resample(table, roles, rule, frequency)
    return table, frequency


def _resample(
    table: Table, roles: Roles, rule: Resampling, frequency: Frequency | None
) -> tuple[Table, Frequency]:
    column, owners = table[str(roles.time)], series_numbers(table, roles.ids)
    times = (frequency or Frequency("second")).read(column, owners)
    check_years(column, times, owners)
    starts = rule.bounds(times.values)[0]
    hourly = rule.unit == "second" and rule.step <= HOUR  # The hour that comes twice is two steps.
    keys = pd.DataFrame({"series": owners, "start": starts - hourly * times.offsets})
    steps = keys.groupby(["series", "start"]).ngroup().to_numpy()
    firsts = np.unique(steps, return_index=True)[1]

    targets = {name: read_numbers(table[name]) for name in roles.targets}
    has_target = np.any([~np.isnan(numbers.checked()) for numbers in targets.values()], 0)
    partial = np.isin(starts[firsts], _partial_steps(column, times, has_target, rule))
    cells, varying = {}, []
    for name in table.cells:
        if name == roles.time:
            cells[name] = _labels(column, starts, times.offsets, hourly).take(firsts)
        elif name in targets:
            grouped = pd.Series(targets[name].values).groupby(steps)
            totals = grouped.sum(min_count=1) if rule.how == "sum" else grouped.mean()
            cells[name] = _spelt(np.where(partial, np.nan, totals), targets[name])
        elif (own := _for_each_step(table[name], steps, owners, roles)) is not None:
            cells[name] = own
        else:
            varying.append(name)
    if frequency is None:
        table.source.notice(
            f"taking {rule} of {listing(roles.targets)}: {len(table):,} rows make {len(firsts):,}."
            + (f" Left out, as they vary within a step: {listing(varying)}." if varying else "")
        )
        frequency = replace(Frequency.written_as(times), unit=rule.unit, step=rule.step)
        frequency = frequency.with_schedule(starts[has_target]).with_offsets(column)
    return Table(table.source, cells, table.rows[firsts]), frequency


def _partial_steps(
    column: Column, times: Times, has_target: Array, rule: Resampling
) -> list[float]:
    """Return the starts of the first step and the last, if the log covers only part of them.

    The other steps show whether rows would have come in the rest: a log of weekdays ends on Friday.
    """
    rows = np.flatnonzero(has_target)
    seconds = times.values[rows]
    starts, ends = rule.bounds(seconds)
    if not len(rows) or not (others := len(np.unique(starts)) - 1):
        return []
    partial, weeks = [], max(1, np.ptp(seconds) / WEEK)
    for end, sign, word in ((seconds.argmin(), -1, "begins"), (seconds.argmax(), 1, "ends")):
        # Months differ in length, so a row is beyond another counting from either end.
        beyond = [sign * (own - own[end]) > 0 for own in (seconds - starts, seconds - ends)]
        expected = np.all(beyond, 0).sum() / others
        rest = abs((ends if sign > 0 else starts)[end] - seconds[end])
        if rule.unit == "month" and rest < WEEK:  # The rest may be a weekend.
            into = sign * (seconds - seconds[end]) % WEEK
            expected = min(expected, ((into > 0) & (into < rest + (sign < 0))).sum() / weeks)
        if expected >= max(_MISSED, 0.02 * len(rows) / (others + 1)):
            partial.append(starts[end])
            [step] = write_dates(starts[end : end + 1], "")
            column.table.source.notice(
                f"it {word} with {column.cite(rows[end])}, part of the way through the step from "
                f"{step}. That step is left out"
                + (", and a forecast begins with it." if sign > 0 else ".")
            )
    return partial


def _labels(column: Column, starts: Array, offsets: Array, zoned: bool) -> pa.Array:
    """Return the start of each row's step as text."""
    codes, distinct = pd.factorize(starts + 1j * offsets * zoned)
    rows, texts = np.unique(codes, return_index=True)[1], np.empty(len(distinct), object)
    for offset in np.unique(distinct.imag):
        alike = distinct.imag == offset
        like = column.cells[int(rows[alike.argmax()])].as_py() if zoned else ""
        texts[alike] = write_dates(distinct.real[alike], like)
    return text_array(texts).take(codes)


def _for_each_step(column: Column, steps: Array, owners: Array, roles: Roles) -> pa.Array | None:
    """Return a cell for each step, or None if the column varies within them and is not needed."""
    (texts, codes), present = column.distinct, column.present()
    pairs = pd.DataFrame({"step": steps, "code": codes})[present].value_counts().reset_index()
    varies, known = pairs["step"].duplicated().any(), column.name in roles.known
    if varies and not (known or column.name in roles.kept):
        return None
    if (varies or known) and column.name not in roles.categorical:
        numbers = read_numbers(column)
        if not numbers.wrong.any():
            values = numbers.checked()
            order = np.argsort(steps)
            if known and is_mostly_nothing(values[order], owners[order]):
                values = np.nan_to_num(values)
            return _spelt(pd.Series(values).groupby(steps).mean().to_numpy(), numbers)
    pairs["text"] = np.array(texts, object)[pairs["code"]]  # The rows' order must not break ties.
    commonest = pairs.sort_values(["count", "text"], ascending=False).drop_duplicates("step")
    chosen = np.full(steps.max() + 1, len(texts))
    chosen[commonest["step"]] = commonest["code"]
    return text_array([*texts, ""]).take(chosen)


def _spelt(values: Array, like: Numbers) -> pa.Array:
    """Write numbers with the unit or the sign that a column has, so that it is still checked."""
    mark = like.column.table.source.reading.decimal or "."
    unit = like.symbol or ("" if like.unit in (DURATION, MAGNITUDE) else like.unit)
    codes, distinct = pd.factorize(values * (100 if unit == "%" else 1))
    # A fourth decimal shows that the mark groups no thousands.
    texts = (re.sub(r"(\.\d{3})$", r"\g<1>0", f"{value:.12g}") for value in distinct)
    spelt = text_array([*(f"{text.replace('.', mark)} {unit}" for text in texts), ""])
    return spelt.take(codes % len(spelt))
