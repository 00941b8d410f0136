"""How strange an example is, learnt with no target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.heads.head import Head, Metrics
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    from mltk.core.graphs import GraphBuilder

_KNOTS = 201


@dataclass(frozen=True)
class Score(Head):
    """The network gives one number, higher for stranger. The family has a loss of its own.

    `percentile` places it among the validation scores, by a broken line through their quantiles.
    """

    task: ClassVar[str] = "score"
    knots: tuple[float, ...] = (0, 1)  # Rising scores,
    ranks: tuple[float, ...] = (0, 100)  # and the percentile at each.

    @property
    def outputs(self) -> int:
        return 1

    def calibrated(self, outputs: Array) -> Self:
        ranks = np.linspace(0, 100, min(_KNOTS, max(2, len(outputs))))
        quantiles = np.percentile(outputs[:, 0], ranks).astype(np.float32)
        knots, places = np.unique(quantiles, return_inverse=True)
        middles = np.bincount(places, ranks) / np.bincount(places)  # Ties share their mean rank.
        beyond = np.float32(1e-4) * (1 + np.abs(knots[[0, -1]]))
        ends = knots[0] - beyond[0], knots[-1] + beyond[1]
        return replace(
            self,
            knots=(float(ends[0]), *knots.tolist(), float(ends[1])),
            ranks=(0, *middles.tolist(), 100),
        )

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        from mltk.core.graphs import ints

        knots, rises = np.array(self.knots, np.float32), np.diff(self.ranks).astype(np.float32)
        score = graph.op("Slice", outputs, ints(0), ints(1), ints(1))
        past = graph.op("Div", graph.op("Sub", score, knots[:-1]), np.diff(knots))
        rank = graph.op("MatMul", graph.op("Clip", past, np.float32(0), np.float32(1)), rises)
        graph.output(graph.op("Squeeze", score, ints(1)), Port("prediction", "float32", ("batch",)))
        graph.output(
            graph.op("Min", rank, np.float32(100)), Port("percentile", "float32", ("batch",))
        )

    def answers(self, outputs: Array) -> Feeds:
        return {
            "prediction": outputs[:, 0],
            "percentile": np.interp(outputs[:, 0], self.knots, self.ranks),
        }

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        """The line is steep where scores crowd, so a percentile is held to its own score."""
        found, wanted = answers["prediction"], expected["prediction"]
        size = np.maximum(np.abs(wanted), max(1, self.knots[-1] - self.knots[0]))
        ranks = np.abs(answers["percentile"] - np.interp(found, self.knots, self.ranks)) / 100
        return float(max((np.abs(found - wanted) / size).max(), ranks.max()))

    def columns(self, answers: Feeds) -> Feeds:
        return {name: answers[name] for name in ("prediction", "percentile")}

    def summary(self, answers: Feeds) -> Metrics:
        return {"mean_score": float(answers["prediction"].mean(dtype=float))}


@dataclass(frozen=True)
class Language(Score):
    """The network gives a text's mean loss a token, and how many tokens that is, with the end."""

    task: ClassVar[str] = "language"

    @property
    def outputs(self) -> int:
        return 2

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        super().back(graph, outputs)
        count = graph.cast(graph.op("Gather", outputs, np.int64(1), axis=1), "int64")
        graph.output(count, Port("tokens", "int64", ("batch",)))

    def answers(self, outputs: Array) -> Feeds:
        return super().answers(outputs) | {"tokens": outputs[:, 1].astype(np.int64)}

    def summary(self, answers: Feeds) -> Metrics:
        loss = np.average(answers["prediction"], weights=answers["tokens"])
        return {"perplexity": float(np.exp(loss)), "loss": float(loss)}
