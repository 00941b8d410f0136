"""How anomalous an example is, learnt with no target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    NORMAL,
    Array,
    Charts,
    Feeds,
    Head,
    Level,
    Metrics,
    MltkError,
    Output,
    Port,
    Scorer,
    notice,
    quoted,
)
from mltk.plugins.heads import plots
from mltk.plugins.heads.calibration import broken_line
from mltk.plugins.heads.classify import Classify

if TYPE_CHECKING:
    from mltk.plugins import Column, GraphBuilder, Value

_KNOTS = 201


class AnomalyScorer(Scorer["Score"]):
    def metrics(self) -> Metrics:
        return {"mean_score": float(self.answers["prediction"].mean(dtype=float))}

    def evaluate_against(self, labels: Column) -> dict[str, Any]:
        """Also say how well the scores find the positive one of a column's two classes."""
        scores, auc = self.evaluate(), _auc(self.answers, labels)
        baseline = {"auc": 0.5, **scores["baseline"]}
        return {"examples": scores["examples"], "auc": auc, **scores, "baseline": baseline}

    def charts(self) -> Charts:
        scores = self.answers["prediction"]
        return {"Scores": lambda axes: plots.histogram(axes, scores, "higher is stranger")}

    def rank(self) -> tuple[Array, Feeds]:
        scores = self.answers["prediction"]
        return scores - scores.min(), {"score": scores}

    def difference(self, other: Feeds) -> float:
        """Hold each percentile to its own score, since the line is steep where scores crowd."""
        scores, wanted, knots = other["prediction"], self.answers["prediction"], self.head.knots
        size = np.maximum(np.abs(wanted), max(1, knots[-1] - knots[0]))
        ranks = np.abs(other["percentile"] - np.interp(scores, knots, self.head.ranks)) / 100
        return float(max((np.abs(scores - wanted) / size).max(), ranks.max()))


class _LanguageScorer(AnomalyScorer):
    def metrics(self) -> Metrics:
        loss = np.average(self.answers["prediction"], weights=self.answers["tokens"])
        return {"perplexity": float(np.exp(loss)), "loss": float(loss)}


@dataclass(frozen=True)
class Score(Head):
    """The network gives one number, higher for an anomaly. The family has a loss of its own.

    `percentile` places it among the validation scores, by a broken line through their quantiles.
    """

    task: ClassVar[str] = "score"
    level: ClassVar[Level] = "density"
    kinds: ClassVar[tuple[str, ...]] = ("table", "audio")
    scorer: ClassVar[type[AnomalyScorer]] = AnomalyScorer
    script: ClassVar[Path] = Path(__file__).with_name("score.js")
    knots: tuple[float, ...] = (0, 1)  # Rising scores,
    ranks: tuple[float, ...] = (0, 100)  # and the percentile at each.

    @property
    def outputs(self) -> int:
        return 1

    def calibrate(self, validation: Feeds) -> Self:
        outputs = validation["outputs"]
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

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        score = outputs.op("Gather", 0, axis=1)
        rank = broken_line(score, self.knots, self.ranks)
        graph.output(score, Port("prediction", "float32", ("batch",)))
        graph.output(rank.op("Min", 100.0), Port("percentile", "float32", ("batch",)))

    def predict(self, outputs: Array) -> Feeds:
        return {
            "prediction": outputs[:, 0],
            "percentile": np.interp(outputs[:, 0], self.knots, self.ranks),
        }

    def describe(self) -> list[Output]:
        return [Output("prediction", "higher for an anomaly"), Output("percentile")]


@dataclass(frozen=True)
class Language(Score):
    """The network gives a text's mean loss a token, and how many tokens that is, with the end."""

    task: ClassVar[str] = "language"
    kinds: ClassVar[tuple[str, ...]] = ("text",)
    scorer: ClassVar[type[AnomalyScorer]] = _LanguageScorer

    @property
    def outputs(self) -> int:
        return 2

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        super().to_onnx(graph, outputs)
        count = outputs.op("Gather", 1, axis=1).cast("int64")
        graph.output(count, Port("tokens", "int64", ("batch",)))

    def predict(self, outputs: Array) -> Feeds:
        return super().predict(outputs) | {"tokens": outputs[:, 1].astype(np.int64)}


def _auc(answers: Feeds, column: Column) -> float:
    from sklearn.metrics import roc_auc_score

    if not column.present().any():
        raise MltkError(
            f"No row has a value in {quoted(column.name)}, so there is nothing to score."
        )
    head = Classify.of_column(column, np.flatnonzero(column.present()))
    if head.positive is None:
        raise MltkError(
            "--target takes a column of two classes, strange and normal. "
            f"{quoted(column.name)} has more."
        )
    if len(usual := [name for name in head.classes if NORMAL.fullmatch(name)]) == 1:
        head = replace(head, positive=head.classes[head.classes[0] == usual[0]])
    notice(f"Taking {quoted(str(head.positive))} as the strange class.")
    truth, present = head.read(column)
    anomalous = truth[present] == head.positive_index
    return float(roc_auc_score(anomalous, answers["prediction"][present]))
