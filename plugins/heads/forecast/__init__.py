"""The next steps of a series, perhaps with a range around each."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from mltk.plugins import (
    SEQUENCE,
    Array,
    Feeds,
    Layout,
    Level,
    Metrics,
    Output,
    Port,
    Supervised,
    Target,
    format_value,
    notice,
    option,
)
from mltk.plugins.heads.calibration import conformal
from mltk.plugins.heads.forecast.scorer import ForecastScorer
from mltk.plugins.heads.interval import IntervalOptions

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Table, Value
    from mltk.plugins.kinds.forecast.truth import Truth

_NAMES = ("prediction", "lower", "upper")
_INTERMITTENT = 0.3  # With a greater share of zeros, the median is too often 0 to be of use.
_GAIN = 0.98  # An error above this share of the baseline's is no real gain.
_LOWEST = np.finfo(np.float32).min


@dataclass(frozen=True)
class ForecastHeadOptions(IntervalOptions):
    loss: Literal["mae", "mse"] | None = option(
        None,
        "Forecast the median (mae) or the mean (mse). By default mae, or mse if many values are 0.",
    )


@dataclass(frozen=True)
class Forecast(Supervised):
    """Forecasts the next steps of one target or several.

    For each target, the network gives the forecast in the target's units; with a range, how far
    that reaches below each step and above it; and last, 1 if nothing is to go below 0. A reach
    that is calibrated already is given below 0, and is not stretched.

    A batch's target is `[batch, targets, horizon + 1]`: the values, which may be NaN, and their
    series' scale. Errors count in that scale, so that large and small series weigh alike.
    """

    task: ClassVar[str] = "forecast"
    level: ClassVar[Level] = "horizon"
    options: ClassVar[type] = ForecastHeadOptions
    lower_is_better: ClassVar[bool] = True
    baseline_name: ClassVar[str] = "the seasonal naive forecast"
    scorer: ClassVar[type[ForecastScorer]] = ForecastScorer
    names: tuple[str, ...]  # Of the targets.
    horizon: int
    squared: bool
    size: float  # The targets' greatest standard deviation.
    coverage: float | None = None
    stretch: tuple[tuple[float, ...], ...] = ()  # Of the reaches, by target and step.
    naive_reach: tuple[tuple[float, ...], ...] = ()  # The baseline's, in the scale of MASE.
    units: tuple[str, ...] = ()  # Of the targets.

    @classmethod
    def fit(cls, target: Target, options: ForecastHeadOptions) -> Self:
        model: Any = target.preprocessor
        table = target.examples.table.take(target.rows)
        values = np.array([variable.decode(table) for variable in model.with_role("target")], float)
        zeros = (values == 0).sum() / (~np.isnan(values)).sum()
        if options.loss is None and zeros > _INTERMITTENT:
            notice(f"{zeros:.0%} of the values are 0, so the mean is forecast; see --loss.")
        squared = options.loss == "mse" or (options.loss is None and zeros > _INTERMITTENT)
        size = max(variable.number.spread.scale for variable in model.with_role("target"))
        joined = ", ".join(model.targets)
        units = tuple(variable.number.unit_name for variable in model.with_role("target"))
        return cls(
            joined, model.targets, model.horizon, bool(squared), size, options.interval, units=units
        )

    @property
    def targets(self) -> tuple[str, ...]:
        return self.names if len(self.names) > 1 else (self.target,)

    @property
    def _ends(self) -> tuple[str, ...]:
        return _NAMES if self.coverage else _NAMES[:1]

    @property
    def _suffixes(self) -> list[str]:
        return [f"_{name}" for name in self.names] if len(self.names) > 1 else [""]

    @property
    def outputs(self) -> int:
        return len(self.names) * (len(self._ends) * self.horizon + 1)

    @property
    def layout(self) -> Layout:
        return Layout(self.outputs, by_row=False)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        totals, counts = self._totals(outputs, target)
        return totals.sum() / counts.sum().clamp(min=1)

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        totals, counts = self._totals(outputs, target)
        return totals / counts.clamp(min=1)

    def _totals(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's summed loss, and how many values that is over."""
        actual, scale = target[..., :-1], target[..., -1:]
        scored, scale = ~(actual + scale).isnan(), scale.nan_to_num(1)
        scaled = outputs.unflatten(1, (len(self.names), -1))[..., :-1] / scale
        centre, *reaches = scaled.split(self.horizon, -1)
        error = actual.nan_to_num() / scale - centre
        loss = error.square() if self.squared else error.abs()
        for reach, sign in zip(reaches, (-1, 1), strict=False):  # The pinball loss of each end.
            beyond = sign * error.detach() - reach
            loss = loss + beyond.relu() - (1 - (self.coverage or 0)) / 2 * beyond
        return (loss * scored).sum((1, 2)), scored.sum((1, 2))

    def _split(self, outputs: Array) -> tuple[list[Array], Array]:
        """Return the centre and any reaches, each `[windows, targets, horizon]`, and the floor."""
        own = outputs.astype(float).reshape(len(outputs), len(self.names), -1)
        floor = np.where(own[..., -1:] > 0.5, 0, _LOWEST)
        return np.split(own[..., :-1], len(self._ends), 2), floor

    @property
    def _stretch(self) -> Array:
        return np.array(self.stretch) if self.stretch else np.ones((len(self.names), self.horizon))

    def predict(self, outputs: Array) -> Feeds:
        (centre, *reaches), floor = self._split(outputs)
        ends = [
            centre + sign * np.maximum(self._stretch * reach, -reach)
            for reach, sign in zip(reaches, (-1, 1), strict=False)
        ]
        return self.by_name([np.maximum(values, floor) for values in (centre, *ends)])

    def by_name(self, ends: list[Array]) -> Feeds:
        return {
            name + suffix: values[:, place]
            for place, suffix in enumerate(self._suffixes)
            for name, values in zip(self._ends, ends, strict=False)
        }

    def stacked(self, answers: Feeds) -> list[Array]:
        """Return the forecast and any ends of its range, each `[windows, targets, horizon]`."""
        return [
            np.stack([answers[name + s] for s in self._suffixes], 1).astype(float)
            for name in self._ends
        ]

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        from mltk.plugins import where

        steps, width = self.horizon, self.outputs // len(self.names)
        for place, suffix in enumerate(self._suffixes):
            own = outputs.slice(place * width, (place + 1) * width, axis=1)
            floor = where(own.slice(-1, axis=1) > 0.5, 0.0, _LOWEST)
            centre = own.slice(0, steps, axis=1)
            for number, name in enumerate(self._ends):
                value = centre
                if number:
                    reach = own.slice(number * steps, (number + 1) * steps, axis=1)
                    reach = (reach * self._stretch[place].astype(np.float32)).op(
                        "Max", reach.op("Neg")
                    )
                    value = value.op("Sub" if name == "lower" else "Add", reach)
                port = Port(name + suffix, "float32", ("batch", steps))
                self.add_output(graph, value.op("Max", floor), port)

    def describe(self) -> list[Output]:
        notes = {
            "prediction": f"the {'mean' if self.squared else 'median'} of each step ahead",
            "lower": f"the range holds the truth {100 * (self.coverage or 0):.4g}% of the time",
        }
        return [
            Output(name + suffix, notes.get(name, ""), target=suffix[1:], unit=unit)
            for suffix, unit in itertools.zip_longest(self._suffixes, self.units, fillvalue="")
            for name in self._ends
        ]

    def read(self, column: Column) -> tuple[Array, Array]:
        return self.read_table(column.table)

    def read_table(self, table: Table) -> tuple[Array, Array]:
        """Return placeholders. What came after an origin is not in its row; the kind gives that."""
        return np.zeros(len(table)), np.ones(len(table), bool)

    def unpack(self, packed: Array) -> Truth:
        from mltk.plugins.kinds.forecast.truth import Truth

        return Truth.unpack(packed, self.horizon)

    def calibrate(self, validation: Feeds) -> Self:
        """Stretch the range of each step to hold its share, and warn of a forecast of no use."""
        head, truth = self, self.unpack(validation["truth"])
        if self.coverage:
            (centre, below, above), floor = self._split(validation["outputs"])
            error = np.where((truth.actual == floor) & (centre < floor), 0, truth.actual - centre)
            misses = np.maximum(-error / below.clip(1e-30), error / above.clip(1e-30))
            segments = len(np.unique(validation[SEQUENCE]))
            fit = functools.partial(conformal, coverage=self.coverage, segments=segments)
            naive = np.abs(truth.actual - truth.naive) / truth.scale
            head = replace(self, stretch=fit(misses), naive_reach=fit(naive))
        scores = head.scorer.of_outputs(head, validation).evaluate()
        name, naive_score = next(iter(scores["baseline"].items()))
        if naive_score is not None and scores[name] >= _GAIN * naive_score:
            notice(
                f"Warning: on validation the model does not beat {self.baseline_name}"
                f"{' by much' if scores[name] < naive_score else ''}: {name.upper()} "
                f"{format_value(scores[name])} against {format_value(naive_score)}. "
                "Check the season, or give more history."
            )
        return head

    def baseline(self, count: int) -> Feeds:
        return {}  # It depends on each window's history, so the scorer makes it.

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        return self.scorer(self, answers | {"truth": truth}).metrics_of()
