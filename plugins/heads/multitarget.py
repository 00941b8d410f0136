"""Several targets in one model, each with a head of its own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

from mltk.plugins import (
    WEIGHT,
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    MltkError,
    Output,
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


@dataclass(frozen=True)
class Multitarget(Supervised):
    """The network gives each head's outputs, side by side.

    A target is float32 `[batch, targets]`. A missing one is NaN, and adds nothing to the loss.
    """

    task: ClassVar[str] = "multitarget"
    target_type: ClassVar[TargetType] = "multitarget"
    judged_by: ClassVar[str] = "mean_loss"
    parts: tuple[tuple[str, dict[str, Any]], ...]  # Each head's task and fields.

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        if len(target._heads) < 2:
            raise MltkError("--task multitarget takes --target twice or more.")
        return cls(", ".join(head.target for head in target._heads), ())._with(target._heads)

    def extended(self, target: Target) -> Self:
        heads = []
        for head in self.heads:
            present = head.read_table(target._examples.table)[1]
            rows = (present.cumsum() - 1)[target.rows[present[target.rows]]]
            own = target._examples.take(np.flatnonzero(present))
            heads.append(
                head.extended(replace(target, rows=rows, _name=head.target, _examples=own))
            )
        return self._with(tuple(heads))

    def places_of(self, earlier: Self) -> Array:
        parts = zip(self._slices, self.heads, earlier.heads, strict=True)
        return np.concatenate([place.start + new.places_of(old) for place, new, old in parts])

    def _with(self, heads: tuple[Supervised, ...]) -> Self:
        stored = msgspec.json.decode(msgspec.json.encode(heads))
        return replace(self, parts=tuple(zip((h.task for h in heads), stored, strict=True)))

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

    def _truths(self, truth: Array) -> Iterator[tuple[Supervised, Array, Array]]:
        """Yield each head, the rows that have its target, and its truth in those."""
        for head, values in zip(self.heads, truth.T, strict=True):
            rows = np.flatnonzero(~np.isnan(values))
            yield head, rows, values[rows].astype(int if head.discrete else float)

    def encode(self, truth: Array) -> Array:
        target = np.full(truth.shape, np.nan, np.float32)
        for place, (head, rows, own) in enumerate(self._truths(truth)):
            known = ~head.unknown(own)
            target[rows[known], place] = head.encode(own[known])
        return target

    def for_training(self, training: Training) -> Self:
        heads = (head.for_training(training) if head.discrete else head for head in self.heads)
        return self._with(tuple(heads))

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.losses(outputs, target).mean()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        given, filled, total = ~target.isnan(), target.nan_to_num(), outputs.new_zeros(len(target))
        for place, (head, columns) in enumerate(zip(self.heads, self._slices, strict=True)):
            own = filled[:, place].long() if head.discrete else filled[:, place]
            counts = given[:, place] * head.class_weights(own)
            total = total + head.losses(outputs[:, columns], own) * counts
        return total / len(self.heads)

    def before_calibration(self, validation: Feeds) -> Self:
        return self._with(tuple(h.before_calibration(own) for h, own in self._each(validation)))

    def calibrate(self, validation: Feeds) -> Self:
        return self._with(tuple(head.calibrate(own) for head, own in self._each(validation)))

    def _each(self, validation: Feeds) -> Iterator[tuple[Supervised, Feeds]]:
        """Yield each head, with its own outputs and truth in the rows that it can be fitted on."""
        truths = self._truths(validation["truth"])
        for (head, rows, truth), columns in zip(truths, self._slices, strict=True):
            known = ~head.unknown(truth)
            kept = {name: values[rows[known]] for name, values in validation.items()}
            yield head, kept | {"outputs": kept["outputs"][:, columns], "truth": truth[known]}

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        for head, columns in zip(self.heads, self._slices, strict=True):
            graph.suffix = f"_{head.target}"
            head.to_onnx(graph, outputs.slice(columns.start, columns.stop, axis=1))
        graph.suffix = ""

    def _joined(self, each: Iterator[dict[str, Any]]) -> dict[str, Any]:
        pairs = zip(self.targets, each, strict=True)
        return {f"{name}_{target}": v for target, own in pairs for name, v in own.items()}

    def _own(self, head: Supervised, answers: Feeds, rows: Array | slice = slice(None)) -> Feeds:
        own = {o.name: answers[f"{o.name}_{head.target}"][rows] for o in head.describe()}
        return own | ({WEIGHT: answers[WEIGHT][rows]} if WEIGHT in answers else {})

    def predict(self, outputs: Array) -> Feeds:
        pairs = zip(self.heads, self._slices, strict=True)
        return self._joined(head.predict(outputs[:, columns]) for head, columns in pairs)

    def baseline(self, count: int) -> Feeds:
        return self._joined(head.baseline(count) for head in self.heads)

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        return max(h.difference(self._own(h, answers), self._own(h, expected)) for h in self.heads)

    def describe(self) -> list[Output]:
        return [
            replace(o, name=f"{o.name}_{target}", prefix=f"{o.prefix}{target}_", target=target)
            for head, target in zip(self.heads, self.targets, strict=True)
            for o in head.describe()
        ]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """Lead with the mean over the targets of R², or of accuracy for classes."""
        each = [
            head.metrics(self._own(head, answers, rows), own) if len(rows) else {}
            for head, rows, own in self._truths(truth)
        ]
        scores = [s for own in each if (s := own.get("r2", own.get("accuracy"))) is not None]
        return {"mean_score": float(np.mean(scores)) if scores else None} | self._joined(iter(each))

    def details(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        return self._joined(
            head.details(self._own(head, answers, rows), own) if len(rows) else {}
            for head, rows, own in self._truths(truth)
        )

    def mean_metrics(self, answers: Feeds, truth: Array) -> list[MeanMetric]:
        """Average each target's log loss, or its squared error over its variance."""
        losses = np.full(truth.shape, np.nan)
        for place, (head, rows, own) in enumerate(self._truths(truth)):
            if len(rows):
                given = self._own(head, answers, rows)
                means = {mean.name: mean.values for mean in head.mean_metrics(given, own)}
                if head.discrete and "log_loss" in means:
                    losses[rows, place] = means["log_loss"]
                elif head.discrete:
                    losses[rows, place] = given["prediction"] != own
                else:
                    losses[rows, place] = np.square(given["prediction"] - own) / (own.var() or 1)
        return [MeanMetric("mean_loss", np.nanmean(losses, axis=1))]

    def charts(self, answers: Feeds, truth: Array) -> Charts:
        charts: Charts = {}
        for head, rows, own in itertools.islice(self._truths(truth), _CHARTED):
            if (known := ~head.unknown(own)).any():
                drawn = head.charts(self._own(head, answers, rows[known]), own[known])
                charts |= {f"{head.target}: {title}": draw for title, draw in drawn.items()}
        return charts

    def rank(self, answers: Feeds, truth: Array) -> tuple[Array, Feeds]:
        columns = {}
        for head, rows, own in itertools.islice(self._truths(truth), _CHARTED):
            known = ~head.unknown(own)
            shown = head.rank(self._own(head, answers, rows[known]), own[known])[1]
            for name in filter(shown.__contains__, ("true", "predicted")):
                columns[f"{head.target}, {name}"] = cells = np.full(len(truth), None, object)
                cells[rows[known]] = shown[name]
        return self.mean_metrics(answers, truth)[0].values, columns
