"""One class out of several."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

import numpy as np

from mltk import plugins
from mltk.plugins import (
    WEIGHT,
    Array,
    Feeds,
    Layout,
    Metrics,
    MltkError,
    Output,
    Port,
    Supervised,
    Target,
    TargetType,
    Training,
    constant,
    inform,
    listing,
    notice,
    quoted,
    share_in_words,
)
from mltk.plugins.heads.calibration import fit_temperature
from mltk.plugins.heads.classify.options import (
    ClassOptions,
    DecisionOptions,
    parse_class_weights,
    position_of,
)
from mltk.plugins.heads.classify.scorer import ABSTAINED, ClassScorer, of_classes
from mltk.plugins.heads.classify.thresholds import Goal

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

C = TypeVar("C", bound="Classify")
MAX_CLASSES = 10_000
_THRESHOLD_GOALS = ("f1", "precision", "recall", "cost")
_OUT_OF_FOLD = ", out of fold"
_YES = re.compile(r"\+?1(\.0)?|true|yes|y|t|pos(itive)?", re.IGNORECASE)
_NO = re.compile(r"-1|0(\.0)?|false|no|n|f|neg(ative)?", re.IGNORECASE)


@dataclass(frozen=True)
class Classify(Supervised):
    """The network gives a logit for each of `classes`; a target is a position among them."""

    task: ClassVar[str] = "classify"
    target_type: ClassVar[TargetType] = "categorical"
    options: ClassVar[type] = ClassOptions
    export_options: ClassVar[type] = DecisionOptions
    scorer: ClassVar[type[ClassScorer]] = ClassScorer
    classes: tuple[str, ...]  # Their names. A target is a position among them.
    shares: tuple[float, ...]  # Of the training examples.
    weights: tuple[float, ...] | None = None  # In the loss.
    smoothing: float = 0.0
    positive: str | None = None  # Of two classes, the one that precision and recall are about,
    threshold: float | None = None  # and the probability from which it is predicted.
    temperature: float | None = None  # Divides the logits. None leaves them, class weights and all.
    abstain: float | None = None  # Under this probability, no class is predicted.
    _: KW_ONLY  # So that a subclass's own fields keep their places.
    threshold_goal: Goal | None = None  # What those two were chosen for, on validation.
    abstain_goal: Goal | None = None
    none_label: str | None = None  # In scoring: the true class for which abstaining is right.

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def layout(self) -> Layout:
        return replace(super().layout, weights=self.weights)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        weights = None if self.weights is None else constant(self.weights, outputs.device)
        outputs, target = self.layout.flatten(outputs, target)
        return cross_entropy(outputs, target, weights, label_smoothing=self.smoothing)

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        if type(self).loss is not Classify.loss:
            return super().losses(outputs, target)
        return cross_entropy(outputs, target, reduction="none", label_smoothing=self.smoothing)

    def soft_target(self, outputs: Tensor) -> Tensor | None:
        if type(self).loss is not Classify.loss:
            return None
        logs = 0 if self.weights is None else constant(self.weights, outputs.device).log()
        return (outputs - logs).softmax(-1)

    def for_training(self, training: Training) -> Self:
        return replace(self, smoothing=training.label_smoothing)

    def summary(self) -> str:
        return f"Classes: {listing(self.classes, 12)}"

    @classmethod
    def fit(cls, target: Target, options: ClassOptions) -> Self:
        head = cls.of_column(target.column, target.rows, options.class_weights)
        return replace(head, temperature=None) if options.no_calibrate else head

    @classmethod
    def of_column(cls, column: Column, rows: Array, class_weights: str | None = None) -> Self:
        column = plugins.as_classes(column)
        classes = tuple(plugins.in_order(list(plugins.count_categories(column))))
        name = f"The target {quoted(column.name)}"
        if len(classes) < 2:
            raise MltkError(f"{name} is {quoted(classes[0])} throughout. Give two classes or more.")
        if len(classes) > min(MAX_CLASSES, max(20, 0.75 * len(column.cells))):
            raise MltkError(
                f"{name} has {len(classes):,} different values in {len(column.cells):,} rows, too "
                f"many to be classes (the limit is {MAX_CLASSES:,}). Is it the right column?"
            )
        positions = plugins.Matcher(classes).positions(column)[rows]
        counts = np.bincount(positions, minlength=len(classes))
        positive = None
        if len(classes) == 2:
            pairs = classes, classes[::-1]
            named = [yes for yes, no in pairs if _YES.fullmatch(yes) and _NO.fullmatch(no)]
            positive = named[0] if named else classes[int(counts[1] <= counts[0])]
        weights = parse_class_weights(class_weights, classes, counts)
        shares = tuple((counts / counts.sum()).tolist())
        return cls(column.name, classes, shares, weights, positive=positive, temperature=1.0)

    def extended(self, target: Target) -> Self:
        known, column = plugins.Matcher(self.classes), self._as_classes(target.column)
        new = plugins.in_order([n for n in plugins.count_categories(column) if known.find(n) < 0])
        if not new or self.outputs != len(self.classes):  # Only a logit can be added at the end.
            return self
        notice(f"Added the new {'classes' if len(new) > 1 else 'class'} {listing(new)}.")
        classes = (*self.classes, *new)
        positions = plugins.Matcher(classes).positions(column)[target.rows]
        counts = 1 + np.bincount(positions, minlength=len(classes))  # An old class may be absent.
        weights = self.weights and (*self.weights, *[1.0] * len(new))
        shares = tuple((counts / counts.sum()).tolist())
        return replace(self, classes=classes, shares=shares, weights=weights, positive=None)

    @property
    def offsets(self) -> Array:
        """What calibration adds to the logits, to undo the class weights."""
        corrected = self.weights is not None and self.temperature is not None
        return -np.log(self.weights) if self.weights and corrected else np.zeros(len(self.classes))

    def calibrate(self, validation: Feeds) -> Self:
        # A class that training lacked is missed at any temperature, and a refit will know it.
        learnt = np.take(self.shares, validation["truth"]) > 0
        if self.temperature is None or not learnt.any():
            return self
        validation = {name: values[learnt] for name, values in validation.items()}
        truth = validation["truth"]
        chances = replace(self, temperature=None).predict(validation["outputs"])["probabilities"]
        logits = np.log(chances.clip(1e-300))  # A subclass's outputs need not be logits.
        temperature = fit_temperature(logits, truth, self.offsets, validation.get(WEIGHT))
        if temperature != 1:
            inform(
                f"Calibrated {quoted(self.target)} at a temperature of {temperature:g}; "
                "--no-calibrate leaves its probabilities alone."
            )
        return replace(self, temperature=temperature)

    def for_export(self, options: DecisionOptions, validation: Feeds) -> Self:
        head = self
        if options.threshold is not None or options.positive is not None:
            head = _with_threshold(head, options, validation)
        return head if options.abstain is None else _with_abstention(head, options, validation)

    def read(self, column: Column) -> tuple[Array, Array]:
        column = self._as_classes(column)
        positions = plugins.Matcher(self.classes).positions(column)
        if self.none_label is not None and self.no_answer == ABSTAINED:
            positions[plugins.Matcher([self.none_label]).positions(column) == 0] = ABSTAINED
        return positions, positions != plugins.Matcher.MISSING

    def _as_classes(self, column: Column) -> Column:
        """Read `["spam"]` as spam, unless a stored model has such lists of one as its classes."""
        plain = all(plugins.as_class(name) == name for name in self.classes)
        return plugins.as_classes(column) if plain else column

    @property
    def no_answer(self) -> int:
        """The position that abstaining counts as: that of `none_label`, if it is a class."""
        label = self.none_label
        position = -1 if label is None else plugins.Matcher(self.classes).find(label)
        return ABSTAINED if position < 0 else position

    def unknown(self, truth: Array) -> Array:
        return np.asarray((truth < 0) & (truth != ABSTAINED))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        logits = outputs
        if self.temperature not in (None, 1):
            logits = logits / np.float32(self.temperature)
        if self.offsets.any():
            logits = logits + self.offsets.astype(np.float32)
        probabilities = logits.op("Softmax", axis=-1)
        if self.threshold is None:
            names, choice = self.classes, self._choose_in_onnx(graph, outputs)
        else:
            yes = self.positive_index
            chance = probabilities.op("Gather", yes, axis=-1)
            reached = chance >= np.float32(self.threshold)
            names, choice = (self.classes[1 - yes], self.classes[yes]), reached.cast("int64")
        prediction = graph.op("Gather", np.array(names, object), choice)
        if self.abstain is not None:
            unsure = probabilities.max(-1) < np.float32(self.abstain)
            prediction = unsure.op("Where", np.array("", object), prediction)
        self.add_output(graph, prediction, Port("prediction", "string", ("batch",)))
        shape = ("batch", len(self.classes))
        self.add_output(graph, probabilities, Port("probabilities", "float32", shape))

    def _choose_in_onnx(self, graph: GraphBuilder, logits: Value) -> Value:
        return logits.op("ArgMax", axis=-1, keepdims=0)

    def predict(self, outputs: Array) -> Feeds:
        """Choose the class as the class weights ask, even where its probability is corrected."""
        logits = outputs.astype(float) / (self.temperature or 1) + self.offsets
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        chances = odds / odds.sum(axis=-1, keepdims=True)
        return self._decide(chances, outputs.argmax(axis=-1), self.abstain)

    def _decide(self, probabilities: Array, choice: Array, abstain: float | None) -> Feeds:
        if self.threshold is not None:
            yes = self.positive_index
            choice = np.where(probabilities[..., yes] >= self.threshold, yes, 1 - yes)
        choice = np.where(probabilities.max(axis=-1) < (abstain or 0), -1, choice)
        prediction = np.array([*self.classes, ""], object)[choice]
        return {"prediction": prediction, "probabilities": probabilities}

    @property
    def positive_index(self) -> int:
        assert self.positive is not None
        return self.classes.index(self.positive)

    def positions(self, answers: Feeds) -> Array:
        """Return the position of each predicted class."""
        position = {"": self.no_answer} | {name: place for place, name in enumerate(self.classes)}
        return np.array([position[name] for name in answers["prediction"]])

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        chosen, positive = self.positions(answers), self.positive_index if self.positive else None
        weights = answers.get(WEIGHT)
        scores = of_classes(truth, chosen, answers["probabilities"], positive, weights)
        if self.abstain is None:
            return scores
        given = answers["prediction"] != ""
        answered, right = np.average([given, given & (chosen == truth)], 1, weights).tolist()
        accuracy = right / answered if answered else None
        return scores | {"answered": answered, "accuracy_answered": accuracy}

    @property
    def cutoff(self) -> float:
        """The probability from which the positive class is predicted."""
        even = np.exp(self.offsets[self.positive_index] - np.logaddexp.reduce(self.offsets))
        return self.threshold or round(float(even), 4)  # 0.5, but for class weights.

    def baseline(self, count: int) -> Feeds:
        """It never abstains. Its probabilities are weighted if the model's are left so."""
        shares, choice = np.array(self.shares), np.full(count, np.argmax(self.shares))
        if self.weights and self.temperature is None:
            shares = shares * self.weights / (shares @ self.weights)
        chances = np.broadcast_to(shares, (count, len(shares)))
        return self._decide(chances, choice, None)

    def describe(self) -> list[Output]:
        names = self.classes
        chances = Output("probabilities", listing(names, 12), labels=names, prefix="probability_")
        thresholds = {self.positive: self.cutoff} if self.positive else {}
        return [
            Output("prediction", "a class's name", (*names, "") if self.abstain else names),
            replace(chances, thresholds=thresholds, abstain=self.abstain),
        ]


def _with_threshold(head: C, options: DecisionOptions, validation: Feeds) -> C:
    if (count := len(head.classes)) != 2:
        raise MltkError(f"A threshold needs two classes, and this model has {count}.")
    if options.positive is not None:
        head = replace(head, positive=head.classes[position_of(options.positive, head.classes)])
    given = options.threshold
    goal = None if given is None else Goal.parse(given, "--threshold", _THRESHOLD_GOALS)
    if isinstance(goal, Goal):
        ranking = head.scorer.of_outputs(head, validation).flagging()
        least = goal.reach(ranking, f"--threshold {given}")
        head = replace(head, threshold=least, threshold_goal=goal)
    elif goal is None or 0 < goal < 1:
        head = replace(head, threshold=goal)
    else:
        raise MltkError(f"--threshold takes a probability between 0 and 1, not {goal}.")
    scorer = head.scorer.of_outputs(head, validation)
    hits, flagged = scorer.flagging().hits, scorer.chosen == head.positive_index
    notice(
        f"Predicting {quoted(str(head.positive))} from a probability of {head.cutoff:g}: "
        f"on validation{_OUT_OF_FOLD if head.threshold_goal else ''}, "
        f"precision {share_in_words(hits, flagged, scorer.answers)} and "
        f"recall {share_in_words(flagged, hits, scorer.answers)}."
    )
    return head


def _with_abstention(head: C, options: DecisionOptions, validation: Feeds) -> C:
    if isinstance(goal := Goal.parse(options.abstain, "--abstain", ["accuracy"]), Goal):
        ranking = head.scorer.of_outputs(head, validation).answering()
        least = goal.reach(ranking, f"--abstain {options.abstain}")
        head = replace(head, abstain=least, abstain_goal=goal)
    elif 0 <= goal <= 1:
        head = replace(head, abstain=goal)
    else:
        raise MltkError(f"--abstain takes a probability from 0 to 1, not {goal}.")
    scorer = head.scorer.of_outputs(head, validation)
    right, answered = scorer.answering().hits, scorer.answers["prediction"] != ""
    notice(
        f"Abstaining under a probability of {head.abstain:g}: "
        f"on validation{_OUT_OF_FOLD if head.abstain_goal else ''}, "
        f"{np.average(answered, weights=scorer.weights):.1%} are answered, with an "
        f"accuracy of {share_in_words(right, answered, scorer.answers)} on those."
    )
    return head
