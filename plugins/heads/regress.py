"""One number."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from mltk.plugins import (
    WEIGHT,
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    MltkError,
    OfExamples,
    Output,
    Port,
    Scorer,
    Supervised,
    Target,
    TargetType,
    notice,
    quoted,
    unit_name,
)
from mltk.plugins.heads import plots

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

_OUTLYING = 5  # The scale of a wrong number's miss, in those of the right ones.


class NumberScorer(Scorer["Regress"]):
    """Scores answers that are numbers, with the range around each if the head gives one."""

    judged_by = "rmse"

    @property
    def _range(self) -> Feeds:
        return {name: self.answers[name] for name in ("lower", "upper") if name in self.answers}

    def mean_metrics(self) -> list[MeanMetric]:
        errors = self.answers["prediction"].astype(float) - self.truth
        return [MeanMetric("rmse", np.square(errors), np.sqrt), MeanMetric("mae", np.abs(errors))]

    def charts(self) -> Charts:
        pairs, labels = (
            (self.answers["prediction"], self.truth),
            ("mean prediction", "mean true value"),
        )
        charts: Charts = {
            "Residuals": lambda axes: plots.residual_bands(axes, *pairs),
            "Calibration": lambda axes: plots.calibration(axes, *pairs, 10, labels),
            "Each residual": OfExamples(lambda axes: plots.residuals(axes, *pairs)),
        }
        if len(self._range) == 2:
            charts["Ranges"] = OfExamples(lambda axes: plots.ranges(axes, *pairs, **self._range))
        return charts

    def rank(self) -> tuple[Array, Feeds]:
        shown = {"true": self.truth, "predicted": self.answers["prediction"], **self._range}
        return np.abs(shown["predicted"] - self.truth), shown

    def uncertainty(self) -> Array | None:
        ends = self._range
        return ends["upper"] - ends["lower"] if ends else None

    def suspects(self) -> Array:
        """The chance that a miss is an outlier, if one in twenty is, and the rest are normal."""
        misses = np.abs(self.answers["prediction"] - self.truth)
        sizes = misses / max(1.48 * np.median(misses), misses.mean(), 1e-12)
        odds = sizes**2 / 2 - np.log(19 * _OUTLYING * (1 + (sizes / _OUTLYING) ** 2))
        # The last term keeps the order of the misses whose chance would round to 1.
        chances = np.exp(-np.logaddexp(0, -odds)) - 1e-9 / (1 + sizes)
        return np.asarray(chances * (odds > 0))

    def difference(self, other: Feeds) -> float:
        names = ["prediction", *self._range]
        values, others = (np.array([own[name] for name in names]) for own in (self.answers, other))
        # Far from zero (a latitude within one city), float32 itself is coarser than the tolerance.
        rounding = 2 * np.spacing(np.abs(values).astype(self.head.dtype))
        return float((np.abs(others - values) / np.maximum(self.head.scale, 1e4 * rounding)).max())


@dataclass(frozen=True)
class Regress(Supervised):
    """The network gives `(value - mean) / scale`, and a target is scaled in the same way."""

    task: ClassVar[str] = "regress"
    target_type: ClassVar[TargetType] = "continuous"
    lower_is_better: ClassVar[bool] = True
    scorer: ClassVar[type[NumberScorer]] = NumberScorer
    mean: float
    scale: float  # A target is encoded as `(value - mean) / scale`.
    mark: str | None = None  # The decimal mark in training, if commas were seen.
    _: KW_ONLY  # So that a subclass's own fields keep their places.
    unit: str = ""  # What training's cells had beside the number, such as kg.
    dtype: Literal["float32", "float64"] = "float32"  # Of the prediction.
    symbol: str | None = None  # Their currency, "%" or "". None if it was not recorded.

    @property
    def outputs(self) -> int:
        return 1

    @property
    def encoded_zero(self) -> float | None:
        return -self.mean / self.scale if self.outputs == 1 else None

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import mse_loss

        outputs, target = self.layout.flatten(outputs, target)
        return mse_loss(outputs.reshape(target.shape), target)

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        if type(self).loss is not Regress.loss:
            return super().losses(outputs, target)
        return (outputs[:, 0] - target).square()

    def soft_target(self, outputs: Tensor) -> Tensor | None:
        return outputs[:, 0] if type(self).loss is Regress.loss else None

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        from mltk.plugins import describe_unit, float_type, read_numbers

        numbers = read_numbers(column := target.column)
        values = numbers.checked(", or pass --task classify")[target.rows]
        if values.min() == values.max():
            raise MltkError(
                f"The target {quoted(column.name)} is {values[0]:g} in every training row."
            )
        if numbers.unit:
            notice(f"Predicting {quoted(column.name)} as {describe_unit(numbers.unit)}.")
        if (dtype := float_type(values)) == "float64":
            notice(f"The prediction is float64, since float32 would blur {quoted(column.name)}.")
        mean, scale = float(values.mean()), float(values.std())
        return cls(
            column.name,
            mean,
            scale,
            numbers.mark,
            unit=numbers.unit,
            dtype=dtype,
            symbol=numbers.symbol,
        )

    @property
    def unit_name(self) -> str:
        return unit_name(self.unit, self.symbol)

    def describe(self) -> list[Output]:
        return [Output("prediction", unit=self.unit_name)]

    def read(self, column: Column) -> tuple[Array, Array]:
        from mltk.plugins import Notation

        values = Notation(self.mark, self.unit, self.symbol, self.mean, self.scale).read(column)
        return values, ~np.isnan(values)

    def encode(self, truth: Array) -> Array:
        return ((truth - self.mean) / self.scale).astype(np.float32)

    def unscale(self, scaled: Array) -> Array:
        """Return values in the target's units: the inverse of `encode`."""
        return scaled * self.scale + self.mean

    def unscale_in_onnx(self, scaled: Value) -> Value:
        scaled = scaled if self.dtype == "float32" else scaled.cast(self.dtype)
        return scaled * np.array(self.scale, self.dtype) + np.array(self.mean, self.dtype)

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        value = self.unscale_in_onnx(outputs.squeeze(-1))
        self.add_output(graph, value, Port("prediction", self.dtype, ("batch",)))

    def predict(self, outputs: Array) -> Feeds:
        return {"prediction": self.unscale(outputs[..., 0].astype(float))}

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

        pair, weights = (truth, answers["prediction"].astype(float)), answers.get(WEIGHT)
        return {
            "rmse": float(root_mean_squared_error(*pair, sample_weight=weights)),
            "mae": float(mean_absolute_error(*pair, sample_weight=weights)),
            "r2": float(r2_score(*pair, sample_weight=weights)) if np.ptp(truth) else None,
        }

    def baseline(self, count: int) -> Feeds:
        return {"prediction": np.full(count, self.mean)}
