"""What every head provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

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
