"""Scores answers that are classes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    WEIGHT,
    Array,
    Charts,
    Feeds,
    MeanMetric,
    Metrics,
    MltkError,
    Scorer,
    counted,
    listing,
    notice,
    quoted,
    units_of,
)
from mltk.plugins.heads import plots
from mltk.plugins.heads.calibration import expected_calibration_error
from mltk.plugins.heads.classify.thresholds import Ranking, operating_points, points_in_words

if TYPE_CHECKING:
    from mltk.plugins.heads.classify import Classify

ABSTAINED = -9  # In the place of a predicted class.
_RARE = 0.2  # Of the training examples.


class ClassScorer(Scorer["Classify"]):
    """A truth is a position among the head's classes, and is negative if the model lacks it."""

    judged_by = "log_loss"  # No threshold moves it, and a rare class counts.

    @classmethod
    def of_outputs(cls, head: Classify, kept: Feeds) -> Self:
        """The examples that chose a threshold are each judged by one chosen without them."""
        if "truth" not in kept or not (head.threshold_goal or head.abstain_goal):
            return super().of_outputs(head, kept)
        answers = kept | replace(head, abstain=None).predict(kept["outputs"])
        units, least = units_of(kept), np.array(head.abstain or 0)
        if head.threshold_goal:
            ranking, yes = cls(head, answers).flagging(), head.positive_index
            flagged = ranking.scores >= head.threshold_goal.out_of_fold(ranking, units)
            answers["prediction"] = np.array(head.classes, object)[np.where(flagged, yes, 1 - yes)]
        if head.abstain_goal:
            least = head.abstain_goal.out_of_fold(cls(head, answers).answering(), units)
        answers["prediction"][answers["probabilities"].max(1) < least] = ""
        return cls(head, answers)

    @classmethod
    def with_none_label(cls, head: Classify, name: str) -> Classify:
        return replace(head, none_label=name.strip())

    @property
    def chances(self) -> Array:
        return self.answers["probabilities"]

    @functools.cached_property
    def chosen(self) -> Array:
        return self.head.positions(self.answers)

    def flagging(self) -> Ranking:
        """Rank the examples by their chance of the positive class."""
        yes = self.head.positive_index
        return self._ranking(self.chances[:, yes], self.truth == yes)

    def answering(self) -> Ranking:
        """Rank the examples by how sure their answers are."""
        return self._ranking(self.chances.max(1), self.chosen == self.truth)

    def _ranking(self, scores: Array, hits: Array) -> Ranking:
        return Ranking(scores, hits, self.answers.get(WEIGHT, np.ones(len(hits))))

    @property
    def _has_positives(self) -> bool:
        return self.head.positive is not None and self.head.positive_index in self.truth

    def baseline(self) -> Self:
        """In a class that training lacked they are equal, or it would sink the baseline alone."""
        trivial, truth = super().baseline(), self.truth
        new = (truth >= 0) & (np.take(self.head.shares, truth.clip(0)) == 0)
        trivial.answers["probabilities"] = np.where(new[:, None], self.chances, trivial.chances)
        return trivial

    def evaluate(self) -> dict[str, Any]:
        head, unknown = self.head, self.head.unknown(self.truth)
        if unknown.all():
            raise MltkError(
                f"No example has one of the model's classes, {listing(head.classes)}. "
                "For images, name the folder that holds the class folders."
            )
        if count := int(unknown.sum()):
            notice(
                f"Counted as wrong: {counted(count, 'example')} of a class that the model lacks."
            )
        if head.none_label and head.no_answer == ABSTAINED and ABSTAINED not in self.truth:
            notice(f"No example has the class {quoted(head.none_label)} of --none-label.")
        if head.positive is None:
            return super().evaluate()
        return {**super().evaluate(), "positive": head.positive, "threshold": head.cutoff}

    def mean_metrics(self) -> list[MeanMetric]:
        truth = self.truth
        chances = self.chances[np.arange(len(truth)), truth.clip(0)].astype(float)
        # A class that a model lacks has the least probability, and rows of no class have no loss.
        chances = np.where(truth == ABSTAINED, 1, np.where(truth < 0, 0, chances))
        means = [
            MeanMetric("accuracy", self.chosen == truth),
            MeanMetric("log_loss", -np.log(chances.clip(1e-15, 1))),
        ]
        if self._has_positives and not (ranking := self.flagging()).hits.all():
            means.append(MeanMetric("auc", _auc_terms(*ranking), lambda auc: np.clip(auc, 0, 1)))
        return means

    def details(self) -> dict[str, Any]:
        right = self.chances.argmax(1) == self.truth
        details = {
            "calibration_error": expected_calibration_error(
                self.chances.max(1), right, self.weights
            ),
            "per_class": by_name(self.head.classes, self.truth, self.chosen, self.weights),
        }
        if self._has_positives:
            details["per_threshold"] = operating_points(self.flagging(), self.head.cutoff)
        return details

    def advice(self) -> str | None:
        """With a rare class, show what other thresholds would give."""
        head = self.head
        if not self._has_positives or head.shares[head.positive_index] > _RARE:
            return None
        points = points_in_words(operating_points(self.flagging(), head.cutoff))
        return (
            f"{quoted(str(head.positive))} is rare, and is predicted from a probability of "
            f"{head.cutoff:g}. On validation:\n{points}"
        )

    def charts(self) -> Charts:
        head, truth, chosen = self.head, self.truth, self.chosen
        judged = np.where(chosen < 0, self.chances.argmax(1), chosen)  # Also where it abstained.
        confidence = self.chances[np.arange(len(chosen)), judged]
        charts: Charts = {"Confusion": lambda a: plots.confusion(a, head.classes, truth, chosen)}
        if self._has_positives:
            point = self.metrics() | {"positive": head.positive, "threshold": head.cutoff}
            charts["Precision and recall"] = lambda axes: plots.precision_recall(
                axes, *self.flagging(), point
            )
            charts["Lift"] = lambda axes: plots.lift(axes, *self.flagging())
        labels = "probability given to the prediction", "share that was right"
        charts["Calibration"] = lambda a: plots.calibration(
            a, confidence, judged == truth, 20, labels
        )
        return charts

    def rank(self) -> tuple[Array, Feeds]:
        true = np.array(self.head.classes, object)[self.truth]
        surprise = -np.log(self.chances[np.arange(len(true)), self.truth].clip(1e-300))
        predicted, confidence = self.answers["prediction"], self.chances.max(1)
        shown = {"true": true, "predicted": predicted, "probability": confidence}
        return surprise * (true != predicted), shown

    def uncertainty(self) -> Array:
        """One less the margin between the two likeliest classes."""
        second, first = np.partition(self.chances, -2, axis=1)[:, -2:].T
        return np.asarray(1 - first + second)

    def suspects(self) -> Array:
        others = self.chances.astype(float)
        others[np.arange(len(others)), self.truth] = 0
        return np.asarray(others.sum(1) * (self.chances.argmax(1) != self.truth))

    def difference(self, other: Feeds) -> float:
        head, chances = self.head, self.chances
        gap = np.abs(other["probabilities"] - chances).max()
        # Another class is as wrong as the probabilities were far from a tie.
        if head.threshold is None:
            ranked = np.sort(chances * np.exp(head.offsets.min() - head.offsets), axis=-1)
            margin = (ranked[..., -1] - ranked[..., -2]) / 2
        else:
            margin = np.abs(chances[..., head.positive_index] - head.threshold)
        if head.abstain is not None:
            margin = np.minimum(margin, np.abs(chances.max(axis=-1) - head.abstain))
        return float(margin[other["prediction"] != self.answers["prediction"]].max(initial=gap))


def of_classes(
    truth: Array, chosen: Array, probabilities: Array, positive: int | None, weights: Array | None
) -> Metrics:
    """Score positions of classes. A negative `truth` is a class that the model does not have."""
    from sklearn import metrics

    known = np.flatnonzero(truth >= 0)
    scores = {
        "accuracy": float(metrics.accuracy_score(truth, chosen, sample_weight=weights)),
        "auc": None,
    }
    if positive is None:
        del scores["auc"]
        seen = np.setdiff1d(np.union1d(truth, chosen), [ABSTAINED])
        how = {"labels": seen, "average": "macro", "sample_weight": weights, "zero_division": 0}
        scores["macro_f1"] = float(metrics.f1_score(truth, chosen, **how))
    else:
        actual = truth == positive
        if 0 < actual.sum() < len(actual):
            scores["auc"] = float(
                metrics.roc_auc_score(actual, probabilities[:, positive], sample_weight=weights)
            )
        figures = metrics.precision_recall_fscore_support(
            actual, chosen == positive, average="binary", sample_weight=weights, zero_division=0
        )
        scores |= dict(zip(("precision", "recall", "f1"), map(float, figures[:3]), strict=True))
    chances = probabilities[known, truth[known]].astype(float).clip(1e-15, 1)
    counts = np.ones(len(known)) if weights is None else weights[known]
    log_loss = float(0.0 - counts @ np.log(chances) / counts.sum()) if counts.sum() else None
    return {**scores, "log_loss": log_loss}


def by_name(
    names: Sequence[str], truth: Array, chosen: Array, weights: Array | None
) -> dict[str, dict[str, float]]:
    """Return the precision, recall, F1 and support of each class, or of each label."""
    from sklearn.metrics import precision_recall_fscore_support

    figures = precision_recall_fscore_support(
        truth, chosen, labels=range(len(names)), sample_weight=weights, zero_division=0
    )
    rows = zip(*(values.tolist() for values in figures), strict=True)
    titles = ("precision", "recall", "f1", "support")
    return {n: dict(zip(titles, row, strict=True)) for n, row in zip(names, rows, strict=True)}


def _auc_terms(scores: Array, hits: Array, weights: Array) -> Array:
    """Return a value for each example whose mean is the AUC, and varies as it does (DeLong)."""
    places = np.unique(scores, return_inverse=True)[1]
    yes, no = (np.bincount(places, weights * own) for own in (hits, ~hits))
    below, above = (no.cumsum() - no / 2) / no.sum(), 1 - (yes.cumsum() - yes / 2) / yes.sum()
    auc, share = below @ yes / yes.sum(), yes.sum() / weights.sum()
    terms: Array = np.where(
        hits, auc + (below[places] - auc) / share, auc + (above[places] - auc) / (1 - share)
    )
    return terms
