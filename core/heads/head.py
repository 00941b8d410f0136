"""What every head provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.settings import Problem
from mltk.core.tensors import Array, Feeds

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder
    from mltk.core.readers.table import Column

Metrics = dict[str, float | None]  # None where a metric is undefined, as AUC is with one class.


@dataclass(frozen=True)
class Head(ABC):
    """The task's side of a model. Plugins use `task`, `target`, `outputs` and `loss`."""

    task: ClassVar[str]
    target: str

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network gives for an example."""

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The mean loss of `outputs` `[batch, outputs]` against `target` `[batch]`."""

    @classmethod
    @abstractmethod
    def learn(cls, column: Column, rows: Array, problem: Problem) -> Self:
        """From the target column, in which nothing is missing, and its training `rows`."""

    @abstractmethod
    def read(self, column: Column) -> tuple[Array, Array]:
        """The true answers in a column, as `metrics` takes them, and which rows have one."""

    @abstractmethod
    def encode(self, truth: Array) -> Array:
        """True answers as `loss` takes them."""

    @abstractmethod
    def back(self, graph: GraphBuilder, outputs: str) -> None:
        """Add the nodes and the file's outputs that follow the network's `outputs`."""

    @abstractmethod
    def answers(self, outputs: Array) -> Feeds:
        """What the back graph must give, worked out apart from it."""

    @abstractmethod
    def difference(self, answers: Feeds, expected: Feeds) -> float:
        """The greatest gap between two sets of answers, on the scale of the export's tolerance."""

    @abstractmethod
    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """How good the answers are, with the headline figure first."""

    @abstractmethod
    def trivial(self, count: int) -> Feeds:
        """The answers of a model that ignores its input."""

    def unknown(self, truth: Array) -> Array:
        """Which true answers are ones that the model can never give."""
        return np.zeros(len(truth), bool)

    def columns(self, answers: Feeds) -> Feeds:
        """The answers as the columns of a table."""
        return {"prediction": answers["prediction"]}

    def scores(self, answers: Feeds, truth: Array) -> dict[str, object]:
        """The metrics, beside those of the trivial model."""
        baseline = self.metrics(self.trivial(len(truth)), truth)
        return {"examples": len(truth), **self.metrics(answers, truth), "baseline": baseline}
