"""What every head provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.core.errors import MltkError
from mltk.core.settings import Problem
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder
    from mltk.core.readers.table import Column

Metrics = dict[str, float | None]  # None where a metric is undefined, as AUC is with one class.


@dataclass(frozen=True)
class Head(ABC):
    """The task's side of a model. Plugins use `task`, `outputs` and `loss`."""

    task: ClassVar[str]
    has_loss: ClassVar[bool] = False  # Whether a loss follows from the network's outputs alone.

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network gives for an answer."""

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The mean loss of the network's `outputs` against a batch's `target`."""
        raise MltkError(f"The task '{self.task}' has no loss of its own. Write an mltk_loss hook.")

    def shape(self, target: Tensor) -> tuple[int | None, ...]:
        """Of what the network must give for a batch with this target. None is any size."""
        return (*target.shape, self.outputs)

    def answered(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's outputs and target, with a row for each true answer."""
        return outputs, target

    def count(self, target: Tensor) -> int:
        """How many answers a batch's loss is the mean of."""
        return len(target)

    def calibrated(self, outputs: Array) -> Self:
        """With whatever it learns from the trained network's outputs for validation examples."""
        return self

    @abstractmethod
    def back(self, graph: GraphBuilder, outputs: str) -> None:
        """Add the nodes and the file's outputs that follow the network's `outputs`."""

    def give(self, graph: GraphBuilder, value: str, port: Port) -> None:
        """Make a value an output of the file."""
        graph.output(value, port)

    @abstractmethod
    def answers(self, outputs: Array) -> Feeds:
        """What the back graph must give, worked out apart from it."""

    @abstractmethod
    def difference(self, answers: Feeds, expected: Feeds) -> float:
        """The greatest gap between two sets of answers, on the scale of the export's tolerance."""

    def columns(self, answers: Feeds) -> Feeds:
        """The answers as the columns of a table."""
        return {"prediction": answers["prediction"]}


@dataclass(frozen=True)
class Supervised(Head):
    """A head that is learnt from the column `target`, and scored against it."""

    has_loss: ClassVar[bool] = True
    target: str

    @classmethod
    def learn(cls, column: Column, rows: Array, problem: Problem) -> Self:
        """From the target column, in which nothing is missing, and its training `rows`."""
        raise NotImplementedError  # A head that needs more than that is made by its schema.

    @abstractmethod
    def read(self, column: Column) -> tuple[Array, Array]:
        """The true answers in a column, as `metrics` takes them, and which rows have one."""

    @abstractmethod
    def encode(self, truth: Array) -> Array:
        """True answers as `loss` takes them."""

    @abstractmethod
    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """How good the answers are, with the headline figure first."""

    @abstractmethod
    def trivial(self, count: int) -> Feeds:
        """The answers of a model that ignores its input."""

    def unknown(self, truth: Array) -> Array:
        """Which true answers are ones that the model can never give."""
        return np.zeros(len(truth), bool)

    def scores(self, answers: Feeds, truth: Array) -> dict[str, object]:
        """The metrics, beside those of the trivial model."""
        baseline = self.metrics(answers | self.trivial(len(truth)), truth)
        return {"examples": len(truth), **self.metrics(answers, truth), "baseline": baseline}


def score_table(parts: Mapping[str, Mapping[str, Any]]) -> tuple[list[str], list[list[object]]]:
    """A header and rows: each metric on each part of the data, beside the trivial baseline."""
    first = next(iter(parts.values()))
    columns = []
    for name, scores in parts.items():
        columns.append((name, scores))
        if any(value is not None for value in scores["baseline"].values()):
            columns.append(("baseline", scores["baseline"]))
    rows: list[list[object]] = [
        [metric, *(scores.get(metric) for _, scores in columns)]
        for metric in (*first["baseline"], "examples")
    ]
    return ["", *(title for title, _ in columns)], rows
