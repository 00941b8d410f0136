"""A vector, learnt with no target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.core.heads.head import Head
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    from mltk.core.graphs import GraphBuilder


@dataclass(frozen=True)
class Embed(Head):
    """The network's `size` outputs are the answer. The family has a loss of its own."""

    task: ClassVar[str] = "embed"
    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        graph.output(outputs, Port("prediction", "float32", ("batch", self.size)))

    def answers(self, outputs: Array) -> Feeds:
        return {"prediction": outputs}

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        vectors = expected["prediction"]
        return float(np.abs(answers["prediction"] - vectors).max() / np.abs(vectors).max(initial=1))

    def columns(self, answers: Feeds) -> Feeds:
        return {f"prediction_{n}": values for n, values in enumerate(answers["prediction"].T, 1)}
