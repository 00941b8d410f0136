"""Any number of labels for each example."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk import plugins
from mltk.plugins import (
    WEIGHT,
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    MltkError,
    Output,
    Port,
    Scorer,
    Supervised,
    Target,
    TargetType,
    bars,
    constant,
    counted,
    listing,
    notice,
    option,
    quoted,
)
from mltk.plugins.heads.calibration import as_counts
from mltk.plugins.heads.classify import MAX_CLASSES
from mltk.plugins.heads.classify.scorer import by_name

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

MAX_CELLS = 500_000_000  # Examples times labels.
_THRESHOLDS = np.arange(5, 96, 2.5) / 100
_ENOUGH = 100  # Validation examples with a label, for it to get a threshold of its own.


@dataclass(frozen=True)
class MultilabelOptions:
    label_separator: str | None = option(
        None,
        "What joins an example's labels. By default ; | , # or a line break, as the column shows.",
    )


class LabelScorer(Scorer["Multilabel"]):
    judged_by = "log_loss"

    @property
    def _sets(self) -> tuple[Array, Array]:
        """The true labels and the chosen ones, each a mask `[examples, labels]`."""
        return self.truth[:, :-1] > 0, self.head.chosen(self.answers)

    def details(self) -> dict[str, Any]:
        if count := int(self.truth[:, -1].sum()):
            notice(f"Passed over labels that the model lacks, in {counted(count, 'example')}.")
        rows = by_name(self.head.labels, *self._sets, self.weights)
        for row, threshold in zip(rows.values(), self.head.thresholds, strict=True):
            row["threshold"] = threshold
        return {"per_label": rows}

    def mean_metrics(self) -> list[MeanMetric]:
        exact, losses = (
            np.asarray(np.equal(*self._sets).all(1)),
            _log_losses(self.answers, self.truth),
        )
        return [MeanMetric("exact_match", exact), MeanMetric("log_loss", losses)]

    def charts(self) -> Charts:
        scores = {name: row["f1"] for name, row in self.details()["per_label"].items()}
        return {"F1 by label": lambda axes: bars(axes, scores, "F1")}

    def rank(self) -> tuple[Array, Feeds]:
        has, chosen = self._sets
        errors = np.abs(self.answers["probabilities"] - has) * (chosen != has)
        return errors.sum(1), {"true": self.head.join(has), "predicted": self.answers["prediction"]}

    def uncertainty(self) -> Array:
        """That of the label whose probability is nearest to a half."""
        return np.asarray(1 - 2 * np.abs(self.answers["probabilities"] - 0.5).min(1))

    def suspects(self) -> Array:
        """That of the label which the answer contradicts most."""
        has, chosen = self._sets
        errors = np.abs(self.answers["probabilities"] - has) * (chosen != has)
        return np.asarray(errors.max(1))

    def difference(self, other: Feeds) -> float:
        chances = self.answers["probabilities"]
        margins = np.abs(chances - self.head.thresholds).min(1)
        if self.head.at_least_one:
            margins = np.minimum(margins, np.diff(np.sort(chances)[:, -2:])[:, 0] / 2)
        gap = np.abs(other["probabilities"] - chances).max()
        return float(margins[other["prediction"] != self.answers["prediction"]].max(initial=gap))


@dataclass(frozen=True)
class Multilabel(Supervised):
    """The network gives each label's log-odds, less those of its share in training.

    So an untrained network already knows that most labels are rare. A target is `[batch, labels]`,
    of 0 and 1. The truth has one more column, which counts labels that the model lacks.
    """

    task: ClassVar[str] = "multilabel"
    target_type: ClassVar[TargetType] = "multilabel"
    options: ClassVar[type] = MultilabelOptions
    scorer: ClassVar[type[LabelScorer]] = LabelScorer
    labels: tuple[str, ...]
    separator: str
    shares: tuple[float, ...]
    thresholds: tuple[float, ...]
    at_least_one: bool  # If every training example had a label, the likeliest is always given.
    multi_hot: bool = False  # Whether a cell is a vector of 0 and 1, with a position a label.

    @classmethod
    def fit(cls, target: Target, options: MultilabelOptions) -> Self:
        column = target.column
        plugins.check_flat(column)
        width, separator = plugins.vector_width(column), options.label_separator
        if width:
            notice(f"Reading {quoted(column.name)} as vectors, with a label for each position.")
            labels, found = tuple(map(str, range(width))), None
        else:
            found = separator or plugins.find_separator(column)
            lists = [plugins.split_labels(text, found) for text in column.distinct[0]]
            labels = _names(column, lists)
        # A # or a line break would not divide the file's answer plainly: C#, or a cell of CSV.
        separator = separator or (found if found and found in plugins.SEPARATORS else ";")
        most = min(MAX_CLASSES, MAX_CELLS // len(column.cells))
        if not 1 < len(labels) <= most:
            raise MltkError(
                f"Split at {found or separator!r}, {quoted(column.name)} has "
                f"{counted(len(labels), 'label')}, and not 2 to {most:,}. "
                "Is --label-separator right?"
            )
        head = cls(column.name, labels, separator, (), (0.5,) * len(labels), False, bool(width))
        has = head.read(column)[0][target.rows, :-1]
        if empty := int((~has.any(1)).sum()):
            notice(
                f"Taking {counted(empty, 'training row')} with an empty target to have no label."
            )
        return replace(head, shares=_shares(has), at_least_one=not empty)

    def extended(self, target: Target) -> Self:
        column, known = target.column, plugins.Matcher(self.labels)
        plugins.check_flat(column)
        if self.multi_hot:
            names = tuple(map(str, range(plugins.vector_width(column))))
        else:
            found = plugins.find_separator(column) or self.separator
            names = _names(column, self._lists(column, found))
        if new := [name for name in names if known.find(name) < 0]:
            notice(f"Added the new label{'s' if len(new) > 1 else ''} {listing(new)}.")
        thresholds = (*self.thresholds, *[0.5] * len(new))
        head = replace(self, labels=(*self.labels, *new), thresholds=thresholds)
        has = head.read(column)[0][target.rows, :-1]
        shares = (*self.shares, *_shares(has)[self.outputs :])  # The weights count on the old ones.
        always = self.at_least_one and bool(has.any(1).all())
        return replace(head, shares=shares, at_least_one=always)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def _prior(self) -> tuple[float, ...]:
        shares = np.array(self.shares)
        return tuple(np.log(shares / (1 - shares)).tolist())

    def summary(self) -> str:
        return f"Labels, joined by {self.separator!r}: {listing(self.labels, 12)}"

    def read(self, column: Column) -> tuple[Array, Array]:
        each, owners = _explode(column, self._lists(column, self.separator))
        positions = plugins.Matcher(self.labels).positions(each)
        truth = np.zeros((len(column.cells), self.outputs + 1), np.int8)
        given = positions != plugins.Matcher.MISSING
        truth[owners[given], np.maximum(positions[given], -1)] = 1
        return truth, plugins.has_labels(column)

    def _lists(self, column: Column, separator: str) -> list[list[str]]:
        """Return the labels of each distinct cell, in whichever form it has them."""
        matcher, lists = plugins.Matcher(self.labels), []
        numbered = self.labels == tuple(map(str, range(self.outputs)))
        for place, text in enumerate(column.distinct[0]):
            if self.multi_hot or (numbered and plugins.is_vector(text)):
                lists.append(plugins.flagged_positions(column, place, self.outputs))
            elif plugins.is_vector(text):
                raise column.fault(
                    column.first(place),
                    "is a vector, and the model's labels have names. List the names instead.",
                )
            else:
                lists.append(
                    plugins.split_known(text, separator, lambda name: matcher.find(name) >= 0)
                )
        return lists

    def encode(self, truth: Array) -> Array:
        return truth[:, :-1].astype(np.float32)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.losses(outputs, target).mean()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        logits = outputs + constant(self._prior, outputs.device)
        return cross_entropy(logits, target.to(logits.dtype), reduction="none").sum(1)

    def soft_target(self, outputs: Tensor) -> Tensor:
        return (outputs + constant(self._prior, outputs.device)).sigmoid()

    def calibrate(self, validation: Feeds) -> Self:
        """Choose one threshold by micro F1, and then one of its own for each common label."""
        chances = self.predict(validation["outputs"])["probabilities"]
        has, weights = validation["truth"][:, :-1], as_counts(validation.get(WEIGHT), len(chances))
        hits, given = np.zeros((2, len(_THRESHOLDS), self.outputs))
        for row, threshold in enumerate(_THRESHOLDS):
            chosen = self._choose(chances, np.full(self.outputs, threshold))
            hits[row], given[row] = weights @ (chosen * has), weights @ chosen
        total, labels = (weights @ has).sum(), np.arange(self.outputs)

        def best(hit: Array, count: Array) -> int:  # Of equals, the nearest to a half.
            return int(np.argmax(hit / (count + total + 1e-9) - 1e-9 * np.abs(_THRESHOLDS - 0.5)))

        rows = np.full(self.outputs, best(hits.sum(1), given.sum(1)))
        for label in np.flatnonzero(weights @ has >= _ENOUGH):
            others = (counts[rows, labels][labels != label].sum() for counts in (hits, given))
            rows[label] = best(hits[:, label] + next(others), given[:, label] + next(others))
        return replace(self, thresholds=tuple(_THRESHOLDS[rows].tolist()))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        logits = outputs + np.array(self._prior, np.float32)
        chances = logits.op("Sigmoid")
        chosen = chances >= np.array(self.thresholds, np.float32)
        if self.at_least_one:
            chosen |= logits.op("ArgMax", axis=1).equals(np.arange(self.outputs))
        # A label's piece is nothing, its name, or the separator and its name.
        ones = chosen.cast("int64")
        form = ones * ones.op("CumSum", 1).op("Min", 2)
        pieces = np.array([["", name, self.separator + name] for name in self.labels], object)
        joined = (form + 3 * np.arange(self.outputs)).join_strings(pieces.ravel(), self.outputs)
        self.add_output(graph, joined, Port("prediction", "string", ("batch",)))
        self.add_output(graph, chances, Port("probabilities", "float32", ("batch", self.outputs)))

    def predict(self, outputs: Array) -> Feeds:
        return self._decide(np.exp(-np.logaddexp(0, -(outputs.astype(float) + self._prior))))

    def _choose(self, chances: Array, thresholds: Array) -> Array:
        top = np.arange(self.outputs) == chances.argmax(1)[:, None]
        chosen: Array = (chances >= thresholds) | (top & self.at_least_one)
        return chosen

    def chosen(self, answers: Feeds) -> Array:
        return self._choose(answers["probabilities"], np.array(self.thresholds, np.float32))

    def join(self, chosen: Array) -> Array:
        labels = np.array(self.labels, object)
        return np.array([self.separator.join(labels[row]) for row in chosen], object)

    def _decide(self, chances: Array) -> Feeds:
        answers = {"probabilities": chances}
        return {"prediction": self.join(self.chosen(answers))} | answers

    def describe(self) -> list[Output]:
        joined = f"the labels, joined by {self.separator!r}"
        chances = Output("probabilities", listing(self.labels, 12), (), self.labels, "probability_")
        return [
            Output("prediction", joined, separator=self.separator),
            replace(chances, thresholds=dict(zip(self.labels, self.thresholds, strict=True))),
        ]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """The means over labels take those that occur."""
        from sklearn.metrics import accuracy_score, average_precision_score, f1_score

        has, chosen, chances = truth[:, :-1], self.chosen(answers), answers["probabilities"]
        occur, weights = np.flatnonzero(has.any(0)), answers.get(WEIGHT)
        precisions = [
            average_precision_score(has[:, n], chances[:, n], sample_weight=weights) for n in occur
        ]
        f1 = functools.partial(f1_score, has, chosen, sample_weight=weights, zero_division=0)
        return {
            "micro_f1": float(f1(average="micro")),
            "macro_f1": float(f1(average=None)[occur].mean()) if len(occur) else None,
            "mean_average_precision": float(np.mean(precisions)) if len(occur) else None,
            "exact_match": float(accuracy_score(has, chosen, sample_weight=weights)),
            "log_loss": float(np.average(_log_losses(answers, truth), 0, weights)),
        }

    def baseline(self, count: int) -> Feeds:
        return self._decide(np.broadcast_to(self.shares, (count, self.outputs)))


def _names(column: Column, lists: list[list[str]]) -> tuple[str, ...]:
    return tuple(plugins.in_order(list(plugins.count_categories(_explode(column, lists)[0]))))


def _explode(column: Column, lists: list[list[str]]) -> tuple[Column, Array]:
    """Return a column of the labels that each distinct cell has, and the row that each is from."""
    codes = column.distinct[1]
    owners = np.repeat(np.arange(len(codes)), np.array(list(map(len, lists)))[codes])
    cells = plugins.text_array([label for code in codes.tolist() for label in lists[code]])
    table = plugins.Table(column.table.source, {column.name: cells}, column.table.rows[owners])
    return table[column.name], owners


def _shares(has: Array) -> tuple[float, ...]:
    return tuple(((has.sum(0) + 0.5) / (len(has) + 1)).tolist())


def _log_losses(answers: Feeds, truth: Array) -> Array:
    """Return each example's cross-entropy, summed over the labels."""
    chances = answers["probabilities"].astype(float)
    return np.asarray(-np.log(np.where(truth[:, :-1], chances, 1 - chances).clip(1e-7)).sum(1))
