"""One class out of several."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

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
    Port,
    Supervised,
    Target,
    TargetType,
    Training,
    constant,
    counted,
    inform,
    listing,
    notice,
    quoted,
    share_in_words,
    units_of,
)
from mltk.plugins.heads import plots
from mltk.plugins.heads.calibration import expected_calibration_error, fit_temperature
from mltk.plugins.heads.classify.options import (
    ClassOptions,
    DecisionOptions,
    parse_class_weights,
    position_of,
)
from mltk.plugins.heads.classify.thresholds import (
    ABSTAINED,
    Goal,
    Ranking,
    operating_points,
    points_in_words,
)

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

MAX_CLASSES = 10_000
_RARE = 0.2  # Of the training examples.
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
    judged_by: ClassVar[str] = "log_loss"  # No threshold moves it, and a rare class counts.
    classes: tuple[str, ...]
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

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        weights = None if self.weights is None else constant(self.weights, outputs.device)
        return cross_entropy(
            *self.flatten(outputs, target), weights, label_smoothing=self.smoothing
        )

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        if type(self).loss is not Classify.loss:
            return super().losses(outputs, target)
        return cross_entropy(outputs, target, reduction="none", label_smoothing=self.smoothing)

    def class_weights(self, target: Tensor) -> Tensor | float:
        return 1.0 if self.weights is None else constant(self.weights, target.device)[target]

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
        from mltk.plugins import Matcher, as_classes, count_categories, in_order

        column = as_classes(column)
        classes = tuple(in_order(list(count_categories(column))))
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
        weights = parse_class_weights(class_weights, classes, counts)
        shares = tuple((counts / counts.sum()).tolist())
        return cls(column.name, classes, shares, weights, positive=positive, temperature=1.0)

    def extended(self, target: Target) -> Self:
        from mltk.plugins import Matcher, count_categories, in_order

        known, column = Matcher(self.classes), self._as_classes(target.column)
        new = in_order([name for name in count_categories(column) if known.find(name) < 0])
        if not new or self.outputs != len(self.classes):  # Only a logit can be added at the end.
            return self
        notice(f"Added the new {'class' + 'es' * (len(new) > 1)} {listing(new)}.")
        classes = (*self.classes, *new)
        positions = Matcher(classes).positions(column)[target.rows]
        counts = 1 + np.bincount(positions, minlength=len(classes))  # An old class may be absent.
        weights = self.weights and (*self.weights, *[1.0] * len(new))
        shares = tuple((counts / counts.sum()).tolist())
        return replace(self, classes=classes, shares=shares, weights=weights, positive=None)

    @property
    def _offsets(self) -> Array:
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
        temperature = fit_temperature(logits, truth, self._offsets, validation.get(WEIGHT))
        if temperature != 1:
            inform(
                f"Calibrated {quoted(self.target)} at a temperature of {temperature:g}; "
                "--no-calibrate leaves its probabilities alone."
            )
        return replace(self, temperature=temperature)

    def for_export(self, options: DecisionOptions, validation: Feeds) -> Self:
        head = self
        if options.threshold is not None or options.positive is not None:
            head = self._with_threshold(options.threshold, options.positive, validation)
            answers = head.answers(validation)
            hits, flagged = (
                answers["truth"] == head._positive,
                answers["prediction"] == head.positive,
            )
            notice(
                f"Predicting {quoted(str(head.positive))} from a probability of "
                f"{head._threshold:g}: on validation{_OUT_OF_FOLD if head.threshold_goal else ''}, "
                f"precision {share_in_words(hits, flagged, answers)} and "
                f"recall {share_in_words(flagged, hits, answers)}."
            )
        if options.abstain is not None:
            head = head._with_abstention(options.abstain, validation)
            answers = head.answers(validation)
            right, answered = (
                head.positions(answers) == answers["truth"],
                answers["prediction"] != "",
            )
            notice(
                f"Abstaining under a probability of {head.abstain:g}: on validation"
                f"{_OUT_OF_FOLD if head.abstain_goal else ''}, "
                f"{np.average(answered, weights=answers.get(WEIGHT)):.1%} are answered, with an "
                f"accuracy of {share_in_words(right, answered, answers)} on those."
            )
        return head

    def _with_threshold(
        self, given: float | str | None, named: str | None, validation: Feeds
    ) -> Self:
        if (count := len(self.classes)) != 2:
            raise MltkError(f"A threshold needs two classes, and this model has {count}.")
        positive = (
            self.positive if named is None else self.classes[position_of(named, self.classes)]
        )
        head = replace(self, positive=positive)
        goal = None if given is None else Goal.parse(given, "--threshold", _THRESHOLD_GOALS)
        if not isinstance(goal, Goal):
            if goal is not None and not 0 < goal < 1:
                raise MltkError(f"--threshold takes a probability between 0 and 1, not {goal}.")
            return replace(head, threshold=goal)
        threshold = goal.reach(head._flagging(head.answers(validation)), f"--threshold {given}")
        return replace(head, threshold=threshold, threshold_goal=goal)

    def _with_abstention(self, given: float | str, validation: Feeds) -> Self:
        if not isinstance(goal := Goal.parse(given, "--abstain", ["accuracy"]), Goal):
            if not 0 <= goal <= 1:
                raise MltkError(f"--abstain takes a probability from 0 to 1, not {goal}.")
            return replace(self, abstain=goal)
        least = goal.reach(self._answering(self.answers(validation)), f"--abstain {given}")
        return replace(self, abstain=least, abstain_goal=goal)

    def _flagging(self, answers: Feeds) -> Ranking:
        chances, hits = answers["probabilities"], answers["truth"] == self._positive
        return Ranking(chances[:, self._positive], hits, answers.get(WEIGHT, np.ones(len(hits))))

    def _answering(self, answers: Feeds) -> Ranking:
        chances, right = answers["probabilities"], self.positions(answers) == answers["truth"]
        return Ranking(chances.max(1), right, answers.get(WEIGHT, np.ones(len(right))))

    def answers(self, kept: Feeds) -> Feeds:
        """The examples that chose a threshold are each judged by one chosen without them."""
        if "truth" not in kept or not (self.threshold_goal or self.abstain_goal):
            return super().answers(kept)
        answers = kept | replace(self, abstain=None).predict(kept["outputs"])
        units, least = units_of(kept), np.array(self.abstain or 0)
        if self.threshold_goal:
            ranking, yes = self._flagging(answers), self._positive
            flagged = ranking.scores >= self.threshold_goal.out_of_fold(ranking, units)
            answers["prediction"] = np.array(self.classes, object)[np.where(flagged, yes, 1 - yes)]
        if self.abstain_goal:
            least = self.abstain_goal.out_of_fold(self._answering(answers), units)
        answers["prediction"][answers["probabilities"].max(1) < least] = ""
        return answers

    def advice(self, answers: Feeds) -> str | None:
        """With a rare class, show what other thresholds would give."""
        points = self._operating_points(answers, answers["truth"])
        if not points or self.shares[self._positive] > _RARE:
            return None
        return (
            f"{quoted(str(self.positive))} is rare, and is predicted from a probability of "
            f"{self._threshold:g}. On validation:\n{points_in_words(points)}"
        )

    def _operating_points(self, answers: Feeds, truth: Array) -> dict[str, dict[str, float]]:
        if self.positive is None or not (truth == self._positive).any():
            return {}
        return operating_points(self._flagging(answers | {"truth": truth}), self._threshold)

    def with_none_label(self, name: str) -> Self:
        return replace(self, none_label=name.strip())

    def read(self, column: Column) -> tuple[Array, Array]:
        from mltk.plugins import MISSING, Matcher

        column = self._as_classes(column)
        positions = Matcher(self.classes).positions(column)
        if self.none_label is not None and self._no_answer == ABSTAINED:
            positions[Matcher([self.none_label]).positions(column) == 0] = ABSTAINED
        return positions, positions != MISSING

    def _as_classes(self, column: Column) -> Column:
        """Read `["spam"]` as spam, unless a stored model has such lists of one as its classes."""
        from mltk.plugins import as_class, as_classes

        return as_classes(column) if all(as_class(c) == c for c in self.classes) else column

    @property
    def _no_answer(self) -> int:
        """The position that abstaining counts as: that of `none_label`, if it is a class."""
        from mltk.plugins import Matcher

        position = -1 if self.none_label is None else Matcher(self.classes).find(self.none_label)
        return ABSTAINED if position < 0 else position

    def unknown(self, truth: Array) -> Array:
        return np.asarray((truth < 0) & (truth != ABSTAINED))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        logits = outputs
        if self.temperature not in (None, 1):
            logits = logits / np.float32(self.temperature)
        if self._offsets.any():
            logits = logits + self._offsets.astype(np.float32)
        probabilities = logits.op("Softmax", axis=-1)
        if self.threshold is None:
            names, choice = self.classes, self._choose_in_onnx(graph, outputs)
        else:
            yes = self._positive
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
        logits = outputs.astype(float) / (self.temperature or 1) + self._offsets
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return self._decide(odds / odds.sum(axis=-1, keepdims=True), outputs.argmax(axis=-1))

    def _decide(self, probabilities: Array, choice: Array) -> Feeds:
        if self.threshold is not None:
            yes = self._positive
            choice = np.where(probabilities[..., yes] >= self.threshold, yes, 1 - yes)
        choice = np.where(probabilities.max(axis=-1) < (self.abstain or 0), -1, choice)
        prediction = np.array([*self.classes, ""], object)[choice]
        return {"prediction": prediction, "probabilities": probabilities}

    @property
    def _positive(self) -> int:
        assert self.positive is not None
        return self.classes.index(self.positive)

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        probabilities = expected["probabilities"]
        gap = np.abs(answers["probabilities"] - probabilities).max()
        # Another class is as wrong as the probabilities were far from a tie.
        if self.threshold is None:
            ranked = np.sort(probabilities * np.exp(self._offsets.min() - self._offsets), axis=-1)
            margin = (ranked[..., -1] - ranked[..., -2]) / 2
        else:
            margin = np.abs(probabilities[..., self._positive] - self.threshold)
        if self.abstain is not None:
            margin = np.minimum(margin, np.abs(probabilities.max(axis=-1) - self.abstain))
        return float(margin[answers["prediction"] != expected["prediction"]].max(initial=gap))

    def positions(self, answers: Feeds) -> Array:
        """Return the position of each predicted class."""
        position = {"": self._no_answer} | {name: place for place, name in enumerate(self.classes)}
        return np.array([position[name] for name in answers["prediction"]])

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from mltk.plugins.heads import metrics

        chosen, positive = self.positions(answers), self._positive if self.positive else None
        weights = answers.get(WEIGHT)
        scores = metrics.of_classes(truth, chosen, answers["probabilities"], positive, weights)
        if self.abstain is None:
            return scores
        given = answers["prediction"] != ""
        answered, right = np.average([given, given & (chosen == truth)], 1, weights).tolist()
        accuracy = right / answered if answered else None
        return scores | {"answered": answered, "accuracy_answered": accuracy}

    def details(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        from mltk.plugins.heads.metrics import by_name

        chances, weights = answers["probabilities"], answers.get(WEIGHT)
        error = expected_calibration_error(chances.max(1), chances.argmax(1) == truth, weights)
        rows = by_name(self.classes, truth, self.positions(answers), weights)
        points = self._operating_points(answers, truth)
        thresholds = {"per_threshold": points} if points else {}
        return {"calibration_error": error, "per_class": rows, **thresholds}

    def evaluate(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        if self.unknown(truth).all():
            raise MltkError(
                f"No example has one of the model's classes, {listing(self.classes)}. "
                "For images, name the folder that holds the class folders."
            )
        if count := int(self.unknown(truth).sum()):
            notice(
                f"Counted as wrong: {counted(count, 'example')} of a class that the model lacks."
            )
        if self.none_label and self._no_answer == ABSTAINED and ABSTAINED not in truth:
            notice(f"No example has the class {quoted(self.none_label)} of --none-label.")
        scores = super().evaluate(answers, truth)
        if self.positive is None:
            return scores
        return {**scores, "positive": self.positive, "threshold": self._threshold}

    @property
    def _threshold(self) -> float:
        even = np.exp(self._offsets[self._positive] - np.logaddexp.reduce(self._offsets))
        return self.threshold or round(float(even), 4)  # 0.5, but for class weights.

    def baseline(self, count: int) -> Feeds:
        """It never abstains. Its probabilities are weighted if the model's are left so."""
        shares, choice = np.array(self.shares), np.full(count, np.argmax(self.shares))
        if self.weights and self.temperature is None:
            shares = shares * self.weights / (shares @ self.weights)
        chances = np.broadcast_to(shares, (count, len(shares)))
        return replace(self, abstain=None)._decide(chances, choice)

    def baseline_answers(self, answers: Feeds, truth: Array) -> Feeds:
        """In a class that training lacked they are equal, or it would sink the baseline alone."""
        trivial = super().baseline_answers(answers, truth)
        new = (truth >= 0) & (np.take(self.shares, truth.clip(0)) == 0)
        chances = np.where(new[:, None], answers["probabilities"], trivial["probabilities"])
        return trivial | {"probabilities": chances}

    def describe(self) -> list[Output]:
        names = self.classes
        chances = Output("probabilities", listing(names, 12), labels=names, prefix="probability_")
        thresholds = {self.positive: self._threshold} if self.positive else {}
        return [
            Output("prediction", "a class's name", (*names, "") if self.abstain else names),
            replace(chances, thresholds=thresholds, abstain=self.abstain),
        ]

    def mean_metrics(self, answers: Feeds, truth: Array) -> list[MeanMetric]:
        from mltk.plugins.heads.metrics import auc_terms

        chances = answers["probabilities"][np.arange(len(truth)), truth.clip(0)].astype(float)
        # A class that a model lacks has the least probability, and rows of no class have no loss.
        chances = np.where(truth == ABSTAINED, 1, np.where(truth < 0, 0, chances))
        means = [
            MeanMetric("accuracy", self.positions(answers) == truth),
            MeanMetric("log_loss", -np.log(chances.clip(1e-15, 1))),
        ]
        if self.positive and 0 < (truth == self._positive).sum() < len(truth):
            terms = auc_terms(*self._flagging(answers | {"truth": truth}))
            means.append(MeanMetric("auc", terms, lambda means: np.clip(means, 0, 1)))
        return means

    def charts(self, answers: Feeds, truth: Array) -> Charts:
        chosen, chances = self.positions(answers), answers["probabilities"]
        judged = np.where(chosen < 0, chances.argmax(1), chosen)  # Also where it abstained.
        confidence = chances[np.arange(len(chosen)), judged]
        charts: Charts = {"Confusion": lambda a: plots.confusion(a, self.classes, truth, chosen)}
        if self.positive and (is_positive := truth == self._positive).any():
            point = {"positive": self.positive, "threshold": self._threshold}
            curve = is_positive, chances[:, self._positive], answers.get(WEIGHT)
            charts["Precision and recall"] = lambda axes: plots.precision_recall(
                axes, *curve, self.metrics(answers, truth) | point
            )
            charts["Lift"] = lambda axes: plots.lift(axes, *curve)
        return charts | {"Calibration": lambda a: plots.calibration(a, confidence, judged == truth)}

    def rank(self, answers: Feeds, truth: Array) -> tuple[Array, Feeds]:
        chances, true = answers["probabilities"], np.array(self.classes, object)[truth]
        surprise = -np.log(chances[np.arange(len(truth)), truth].clip(1e-300))
        shown = {"true": true, "predicted": answers["prediction"], "probability": chances.max(1)}
        return surprise * (true != answers["prediction"]), shown
