"""What a head's answers show: metrics, charts and mistakes. Heads share and extend `Scorer`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from mltk.core.errors import MltkError
from mltk.core.onnx.ports import WEIGHT, Array, Feeds, tensor_difference

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mltk.core.io.table import Column

H = TypeVar("H", bound=Any)  # The class of the head.
Metrics = dict[str, float | None]  # None where a metric is undefined, as AUC is with one class.
Charts = dict[str, Callable[["Axes"], None]]  # A function that draws each, by its title.
_ERROR = re.compile(r"loss|mean_loss|log_loss|r?mse|mae|mase|s?mape|mean_width|(token_)?error")


class MeanMetric(NamedTuple):
    """A metric that is `finish(values.mean())`, with a value an answer, so it can be resampled."""

    name: str
    values: Array
    finish: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Scorer(Generic[H]):
    """A head with its `answers` to some examples: the file's outputs, with a row for each answer.

    Beside those are the "truth", if the head has a target, and any `WEIGHT` and `SEQUENCE`.
    """

    judged_by: ClassVar[str | None] = None  # The metric that compares models, if not the first.
    leads_with: ClassVar[str | None] = None  # The report's headline, if it is among the metrics.
    pooled: ClassVar[bool] = False  # Whether its metrics mean little on a few answers, as mAP does.
    limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of its metrics' values.
    head: H
    answers: Feeds

    @classmethod
    def of_outputs(cls, head: H, kept: Feeds) -> Self:
        """Work out the answers from arrays that hold the network's `outputs`."""
        return cls(head, kept | head.predict(kept["outputs"]))

    @classmethod
    def of_batch(cls, head: H, kept: Feeds) -> Feeds:
        """Return all the file's outputs for one batch, as export verifies them."""
        return {n: v for n, v in cls.of_outputs(head, kept).answers.items() if n not in kept}

    @classmethod
    def with_none_label(cls, head: H, name: str) -> H:
        """Return the head for which giving no answer is right where the truth is `name`."""
        raise MltkError(f"--none-label is for a model of classes, not for the task '{head.task}'.")

    @property
    def truth(self) -> Array:
        return self.answers["truth"]

    @property
    def weights(self) -> Array | None:
        """Each answer's `--weight`, or None."""
        return self.answers.get(WEIGHT)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, answers={name: values[rows] for name, values in self.answers.items()})

    def metrics(self) -> Metrics:
        """Return how good the answers are, or nothing if only a family's loss can judge them."""
        return dict(self.head.metrics(self.answers, self.truth)) if "truth" in self.answers else {}

    def baseline(self) -> Self:
        """Return the scorer of a model that ignores its input, on the same examples."""
        return replace(self, answers=self.answers | self.head.baseline(len(self.truth)))

    def evaluate(self) -> dict[str, Any]:
        """Return any metrics, with the baseline's."""
        if not (metrics := self.metrics()):
            return {}
        baseline = self.baseline().metrics() if "truth" in self.answers else dict.fromkeys(metrics)
        return {"examples": len(next(iter(self.answers.values()))), **metrics, "baseline": baseline}

    def evaluate_against(self, labels: Column) -> dict[str, Any]:
        """Do as `evaluate` for a head with no target, given the column of `evaluate --target`."""
        return self.evaluate()

    def main_metric(self) -> str:
        """Return the metric by which two models are compared unless the user names another."""
        return self.judged_by or next(iter(self.metrics()))

    def is_error(self, metric: str) -> bool:
        """Say whether a lower value of a metric is the better."""
        if metric == next(iter(self.metrics())):
            return bool(self.head.lower_is_better)
        return bool(_ERROR.match(metric))

    def mean_metrics(self) -> list[MeanMetric]:
        """Return the metrics that are means over the answers. Those are quick to resample."""
        if "truth" in self.answers:
            return []
        prediction = self.answers["prediction"]
        return [MeanMetric("mean", prediction.reshape(len(prediction), -1).mean(1))]

    def details(self) -> dict[str, Any]:
        """Return further figures for `evaluate` and the report. A dict of dicts is a table."""
        return {}

    def charts(self) -> Charts:
        """Return the report's charts of the validation examples."""
        return {}

    def rank(self) -> tuple[Array, Feeds]:
        """Return how badly each example went, and columns to show. The report lists the worst."""
        return np.zeros(0), {}

    def uncertainty(self) -> Array | None:
        """For `predict --to-label`: return how unsure each answer is, 0 or more, if it says."""
        return None

    def suspects(self) -> Array | None:
        """For `review`: return the chance that each truth is wrong, or 0 if the answer agrees."""
        return None

    def illustrate(self, position: int, pixels: Array) -> Array | None:
        """Return an example's picture with what went wrong drawn on it, if that can be drawn."""
        return None

    def advice(self) -> str | None:
        """Return what to tell the user after training, in view of the validation answers."""
        return None

    def difference(self, other: Feeds) -> float:
        """Return how far other answers are from these, on the scale of export's tolerance."""
        return tensor_difference(other, self.answers)


def headline_metric(scores: Mapping[str, Any], preferred: str | None = None) -> str:
    """Return the `preferred` or else the first of some examples' metrics, if it has a value."""
    if preferred and scores.get(preferred) is not None:
        return preferred
    return str(min(scores["baseline"], key=lambda name: scores[name] is None))


def score_table(parts: Mapping[str, Mapping[str, Any]]) -> tuple[list[str], list[list[object]]]:
    """Return a header and rows: each metric on each part of the data, beside its baseline."""
    first = next(iter(parts.values()))
    columns: list[tuple[str, Mapping[str, Any]]] = []
    for name, scores in parts.items():
        columns.append((name, scores))
        if ends := scores.get("intervals"):
            columns.append(("95% interval", {n: span(*pair) for n, pair in ends.items()}))
        if any(value is not None for value in scores["baseline"].values()):
            baseline = ("baseline", scores["baseline"])  # Models on the same rows share one.
            columns = [*(column for column in columns if column != baseline), baseline]
    rows: list[list[object]] = [
        [metric, *(scores.get(metric) for _, scores in columns)]
        for metric in (*first["baseline"], "examples")
    ]
    return ["", *(title for title, _ in columns)], rows


def span(low: float, high: float) -> str:
    """Write an interval with the digits that tell its ends apart."""
    decimals = decimals_for(high - low or 1e-3)
    return f"{low:z,.{decimals}f} to {high:z,.{decimals}f}"


def decimals_for(difference: float) -> int:
    """Return how many decimal places show two digits of a difference."""
    return int(np.clip(1 - np.floor(np.log10(abs(difference))), 0, 12))


def detail_tables(
    details: Mapping[str, Any],
) -> Iterator[tuple[str, list[str], list[list[object]]]]:
    """Yield a title, a header and rows for each of a head's details that is a table."""
    for key, table in details.items():
        if isinstance(table, dict) and isinstance(first := next(iter(table.values()), None), dict):
            words = key.split("_", 2)  # A third is the name of one of several targets.
            title = ": ".join([" ".join(words[:2]).replace("per", "By", 1), *words[2:]])
            yield title, ["", *first], [[name, *row.values()] for name, row in table.items()]
