"""What a forecast reads: its columns and sizes, and the file's inputs that they make."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mltk.plugins import PREFIX, Array, DateInput, Feeds, Port
from mltk.plugins.kinds.forecast import Absent
from mltk.plugins.kinds.forecast.cold_start import ColdStart
from mltk.plugins.kinds.forecast.columns import Role, Variable
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.forecast.resampling import Resampling
from mltk.plugins.kinds.forecast.shape import ForecastShape
from mltk.plugins.kinds.forecast.special_days import SpecialDay
from mltk.plugins.kinds.forecast.times import DAY
from mltk.plugins.kinds.table.fields import units_of

_BLOCK = 2_000_000  # Cells of history that are decoded at once.
_MOST_SHOWN = 200  # Steps of history in a chart.


@dataclass(frozen=True)
class ForecastInputs:
    variables: tuple[Variable, ...]  # The targets come first.
    ids: tuple[str, ...]
    time: str | None
    frequency: Frequency
    horizon: int
    context: int
    seasons: tuple[int, ...]
    waves: tuple[float, ...]  # The days in each wave of the calendar.
    floors: tuple[bool, ...]  # For each target, whether any series of it was never below 0.
    end: float | None  # The latest time that had a target.
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    outputs: tuple[str, ...] = ()  # Names that the head has taken.
    absent: Absent | None = "unknown"  # What a step with no row means, if training showed that.
    resampling: Resampling | None = None
    special_days: tuple[SpecialDay, ...] = ()
    cold_starts: tuple[ColdStart, ...] = ()
    lumpiness: float = 0
    masks_every_spike: bool = True
    clock: str | None = None  # The column with the time of day, if `time` has dates alone.

    def reserve(self, outputs: Collection[str]) -> Self:
        return replace(self, outputs=tuple(outputs))

    def with_role(self, role: Role) -> list[Variable]:
        return [variable for variable in self.variables if variable.role == role]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.with_role("target"))

    @functools.cached_property
    def ports(self) -> dict[Port, Variable]:
        axes = {"static": (), "known": ("length_and_horizon",)}
        return {
            Port(
                self._input_name(variable.name),
                variable.number.dtype if variable.number else "string",
                ("batch", *axes.get(variable.role, ("length",))),
            ): variable
            for variable in self.variables
        }

    @functools.cached_property
    def time_port(self) -> Port | None:
        """The input for the last step's time, if the calendar is of use."""
        if not (self.waves or self.special_days):
            return None
        return Port(self._input_name(str(self.time)), "float64", ("batch",))

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        return (
            {self.time_port.name: DateInput(offsets=self.frequency.offsets)}
            if self.time_port
            else {}
        )

    @property
    def units(self) -> dict[str, str]:
        units = units_of(variable.field for variable in self.variables)
        return {port.name: units[v.name] for port, v in self.ports.items() if v.name in units}

    def _input_name(self, column: str) -> str:
        name, others = column, set(self.layout) - {column}
        while name in self.outputs or name in others or name.startswith(PREFIX):
            name = f"input_{name}"
        return name

    @property
    def inputs(self) -> list[Port]:
        return [*self.ports, *filter(None, [self.time_port])]

    @functools.cached_property
    def shape(self) -> ForecastShape:
        def width(role: Role) -> int:
            return sum(variable.width for variable in self.with_role(role))

        return ForecastShape(
            self.context,
            self.horizon,
            self.seasons,
            targets=width("target"),
            past=width("past"),
            known=width("known") + len(self.special_days),
            static=width("static"),
            cycles=tuple(days / self.frequency.days for days in self.waves),
            special_days=tuple(day.effects for day in self.special_days),
            cold_starts=self.cold_starts,
            lumpiness=self.lumpiness,
            masks_every_spike=self.masks_every_spike,
        )

    @property
    def shown(self) -> int:
        """How many steps of history a chart has."""
        return min(_MOST_SHOWN, max(2 * self.horizon, 3 * self.seasons[0], 24))

    @property
    def cells(self) -> int:
        """About how many values the inputs for one forecast hold."""
        return (self.context + self.horizon) * len(self.variables)

    def feeds(self, panel: Panel, origins: Array) -> Iterator[tuple[Array, Feeds]]:
        """Yield some of the origins at a time, with the file's inputs for them.

        The file asks of the history before its context only whether that was ever below 0. So one
        more step, with the lowest value, stands for it all.
        """
        decoded = {port: variable.by_place(panel) for port, variable in self.ports.items()}
        targets = list(self.ports)[: len(self.targets)]
        lowest = {port: lowest_so_far(panel, decoded[port])[:, 0] for port in targets}
        size = max(1, _BLOCK // self.cells)
        for start in range(0, len(origins), size):
            some, feeds = origins[start : start + size], {}
            for port, variable in self.ports.items():
                if variable.role == "static":
                    feeds[port.name] = decoded[port][panel.owners[some]]
                    continue
                ahead = self.horizon * (variable.role == "known")
                feeds[port.name] = panel.windows(decoded[port], some, self.context + 1, ahead)
                if port in lowest:
                    feeds[port.name][:, 0] = lowest[port][some]
            if self.time_port:
                days = panel.times.values[panel.rows.values[some]] / DAY
                feeds[self.time_port.name] = days if panel.time else np.full(len(some), np.nan)
            yield some, feeds

    def with_target(self, name: str) -> Self:
        """Return the inputs that read the first target from another column."""
        first, *others = self.variables
        assert first.number
        renamed = replace(first, number=replace(first.number, name=name))
        return replace(self, variables=(renamed, *others))


def lowest_so_far(panel: Panel, values: Array) -> Array:
    """Return the least value so far in its series, or 0 if that is lower: `[places, columns]`."""
    filled = pd.DataFrame(values).fillna(0)
    return np.asarray(filled.groupby(panel.owners).cummin().clip(upper=0), np.float32)
