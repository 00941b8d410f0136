"""Search: the ids of the documents that suit a query best, with their scores."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    Output,
    Port,
    Scorer,
    Supervised,
    Target,
    counted,
    option,
)
from mltk.plugins.heads import plots

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder

_DEPTH = 10  # Of the hits that are scored.
_DISCOUNTS = 1 / np.log2(np.arange(2, _DEPTH + 2))
_APART = 1e-3  # Hits whose scores are nearer than this may change places by rounding.


@dataclass(frozen=True)
class HitOptions:
    top_k: int = option(10, "In search: the documents that a query gets.", min=1, max=100)


class HitScorer(Scorer["Search"]):
    """A truth has a query's `documents` and their `grades`. An excerpt's grade is negative."""

    limits = (0, 1)

    @property
    def _matches(self) -> Array:  # [queries, hits, relevant documents]
        found = self.head.positions(self.answers["prediction"][:, :_DEPTH])[:, :, None]
        return np.asarray((found == self.truth["documents"][:, None]) & (found >= 0))

    def mean_metrics(self) -> list[MeanMetric]:
        documents, grades = self.truth["documents"], np.nan_to_num(self.truth["grades"])
        matches = self._matches
        recall = matches.sum((1, 2)) / (documents >= 0).sum(1)
        if (grades < 0).any():
            return [MeanMetric("excerpts_found", recall > 0)]
        gained = (matches * grades[:, None]).sum(2) @ _DISCOUNTS[: matches.shape[1]]
        best = -np.sort(-grades)[:, :_DEPTH]
        ndcg = gained / (best @ _DISCOUNTS[: best.shape[1]])
        return [MeanMetric("ndcg_10", ndcg), MeanMetric("recall_10", recall)]

    def metrics(self) -> Metrics:
        return {metric.name: float(metric.values.mean()) for metric in self.mean_metrics()}

    def charts(self) -> Charts:
        hits = np.asarray(self._matches.any(2))
        return {"The first relevant hit": lambda axes: plots.first_hits(axes, hits)}

    def rank(self) -> tuple[Array, Feeds]:
        ids = np.array([*self.head.ids, ""], object)
        wanted = [", ".join(filter(None, row[:5])) for row in ids[self.truth["documents"]]]
        found = [", ".join(filter(None, row[:5])) for row in self.answers["prediction"]]
        shown = {"relevant": np.array(wanted, object), "found": np.array(found, object)}
        return 1 - self.mean_metrics()[0].values, shown

    def advice(self) -> str | None:
        if "ndcg_10" in self.metrics():
            return None
        return (
            "With no queries, the examples are a few words of some documents, and excerpts_found "
            "is the share that find their own. It shows that the index works, and not how well it "
            "serves people: for that, give real queries to --queries, --test or `mltk evaluate`."
        )

    def difference(self, other: Feeds) -> float:
        scores = self.answers["scores"]
        gaps = np.pad(np.abs(np.diff(scores)), ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
        settled = np.minimum(gaps[:, :-1], gaps[:, 1:]) > _APART
        if (other["prediction"] != self.answers["prediction"])[settled].any():
            return np.inf
        return float(np.abs(other["scores"] - scores).max())


@dataclass(frozen=True)
class Search(Supervised):
    """The network gives `documents`, as positions in `ids` or -1, and `scores`: `[batch, hits]`."""

    task: ClassVar[str] = "search"
    level: ClassVar[str] = "query"
    target_type = "annotation"
    output_names = ("documents", "scores")
    has_loss = False  # Its `loss` is of pairs, and not of those outputs.
    options = HitOptions
    scorer = HitScorer
    script = Path(__file__).with_name("page.js")
    baseline_name = "a model that finds nothing"

    ids: tuple[str, ...]
    hits: int

    @property
    def outputs(self) -> int:
        return self.hits

    @classmethod
    def fit(cls, target: Target, options: HitOptions) -> Self:
        ids = target.examples.context.ids
        return cls(target.column.name, ids, min(options.top_k, len(ids)))

    def stored_values(self) -> list[str]:
        return [f"the ids, the words and the vectors of {counted(len(self.ids), 'document')}"]

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.ids)}

    def positions(self, ids: Array) -> Array:
        return np.reshape([self._places.get(name, -1) for name in ids.ravel()], ids.shape)

    def read(self, column: Column) -> tuple[Any, Array]:
        cells = [json.loads(cell or "{}") for cell in column.texts()]
        places = self._places
        known = [{places[n]: grade for n, grade in cell.items() if n in places} for cell in cells]
        truth = {
            "documents": [np.array([*cell, -1]) for cell in known],
            "grades": [np.array([*cell.values(), 0], np.float32) for cell in known],
        }
        return truth, np.array(list(map(bool, known)))

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """For logits `[queries, passages]`: `target` is 1 at the right one, and -1 to skip one."""
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs.float().masked_fill(target < 0, -1e4), target.argmax(1))

    def to_onnx(self, graph: GraphBuilder, outputs: Any) -> None:
        from mltk.plugins import take

        ids = take(np.array([*self.ids, ""], object), outputs["documents"])
        graph.output(ids, Port("prediction", "string", ("batch", self.hits)))
        graph.output(outputs["scores"], Port("scores", "float32", ("batch", self.hits)))

    def predict(self, outputs: Array) -> Feeds:
        ids = np.array([*self.ids, ""], object)[outputs["documents"]]
        return {"prediction": ids, "scores": outputs["scores"]}

    def describe(self) -> list[Output]:
        return [
            Output("prediction", 'documents\' ids, best first, then ""', listed=True, ranked=True),
            Output("scores", "higher is better; about 0 to 2", listed=True, column="score"),
        ]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        return self.scorer(self, answers | {"truth": truth}).metrics()

    def baseline(self, count: int) -> Feeds:
        return {"prediction": np.full((count, self.hits), "", object)}
