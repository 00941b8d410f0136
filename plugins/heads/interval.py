"""A number with a range around it, made honest by split conformal prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk import plugins
from mltk.plugins import (
    WEIGHT,
    Array,
    Feeds,
    Metrics,
    MltkError,
    Output,
    Port,
    Target,
    counted,
    inform,
    option,
)
from mltk.plugins.heads.calibration import as_counts, broken_line
from mltk.plugins.heads.regress import NumberScorer, Regress

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import GraphBuilder, Value

_NAMES = ("prediction", "lower", "upper")
_SMOOTH = 0.05  # The width of the pinball loss's rounded corner, which gives solvers a curvature.
_LEAST = 1e-3  # Of a reach, in standard deviations of the target.
_KNOTS = (0.02, 0.25, 0.5, 0.8, 0.98)  # Quantiles of the prediction. Skew crowds the top.
_FEWEST = 100  # Validation examples, for the reaches to be corrected by the prediction.


@dataclass(frozen=True)
class IntervalOptions:
    interval: float | None = option(
        None, "Also give a range that holds the truth this often, as in 0.9.", min=0.01, max=0.999
    )


class _RangeScorer(NumberScorer):
    head: Interval

    def difference(self, other: Feeds) -> float:
        """Allow for the stretch, which multiplies rounding too."""
        stretch = self.head.stretch * max(self.head.factors, default=1)
        return super().difference(other) / max(1, stretch)


@dataclass(frozen=True)
class Interval(Regress):
    """The network gives the scaled number, and how far the range reaches below and above it.

    A reach is a softplus, so the ends never cross. Each is fitted to its quantile by the pinball
    loss, and both are then multiplied by `stretch` (Romano et al., 2019; Sesia and Candès, 2020).
    That holds the share on average. A network's reaches grow too little with a skewed target, so
    they are first corrected by a broken line in the prediction, through `knots` and `factors`.
    """

    task: ClassVar[str] = "interval"
    options: ClassVar[type] = IntervalOptions
    needs_holdout: ClassVar[bool] = True
    scorer: ClassVar[type[NumberScorer]] = _RangeScorer
    coverage: float = field(default=0.9, kw_only=True)
    stretch: float = field(default=1.0, kw_only=True)
    plain: tuple[float, float] = field(default=(0, 0), kw_only=True)  # The baseline's range.
    knots: tuple[float, ...] = field(default=(), kw_only=True)  # Scaled, as the network gives them.
    factors: tuple[float, ...] = field(default=(), kw_only=True)
    floor: float | None = field(default=None, kw_only=True)  # 0, if no target was negative.

    @classmethod
    def fit(cls, target: Target, options: IntervalOptions) -> Self:
        head, coverage = super().fit(target, options), options.interval or 0.9
        values = head.read(target.column)[0][target.rows]
        ranks = (1 - coverage) / 2, (1 + coverage) / 2
        low, high = (plugins.BY_ROWS.quantile(values, rank) for rank in ranks)
        floor = 0.0 if np.nanmin(head.read(target.column)[0]) >= 0 else None
        return replace(head, coverage=coverage, plain=(low, high), floor=floor)

    @property
    def outputs(self) -> int:
        return 3

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.losses(outputs, target).mean()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch import stack
        from torch.nn.functional import softplus

        residual, tail = target - outputs[:, 0], (1 - self.coverage) / 2
        beyond = stack([-residual, residual], 1) - softplus(outputs[:, 1:])
        pinball: Tensor = softplus(beyond, 1 / _SMOOTH) - tail * beyond
        return residual.square() + pinball.sum(1)

    def before_calibration(self, validation: Feeds) -> Self:
        """Fit the broken line by quantile regression of the logarithms of the misses."""
        from scipy.optimize import minimize
        from scipy.special import expit

        head, centres = replace(self, knots=(), factors=()), validation["outputs"][:, 0]
        knots = np.unique(np.quantile(centres, _KNOTS).round(2)) if len(centres) else centres
        if len(centres) < _FEWEST or len(knots) < 2:
            return head
        misses = np.log(head.misses(validation).clip(0.05))
        basis = np.stack([np.interp(centres, knots, unit) for unit in np.eye(len(knots))], 1)
        counts, steps = as_counts(validation.get(WEIGHT), len(misses)), np.diff(np.eye(len(knots)))

        def cost(logs: Array) -> tuple[float, Array]:
            beyond, bends = misses - basis @ logs, logs @ steps
            pinball = _SMOOTH * np.logaddexp(0, beyond / _SMOOTH) - (1 - self.coverage) * beyond
            slopes = counts * (1 - self.coverage - expit(beyond / _SMOOTH))
            return counts @ pinball + bends @ bends, slopes @ basis + 2 * steps @ bends

        start = np.full(len(knots), np.quantile(misses, self.coverage))
        logs = minimize(cost, start, jac=True).x
        factors = np.exp(logs - logs.mean()).round(4)
        return replace(head, knots=tuple(knots.tolist()), factors=tuple(factors.tolist()))

    def misses(self, kept: Feeds) -> Array:
        """Return the multiple of its reach that each example needs."""
        residual = self.encode(kept["truth"]) - kept["outputs"][:, 0].astype(float)
        below, above = self._reaches(kept["outputs"]).T
        return np.asarray(np.maximum(-residual / below, residual / above))

    def _reaches(self, outputs: Array) -> Array:
        reaches: Array = np.logaddexp(0, outputs[:, 1:].astype(float)) + _LEAST
        if not self.knots:
            return reaches
        return reaches * np.interp(outputs[:, :1], self.knots, self.factors)

    def calibrate(self, validation: Feeds) -> Self:
        truth = validation["truth"]
        if len(truth) < (needed := math.ceil(self.coverage / (1 - self.coverage) - 1e-9)):
            raise MltkError(
                f"--interval {self.coverage:g} needs {needed:,} examples to calibrate on, and the "
                f"data can spare {len(truth):,}. Ask for a lower share, or give more data."
            )
        scores = self.misses(validation)
        # The rank counts one more example, for the one that is still to come.
        rank = min(1.0, self.coverage * (1 + 1 / len(scores)))
        order = scores.argsort()  # np.quantile takes weights only from numpy 2 on.
        totals = validation.get(WEIGHT, np.ones(len(scores)))[order].cumsum(dtype=float)
        stretch = scores[order[np.searchsorted(totals / totals[-1], rank)]]
        inform(f"Calibrated the range on {counted(len(scores), 'example')} kept for that alone.")
        return replace(self, stretch=float(stretch))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        centre, *raw = (outputs.op("Gather", i, axis=1) for i in range(3))
        values, stretch = [centre], graph.constant(np.float32(self.stretch))
        if self.knots:
            stretch *= broken_line(centre, self.knots, self.factors)
        for reach, operator in zip(raw, ("Sub", "Add"), strict=True):
            reach = reach.op("Softplus") + np.float32(_LEAST)
            values.append(centre.op(operator, reach * stretch))
        for name, scaled in zip(_NAMES, values, strict=True):
            value = self.unscale_in_onnx(scaled)
            if self.floor is not None:
                value = value.op("Max", np.array(self.floor, self.dtype))
            self.add_output(graph, value, Port(name, self.dtype, ("batch",)))

    def predict(self, outputs: Array) -> Feeds:
        centre = outputs[:, 0].astype(float)
        below, above = self.stretch * self._reaches(outputs).T
        values = self.unscale(np.array([centre, centre - below, centre + above]))
        return dict(
            zip(_NAMES, values if self.floor is None else values.clip(self.floor), strict=True)
        )

    def describe(self) -> list[Output]:
        meaning = f"the range holds the truth {100 * self.coverage:.4g}% of the time"
        return [
            *super().describe(),
            Output("lower", meaning, unit=self.unit_name),
            Output("upper", unit=self.unit_name),
        ]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        lower, upper, weights = answers["lower"], answers["upper"], answers.get(WEIGHT)
        return super().metrics(answers, truth) | {
            "coverage": float(np.average((lower <= truth) & (truth <= upper), weights=weights)),
            "mean_width": float(np.average((upper - lower).astype(float), weights=weights)),
        }

    def baseline(self, count: int) -> Feeds:
        lower, upper = (np.full(count, end) for end in self.plain)
        return super().baseline(count) | {"lower": lower, "upper": upper}
