"""The base classes of heads. docs/hooks/heads.md shows how to write one."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from mltk.core.data.task import DISCRETE, Level, TargetType
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Array, Feeds, Output, Port, tensor_difference
from mltk.core.options import NoOptions
from mltk.core.settings import Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from torch import Tensor, device

    from mltk.core.contract.preprocessor import Preprocessor
    from mltk.core.data.examples import Examples
    from mltk.core.io.table import Column, Table
    from mltk.core.onnx.builder import GraphBuilder, Value

Metrics = dict[str, float | None]  # None where a metric is undefined, as AUC is with one class.
Charts = dict[str, Callable[["Axes"], None]]  # A function that draws each, by its title.
_ERROR = re.compile(r"loss|mean_loss|log_loss|r?mse|mae|mase|s?mape|mean_width|(token_)?error")


@dataclass(frozen=True)
class Target:
    """The data that a head is fitted on. Statistics must come from the training `rows` alone."""

    rows: Array
    _name: str | None
    _examples: Examples
    _preprocessor: Preprocessor
    _kind_options: Any
    _heads: tuple[Supervised, ...] = ()  # Of several targets, each fitted alone.

    @property
    def column(self) -> Column:
        """The target's cells in every example. None of them is missing."""
        return self._examples.table[str(self._name)]


class MeanMetric(NamedTuple):
    """A metric that is `finish(values.mean())`, with a value an answer, so it can be resampled."""

    name: str
    values: Array
    finish: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Head(ABC):
    """What a network's outputs mean for one task. Its fields are stored as JSON."""

    task: ClassVar[str]
    each: ClassVar[str | None] = None  # At the level "position": the task of one position.
    level: ClassVar[Level] = "example"
    target_type: ClassVar[TargetType | None] = None
    kinds: ClassVar[tuple[str, ...]] = ()  # If it is for some kinds of data only.
    options: ClassVar[type] = NoOptions  # Dataclasses, whose fields are flags of `mltk train`
    export_options: ClassVar[type] = NoOptions  # and of `mltk export`.
    has_loss: ClassVar[bool] = False  # Whether a loss follows from the network's outputs alone.
    needs_holdout: ClassVar[bool] = False  # Whether to calibrate on rows that chose nothing else.
    baseline_name: ClassVar[str] = "a model that ignores its input"
    _constant_baseline: ClassVar[bool] = True  # Whether one answer for all is a fair yardstick.

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network gives for an answer."""

    @abstractmethod
    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        """Add the postprocessing: nodes from the network's `outputs` to those of the file."""

    @abstractmethod
    def predict(self, outputs: Array) -> Feeds:
        """Compute the file's outputs in numpy. Export holds the graph to this."""

    @property
    def discrete(self) -> bool:
        """Whether its answers are classes or labels, which moving an image a little keeps."""
        return self.target_type in DISCRETE

    @classmethod
    def fit(cls, target: Target, options: Any) -> Head:
        """Make the head for some training data."""
        return cls()

    @classmethod
    def for_each(cls, task: str) -> type[Head]:
        """At the level "position": return the class that does `task` at each position."""
        return cls

    def extended(self, target: Target) -> Self:
        """For `train --from`: return the head with any outputs that new data needs."""
        return self

    def places_of(self, earlier: Self) -> Array:
        """Return where the outputs of the head that this one extends are. New ones come last."""
        return np.arange(earlier.outputs)

    def describe(self) -> list[Output]:
        """Say how the file's outputs become columns and JSON fields. It is stored in the file."""
        return [Output("prediction")]

    def summary(self) -> str | None:
        """Return a line for the user on what was fitted."""
        return None

    @property
    def encoded_zero(self) -> float | None:
        """If the one output is an amount, scaled as the target is: what 0 is scaled to."""
        return None

    def for_training(self, training: Training) -> Self:
        """Return the head with those of the loop's settings that change its loss."""
        return self

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the mean loss of the network's `outputs` against a batch's `target`."""
        raise MltkError(f"The task '{self.task}' has no loss of its own. Write an mltk_loss hook.")

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the loss of each answer of a flattened batch."""
        import torch

        each: Tensor = torch.vmap(lambda o, t: self.loss(o[None], t[None]))(outputs, target)
        return each

    def class_weights(self, target: Tensor) -> Tensor | float:
        """Return the weight with which `loss` averages each of the `losses`."""
        return 1.0

    def split_weights(self, target: Tensor) -> tuple[Head, Tensor, Tensor | None]:
        """Return the head and the target without `--weight`, and the weights if there are any."""
        return self, target, None

    def output_shape(self, target: Tensor) -> tuple[int | None, ...]:
        """Return the shape that the network must give for this target. None is any size."""
        return (len(target), self.outputs)

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's outputs and target with a row for each true answer."""
        return outputs, target

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        """Return the network's outputs in a form that does not depend on the batch's padding."""
        return outputs

    def count(self, target: Tensor) -> float:
        """Return how many answers a batch's loss is the mean of."""
        return len(target)

    def answers(self, kept: Feeds) -> Feeds:
        """Add the file's outputs to arrays that hold the network's `outputs`."""
        return kept | self.predict(kept["outputs"])

    def before_calibration(self, validation: Feeds) -> Self:
        """Return the head fitted to the validation examples, where `calibrate` is given others."""
        return self

    def calibrate(self, validation: Feeds) -> Self:
        """Return the head fitted to the trained network's `outputs` on validation examples."""
        return self

    def for_export(self, options: Any, validation: Feeds) -> Self:
        """Return the head with its `export_options` applied."""
        return self

    def add_output(self, graph: GraphBuilder, value: Value, port: Port) -> None:
        """Make a value an output of the file."""
        graph.output(value, port)

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        """Return the greatest gap between two sets of answers, on the scale of the tolerance."""
        return tensor_difference(answers, expected)

    def evaluate(self, answers: Feeds, truth: Any) -> dict[str, Any] | None:
        """Return the metrics with their baseline, or None if only a family's loss can judge."""
        return None

    def details(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        """Return further figures for `evaluate` and the report. A dict of dicts is a table."""
        return {}

    def advice(self, answers: Feeds) -> str | None:
        """Return what to tell the user after training, in view of the validation answers."""
        return None

    def mean_metrics(self, answers: Feeds, truth: Array) -> list[MeanMetric]:
        """Return the metrics that are means over the answers. Those are quick to resample."""
        prediction = answers["prediction"]
        return [MeanMetric("mean", prediction.reshape(len(prediction), -1).mean(1))]

    def charts(self, answers: Feeds, truth: Array) -> Charts:
        """Return the report's charts of the validation examples."""
        return {}

    def rank(self, answers: Feeds, truth: Array) -> tuple[Array, Feeds]:
        """Return how badly each example went, and columns to show. The report lists the worst."""
        return np.zeros(0), {}


@dataclass(frozen=True)
class Supervised(Head):
    """A head that is fitted to the column `target`, and scored against it."""

    has_loss: ClassVar[bool] = True
    lower_is_better: ClassVar[bool] = False  # Of the first of its metrics.
    judged_by: ClassVar[str | None] = None  # The metric that compares models, if not the first.
    target: str
    weight: str | None = field(default=None, kw_only=True)  # The column of `--weight`.

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,)

    @abstractmethod
    def read(self, column: Column) -> tuple[Array, Array]:
        """Return the true answers in a column, as `metrics` takes them, and which rows have one."""

    @abstractmethod
    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """Return how good the answers are, with the headline figure first."""

    @abstractmethod
    def baseline(self, count: int) -> Feeds:
        """Return the answers of a model that ignores its input."""

    def read_table(self, table: Table) -> tuple[Array, Array]:
        return self.read(table[self.target])

    def encode(self, truth: Array) -> Array:
        """Return true answers as `loss` takes them."""
        return truth

    def unknown(self, truth: Array) -> Array:
        """Return which true answers are ones that the model can never give."""
        return np.zeros(len(truth), bool)

    def baseline_answers(self, answers: Feeds, truth: Array) -> Feeds:
        """Return the answers with the baseline's in the place of the model's."""
        return answers | self.baseline(len(truth))

    def evaluate(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        baseline = self.metrics(self.baseline_answers(answers, truth), truth)
        return {"examples": len(truth), **self.metrics(answers, truth), "baseline": baseline}

    def mean_metrics(self, answers: Feeds, truth: Array) -> list[MeanMetric]:
        return []

    def judge(self, answers: Feeds) -> str:
        """Return the metric by which two models are compared unless the user names another."""
        return self.judged_by or next(iter(self.metrics(answers, answers["truth"])))

    def is_error(self, metric: str, answers: Feeds) -> bool:
        """Say whether a lower value of a metric is the better."""
        if metric == next(iter(self.metrics(answers, answers["truth"]))):
            return self.lower_is_better
        return bool(_ERROR.match(metric))

    def with_none_label(self, name: str) -> Self:
        """Return the head for which giving no answer is right where the truth is `name`."""
        raise MltkError(f"--none-label is for a model of classes, not for the task '{self.task}'.")


@functools.lru_cache(64)
def constant(values: tuple[float, ...], place: device) -> Tensor:
    """Return a cached tensor, since a copy to a GPU in every step would make the step wait."""
    import torch

    return torch.tensor(values, dtype=torch.float32, device=place)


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
    decimals = int(np.clip(1 - np.floor(np.log10(high - low or 1e-3)), 0, 8))
    return f"{low:z,.{decimals}f} to {high:z,.{decimals}f}"


def detail_tables(
    details: Mapping[str, Any],
) -> Iterator[tuple[str, list[str], list[list[object]]]]:
    """Yield a title, a header and rows for each of a head's details that is a table."""
    for key, table in details.items():
        if isinstance(table, dict) and isinstance(first := next(iter(table.values()), None), dict):
            words = key.split("_", 2)  # A third is the name of one of several targets.
            title = ": ".join([" ".join(words[:2]).replace("per", "By", 1), *words[2:]])
            yield title, ["", *first], [[name, *row.values()] for name, row in table.items()]
