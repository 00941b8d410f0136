"""Several targets in one model, each with a head of its own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

from mltk.plugins import (
    DISCRETE,
    WEIGHT,
    Array,
    Charts,
    Feeds,
    Layout,
    MeanMetric,
    Metrics,
    MltkError,
    Output,
    Scorer,
    Supervised,
    Target,
    TargetType,
    Training,
    listing,
    load_head,
)

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Table, Value

_CHARTED = 6  # Targets.
_Parts = Iterator[tuple[Array, Scorer[Any]]]  # For each target: its rows, and their scorer.


@dataclass(frozen=True)
class _SideBySide(Layout):
    columns: tuple[slice, ...] = ()  # Of each head's outputs.

    def places_of(self, earlier: Self) -> Array:
        pairs = zip(self.columns, earlier.columns, strict=True)
        return np.concatenate([new.start + np.arange(old.stop - old.start) for new, old in pairs])


class _PartsScorer(Scorer["Multitarget"]):
    judged_by = "mean_loss"

    def _shown(self) -> _Parts:
        return itertools.islice(self.head.scorers(self.answers, self.truth, known=True), _CHARTED)

    def details(self) -> dict[str, Any]:
        parts = self.head.scorers(self.answers, self.truth)
        return _joined((own.head, own.details()) for _, own in parts)

    def mean_metrics(self) -> list[MeanMetric]:
        """Average each target's log loss, or its squared error over its variance."""
        losses = np.full(self.truth.shape, np.nan)
        for place, (rows, own) in enumerate(self.head.scorers(self.answers, self.truth)):
            means = {mean.name: mean.values for mean in own.mean_metrics()}
            predicted = own.answers["prediction"]
            if own.head.target_type in DISCRETE:
                losses[rows, place] = means.get("log_loss", predicted != own.truth)
            else:
                losses[rows, place] = np.square(predicted - own.truth) / (own.truth.var() or 1)
        return [MeanMetric("mean_loss", np.nanmean(losses, axis=1))]

    def charts(self) -> Charts:
        each = ((own.head.target, own.charts()) for _, own in self._shown())
        return {f"{name}: {title}": draw for name, own in each for title, draw in own.items()}

    def rank(self) -> tuple[Array, Feeds]:
        columns = {}
        for rows, own in self._shown():
            shown = own.rank()[1]
            for name in filter(shown.__contains__, ("true", "predicted")):
                cells = np.full(len(self.truth), None, object)
                cells[rows], columns[f"{own.head.target}, {name}"] = shown[name], cells
        return self.mean_metrics()[0].values, columns

    def difference(self, other: Feeds) -> float:
        heads = self.head.heads
        return max(h.scorer(h, _own(h, self.answers)).difference(_own(h, other)) for h in heads)


@dataclass(frozen=True)
class Multitarget(Supervised):
    """The network gives each head's outputs, side by side.

    A target is float32 `[batch, targets]`. A missing one is NaN, and adds nothing to the loss.
    """

    task: ClassVar[str] = "multitarget"
    target_type: ClassVar[TargetType] = "multitarget"
    scorer: ClassVar[type[Scorer[Any]]] = _PartsScorer
    parts: tuple[tuple[str, dict[str, Any]], ...]  # Each head's task and fields.

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        if len(target.heads) < 2:
            raise MltkError("--task multitarget takes --target twice or more.")
        return cls(", ".join(head.target for head in target.heads), _stored(target.heads))

    def extended(self, target: Target) -> Self:
        present = ((head, head.read_table(target.examples.table)[1]) for head in self.heads)
        return self._with(head.extended(target.part(head.target, own)) for head, own in present)

    def _with(self, heads: Iterable[Supervised]) -> Self:
        return replace(self, parts=_stored(heads))

    @functools.cached_property
    def heads(self) -> tuple[Supervised, ...]:
        heads: list[Any] = [msgspec.convert(fields, load_head(task)) for task, fields in self.parts]
        return tuple(heads)

    @functools.cached_property
    def _slices(self) -> list[slice]:
        stops = list(itertools.accumulate(head.outputs for head in self.heads))
        return list(map(slice, [0, *stops], stops))

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(head.target for head in self.heads)

    @property
    def outputs(self) -> int:
        return sum(head.outputs for head in self.heads)

    @property
    def layout(self) -> Layout:
        return _SideBySide(self.outputs, columns=tuple(self._slices))

    def summary(self) -> str:
        return f"Targets: {listing(self.targets, 12)}"

    def read(self, column: Column) -> tuple[Array, Array]:
        return self.read_table(column.table)

    def read_table(self, table: Table) -> tuple[Array, Array]:
        truth = np.full((len(table), len(self.heads)), np.nan)
        for place, head in enumerate(self.heads):
            if table.find(head.target) is not None:
                values, present = head.read_table(table)
                truth[present, place] = values[present]
        return truth, ~np.isnan(truth).all(1)

    def _truths(self, truth: Array, known: bool) -> Iterator[tuple[Supervised, Array, Array]]:
        """Yield each head, the rows that have its target, and its truth in those.

        With `known`, leave out the rows of a class that the model lacks.
        """
        for head, values in zip(self.heads, truth.T, strict=True):
            own = np.nan_to_num(values).astype(int if head.target_type in DISCRETE else float)
            rows = np.flatnonzero(~np.isnan(values) & ~(known & head.unknown(own)))
            yield head, rows, own[rows]

    def encode(self, truth: Array) -> Array:
        target = np.full(truth.shape, np.nan, np.float32)
        for place, (head, rows, own) in enumerate(self._truths(truth, known=True)):
            target[rows, place] = head.encode(own)
        return target

    def for_training(self, training: Training) -> Self:
        return self._with(head.for_training(training) for head in self.heads)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.losses(outputs, target).mean()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        given, filled, total = ~target.isnan(), target.nan_to_num(), outputs.new_zeros(len(target))
        for place, (head, columns) in enumerate(zip(self.heads, self._slices, strict=True)):
            own = filled[:, place].long() if head.target_type in DISCRETE else filled[:, place]
            counts = given[:, place] * head.layout.class_weights(own)
            total = total + head.losses(outputs[:, columns], own) * counts
        return total / len(self.heads)

    def before_calibration(self, validation: Feeds) -> Self:
        return self._with(h.before_calibration(own) for h, own in self._each(validation))

    def calibrate(self, validation: Feeds) -> Self:
        return self._with(head.calibrate(own) for head, own in self._each(validation))

    def _each(self, validation: Feeds) -> Iterator[tuple[Supervised, Feeds]]:
        """Yield each head, with its own outputs and truth in the rows that it can be fitted on."""
        truths = self._truths(validation["truth"], known=True)
        for (head, rows, truth), columns in zip(truths, self._slices, strict=True):
            kept = {name: values[rows] for name, values in validation.items()}
            yield head, kept | {"outputs": kept["outputs"][:, columns], "truth": truth}

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        for head, columns in zip(self.heads, self._slices, strict=True):
            graph.suffix = f"_{head.target}"
            head.to_onnx(graph, outputs.slice(columns.start, columns.stop, axis=1))
        graph.suffix = ""

    def predict(self, outputs: Array) -> Feeds:
        pairs = zip(self.heads, self._slices, strict=True)
        return _joined((head, head.predict(outputs[:, columns])) for head, columns in pairs)

    def baseline(self, count: int) -> Feeds:
        return _joined((head, head.baseline(count)) for head in self.heads)

    def describe(self) -> list[Output]:
        return [
            replace(o, name=f"{o.name}_{target}", prefix=f"{o.prefix}{target}_", target=target)
            for head, target in zip(self.heads, self.targets, strict=True)
            for o in head.describe()
        ]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """Lead with the mean over the targets of R², or of accuracy for classes."""
        each = [(own.head, own.metrics()) for _, own in self.scorers(answers, truth)]
        scores = [s for _, own in each if (s := own.get("r2", own.get("accuracy"))) is not None]
        return {"mean_score": float(np.mean(scores)) if scores else None} | _joined(each)

    def scorers(self, answers: Feeds, truth: Array, known: bool = False) -> _Parts:
        """Yield the part of each target that some rows have."""
        for head, rows, own in self._truths(truth, known):
            if len(rows):
                given = {name: values[rows] for name, values in _own(head, answers).items()}
                yield rows, head.scorer(head, given | {"truth": own})


def _stored(heads: Iterable[Supervised]) -> tuple[tuple[str, dict[str, Any]], ...]:
    return tuple((head.task, msgspec.json.decode(msgspec.json.encode(head))) for head in heads)


def _joined(each: Iterable[tuple[Supervised, dict[str, Any]]]) -> dict[str, Any]:
    """Merge the heads' dictionaries, with each one's target after its keys."""
    return {f"{name}_{head.target}": v for head, own in each for name, v in own.items()}


def _own(head: Supervised, answers: Feeds) -> Feeds:
    """Return one head's answers under its own names for them."""
    own = {output.name: answers[f"{output.name}_{head.target}"] for output in head.describe()}
    return own | ({WEIGHT: answers[WEIGHT]} if WEIGHT in answers else {})
