"""`--task ordinal`: ordered classes, by the continuation-ratio model (Fienberg, 1980).

Output k is the log-odds of passing class k once it is reached, so with s = sigmoid(outputs):

    P(y = k) = s_0 ... s_(k-1) (1 - s_k)

Log-probabilities are logits too, so `Classify` does all that comes after them.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import Classify, MltkError, Target, option

if TYPE_CHECKING:  # It imports onnx, which `mltk --help` can do without.
    from mltk.plugins import GraphBuilder, Value


@dataclass(frozen=True)
class Options:
    grades: tuple[str, ...] = option((), "A class, from lowest to highest. Repeatable.")


@dataclass(frozen=True)
class Ordinal(Classify):
    task: ClassVar[str] = "ordinal"
    options: ClassVar[type] = Options

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        head = cls.of_column(target.column, target.rows)  # Numbers come in their own order.
        order = options.grades or head.classes
        if sorted(order) != sorted(head.classes):
            raise MltkError(f"Give --grades once for each of {', '.join(head.classes)}.")
        shares = tuple(head.shares[head.classes.index(name)] for name in order)
        return replace(head, classes=order, shares=shares)

    @property
    def outputs(self) -> int:
        return len(self.classes) - 1

    def loss(self, outputs: Any, target: Any) -> Any:
        from torch.nn.functional import logsigmoid, pad

        reached = pad(logsigmoid(outputs).cumsum(-1), (1, 0))  # [batch, classes]
        return super().loss(reached + pad(logsigmoid(-outputs), (0, 1)), target)

    def predict(self, outputs: Any) -> dict[str, Any]:
        reached = np.pad(np.logaddexp(0, -outputs).cumsum(-1), ((0, 0), (1, 0)))
        return super().predict(-reached - np.pad(np.logaddexp(0, outputs), ((0, 0), (0, 1))))

    def to_onnx(self, graph: "GraphBuilder", outputs: "Value") -> None:
        passed = graph.op("CumSum", graph.op("Softplus", graph.op("Neg", outputs)), np.int64(1))
        reached = graph.op("Pad", passed, np.array([0, 1, 0, 0], np.int64))
        stopped = graph.op("Pad", graph.op("Softplus", outputs), np.array([0, 0, 0, 1], np.int64))
        super().to_onnx(graph, graph.op("Neg", graph.op("Add", reached, stopped)))

    def metrics(self, answers: dict[str, Any], truth: Any) -> dict[str, float | None]:
        steps = np.abs(self.positions(answers) - truth)[truth >= 0]
        return super().metrics(answers, truth) | {"mean_steps_off": float(steps.mean())}
