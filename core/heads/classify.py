"""One class out of several."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.errors import MltkError, counted, notice, quoted, suggestion
from mltk.core.heads.head import Metrics, Supervised
from mltk.core.readers.categories import MISSING, Matcher, in_order, learn_categories
from mltk.core.readers.table import Column
from mltk.core.settings import Problem
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder

MAX_CLASSES = 10_000
_YES = re.compile(r"\+?1(\.0)?|true|yes|y|t|pos(itive)?", re.IGNORECASE)
_NO = re.compile(r"-1|0(\.0)?|false|no|n|f|neg(ative)?", re.IGNORECASE)


@dataclass(frozen=True)
class Classify(Supervised):
    """The network gives a logit for each of `classes`; a target is a position among them."""

    task: ClassVar[str] = "classify"
    classes: tuple[str, ...]
    shares: tuple[float, ...]  # Of the training examples.
    weights: tuple[float, ...] | None = None  # In the loss.
    smoothing: float = 0.0
    positive: str | None = None  # Of two classes, the one that precision and recall are about,
    threshold: float | None = None  # and the probability from which it is predicted.

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        weights = None if self.weights is None else _as_tensor(self.weights, outputs.device)
        return cross_entropy(
            *self.answered(outputs, target), weights, label_smoothing=self.smoothing
        )

    def losses(self, outputs: Array, target: Array) -> Array:
        """For each answer, with no weights and no smoothing."""
        logits = outputs.astype(float)
        each: Array = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(target)), target]
        return each

    @classmethod
    def learn(cls, column: Column, rows: Array, problem: Problem) -> Self:
        classes = tuple(in_order(list(learn_categories(column))))
        name = f"The target {quoted(column.name)}"
        if len(classes) < 2:
            raise MltkError(f"{name} is {quoted(classes[0])} throughout. Give two classes or more.")
        if len(classes) > min(MAX_CLASSES, max(20, 0.75 * len(column.cells))):
            raise MltkError(
                f"{name} has {len(classes):,} different values in {len(column.cells):,} rows, too "
                f"many to be classes (the limit is {MAX_CLASSES:,}). Is it the right column?"
            )
        counts = np.bincount(Matcher(classes).positions(column)[rows], minlength=len(classes))
        positive = None
        if len(classes) == 2:
            named = [
                c
                for c, other in (classes, classes[::-1])
                if _YES.fullmatch(c) and _NO.fullmatch(other)
            ]
            positive = named[0] if named else classes[int(counts[1] <= counts[0])]
        weights = _weights(problem.class_weights, classes, counts)
        shares = tuple((counts / counts.sum()).tolist())
        return cls(column.name, classes, shares, weights, positive=positive)

    def with_threshold(self, threshold: float | None, positive: str | None) -> Classify:
        if len(self.classes) != 2:
            raise MltkError(f"A threshold needs two classes, and this model has {self.outputs}.")
        if threshold is not None and not 0 < threshold < 1:
            raise MltkError(f"--threshold takes a probability between 0 and 1, not {threshold}.")
        chosen = (
            self.positive if positive is None else self.classes[_position(positive, self.classes)]
        )
        return replace(self, positive=chosen, threshold=threshold)

    def read(self, column: Column) -> tuple[Array, Array]:
        positions = Matcher(self.classes).positions(column)
        return positions, positions != MISSING

    def unknown(self, truth: Array) -> Array:
        return truth < 0

    def encode(self, truth: Array) -> Array:
        return truth

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        probabilities = graph.op("Softmax", outputs, axis=-1)
        if self.threshold is None:
            names, choice = self.classes, graph.op("ArgMax", outputs, axis=-1, keepdims=0)
        else:
            yes = self._positive
            chance = graph.op("Gather", probabilities, np.int64(yes), axis=-1)
            reached = graph.op("GreaterOrEqual", chance, np.float32(self.threshold))
            names, choice = (self.classes[1 - yes], self.classes[yes]), graph.cast(reached, "int64")
        prediction = graph.op("Gather", np.array(names, object), choice)
        self.give(graph, prediction, Port("prediction", "string", ("batch",)))
        self.give(graph, probabilities, Port("probabilities", "float32", ("batch", self.outputs)))

    def answers(self, outputs: Array) -> Feeds:
        odds = np.exp(outputs.astype(float) - outputs.max(axis=-1, keepdims=True))
        return self._decide(odds / odds.sum(axis=-1, keepdims=True))

    def _decide(self, probabilities: Array) -> Feeds:
        choice = probabilities.argmax(axis=-1)
        if self.threshold is not None:
            yes = self._positive
            choice = np.where(probabilities[..., yes] >= self.threshold, yes, 1 - yes)
        return {
            "prediction": np.array(self.classes, object)[choice],
            "probabilities": probabilities,
        }

    @property
    def _positive(self) -> int:
        assert self.positive is not None
        return self.classes.index(self.positive)

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        probabilities = expected["probabilities"]
        gap = np.abs(answers["probabilities"] - probabilities).max()
        # Another class is as wrong as the probabilities were far from a tie.
        if self.threshold is None:
            ranked = np.sort(probabilities, axis=-1)
            margin = (ranked[..., -1] - ranked[..., -2]) / 2
        else:
            margin = np.abs(probabilities[..., self._positive] - self.threshold)
        return float(margin[answers["prediction"] != expected["prediction"]].max(initial=gap))

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from mltk.core import metrics

        position = {name: position for position, name in enumerate(self.classes)}
        chosen = np.array([position[name] for name in answers["prediction"]])
        positive = self._positive if self.outputs == 2 else None
        return metrics.of_classes(truth, chosen, answers["probabilities"], positive)

    def scores(self, answers: Feeds, truth: Array) -> dict[str, object]:
        if strange := int(self.unknown(truth).sum()):
            notice(
                f"Counted as wrong: {counted(strange, 'example')} of a class that the model lacks."
            )
        scores = super().scores(answers, truth)
        if self.positive is None:
            return scores
        return {**scores, "positive": self.positive, "threshold": self.threshold or 0.5}

    def trivial(self, count: int) -> Feeds:
        return self._decide(np.broadcast_to(self.shares, (count, self.outputs)))

    def columns(self, answers: Feeds) -> Feeds:
        chances = zip(self.classes, answers["probabilities"].T, strict=True)
        return super().columns(answers) | {f"probability_{name}": p for name, p in chances}


@functools.lru_cache(8)
def _as_tensor(weights: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept, since a copy to a GPU in every step would make the step wait."""
    import torch

    return torch.tensor(weights, dtype=torch.float32, device=device)


def _position(name: str, classes: tuple[str, ...]) -> int:
    position = Matcher(classes).find(str(name).strip())
    if position < 0:
        raise MltkError(f"There is no class {quoted(str(name))}. {suggestion(str(name), classes)}")
    return position


def _weights(wish: str | None, classes: tuple[str, ...], counts: Array) -> tuple[float, ...] | None:
    if wish is None:
        return None
    if wish.lower() == "balanced":
        return tuple((counts.sum() / len(classes) / np.maximum(counts, 1)).tolist())
    pair = r"(.+?)=\s*([0-9]*\.?[0-9]+)\s*(?:,|$)"  # A class's name may hold = or a comma.
    weights = [1.0] * len(classes)
    for name, weight in re.findall(pair, wish):
        weights[_position(name, classes)] = float(weight)
    if re.sub(pair, "", wish).strip() or not all(0 < weight < math.inf for weight in weights):
        raise MltkError(
            f"--class-weights takes balanced or weights above 0, as in {classes[-1]}=5; "
            f"not {wish!r}."
        )
    return tuple(weights)
