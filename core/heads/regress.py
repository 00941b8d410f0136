"""One number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.errors import MltkError, quoted
from mltk.core.heads.head import Metrics, Supervised
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column
from mltk.core.settings import Problem
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder


@dataclass(frozen=True)
class Regress(Supervised):
    """The network gives `(value - mean) / scale`, and a target is scaled in the same way."""

    task: ClassVar[str] = "regress"
    mean: float
    scale: float
    mark: str | None = None  # The decimal mark in training, if commas were seen.

    @property
    def outputs(self) -> int:
        return 1

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import mse_loss

        outputs, target = self.answered(outputs, target)
        return mse_loss(outputs.reshape(target.shape), target)

    def losses(self, outputs: Array, target: Array) -> Array:
        """For each answer."""
        each: Array = np.square(outputs[:, 0].astype(float) - target)
        return each

    @classmethod
    def learn(cls, column: Column, rows: Array, problem: Problem) -> Self:
        if problem.class_weights:
            raise MltkError("--class-weights needs classes. Leave it out, or pass --task classify.")
        numbers = read_numbers(column)
        values = numbers.checked(", or pass --task classify")[rows]
        if values.min() == values.max():
            raise MltkError(
                f"The target {quoted(column.name)} is {values[0]:g} in every training row."
            )
        return cls(column.name, float(values.mean()), float(values.std()), numbers.mark)

    def read(self, column: Column) -> tuple[Array, Array]:
        values = read_numbers(column, self.mark).checked()
        return values, ~np.isnan(values)

    def encode(self, truth: Array) -> Array:
        return ((truth - self.mean) / self.scale).astype(np.float32)

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        scaled = graph.op("Squeeze", outputs, np.array([-1], np.int64))
        value = graph.op(
            "Add", graph.op("Mul", scaled, np.float32(self.scale)), np.float32(self.mean)
        )
        self.give(graph, value, Port("prediction", "float32", ("batch",)))

    def answers(self, outputs: Array) -> Feeds:
        return {"prediction": outputs[..., 0].astype(float) * self.scale + self.mean}

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        value = expected["prediction"]
        # Far from zero (a latitude within one city), float32 itself is coarser than the tolerance.
        rounding = 2 * np.spacing(np.abs(value).astype(np.float32))
        gaps = np.abs(answers["prediction"] - value)
        return float((gaps / np.maximum(self.scale, 1e4 * rounding)).max())

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from mltk.core import metrics

        return metrics.of_numbers(truth, answers["prediction"].astype(float))

    def trivial(self, count: int) -> Feeds:
        return {"prediction": np.full(count, self.mean)}
