"""A vector, learnt with no target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from mltk.plugins import Array, Feeds, Head, Level, Output, Port

if TYPE_CHECKING:
    from mltk.plugins import GraphBuilder, Value


@dataclass(frozen=True)
class Embed(Head):
    """The network's `size` outputs are the answer. The family makes this head, and has a loss."""

    task: ClassVar[str] = "embed"
    level: ClassVar[Level] = "corpus"
    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        graph.output(outputs, Port("prediction", "float32", ("batch", self.size)))

    def predict(self, outputs: Array) -> Feeds:
        return {"prediction": outputs}

    def describe(self) -> list[Output]:
        numbers = tuple(map(str, range(1, self.size + 1)))
        return [Output("prediction", labels=numbers, prefix="prediction_", keyed=False)]
