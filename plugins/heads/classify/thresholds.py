"""Chooses, by a goal, the score from which examples are flagged or answered."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mltk.plugins import Array, MltkError, bundled

_FOLDS = 10
_FEWEST = 5  # Examples that must be flagged, for their precision to count.
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_EXAMPLES = {"f1": "f1", "cost": "cost=1:5"}


class Ranking(NamedTuple):
    """Each example's score, whether it is right to flag it, and its weight."""

    scores: Array
    hits: Array
    weights: Array


@dataclass(frozen=True)
class Goal:
    """The best F1, the least cost, or a precision, an accuracy or a recall to reach."""

    name: str
    value: float = 0  # For "cost", the share of a false alarm in the two costs.

    @staticmethod
    def parse(given: object, flag: str, names: Collection[str]) -> "Goal | float":
        """Return the goal that a flag names, or else the probability that it gives."""
        text = "".join(str(given).lower().split())
        if re.fullmatch(rf"-?{_NUMBER}(e-?\d+)?", text):
            return float(text)
        name, _, value = text.replace(">=", "=").partition("=")
        goal = Goal(name) if text == "f1" else None
        if name == "cost" and (costs := re.fullmatch(f"{_NUMBER}:{_NUMBER}", value)):
            alarm, miss = map(float, costs.groups())
            goal = Goal(name, alarm / (alarm + miss)) if alarm and miss else None
        elif name not in _EXAMPLES and (share := re.fullmatch(f"{_NUMBER}(%?)", value)):
            wanted = float(share[1]) / (100 if share[2] else 1)
            goal = Goal(name, wanted) if 0 < wanted <= 1 else None
        if goal is None or name not in names:
            forms = ", ".join(_EXAMPLES.get(name, f"{name}=0.9") for name in names)
            raise MltkError(
                f"{flag} takes a probability, or a goal such as {forms}; not {given!r}."
            )
        return goal

    def reach(self, ranking: Ranking, flag: str) -> float:
        """Return the threshold that reaches the goal, or raise if none does."""
        if not ranking.hits.any():
            raise MltkError(f"{flag} cannot be judged: no validation example counts towards it.")
        threshold, most = self._threshold(*ranking)
        if most is not None:
            raise MltkError(
                f"No threshold reaches {flag} on validation. The most is {most:.3f}. Ask for less, "
                "or train a better model."
            )
        return threshold

    def _threshold(self, scores: Array, hits: Array, weights: Array) -> tuple[float, float | None]:
        """Return the threshold. If it misses the goal, also return the most that can be had."""
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-1))  # Equal scores go together.
        flagged, right = (values[order].cumsum()[ends] for values in (weights, weights * hits))
        missed = None
        if self.name == "f1":
            best = np.argmax(right / (flagged + right[-1]))
        elif self.name == "cost":
            best = np.argmin(self.value * (flagged - right) - (1 - self.value) * right)
        elif self.name == "recall":
            best = np.argmax(right >= self.value * right[-1] - 1e-9)
        else:
            shares = np.where(ends + 1 >= min(_FEWEST, len(scores)), right / flagged, 0)
            missed = float(shares.max()) if shares.max() < self.value - 1e-9 else None
            best = np.flatnonzero(shares >= min(self.value, shares.max()) - 1e-9)[-1]
        falling = np.append(scores[order][ends], 0)
        return _between(float(falling[best + 1]), float(falling[best])), missed

    def out_of_fold(self, ranking: Ranking, units: Array) -> Array:
        """Return, for each example, the threshold that was chosen without its fold."""
        folds, thresholds = bundled(units, _FOLDS), np.zeros(len(units))
        for fold in np.unique(folds):
            others = folds != fold if folds.any() else slice(None)
            thresholds[folds == fold] = self._threshold(*(each[others] for each in ranking))[0]
        return thresholds


def _between(low: float, high: float) -> float:
    """Return a short number that lies well between two."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((x for x in rounded if abs(x - middle) <= (high - low) / 4), middle)


def operating_points(ranking: Ranking, usual: float) -> dict[str, dict[str, float]]:
    """Return what the `usual` threshold gives, and a few that flag so many times the positives."""
    scores, hits, weights = ranking
    share = np.average(hits, weights=weights)
    cuts = np.quantile(scores, [max(0, 1 - times * share) for times in (0.5, 1, 2, 4)])
    points = {}
    for threshold in sorted({usual, *(float(f"{cut:.2g}") for cut in cuts)} - {0, 1}, reverse=True):
        flagged = weights * (scores >= threshold)
        precision = float(flagged @ hits / (flagged.sum() or 1))
        points[f"{threshold:g}"] = {
            "flagged": float(flagged.sum() / weights.sum()),
            "precision": precision,
            "recall": float(flagged @ hits / (weights @ hits)),
            "lift": float(precision / share),
        }
    return points


def points_in_words(points: dict[str, dict[str, float]]) -> str:
    row = "{:>9} {:8.1%} {:10.3f} {:7.3f} {:5.1f}"
    lines = (row.format(name, *point.values()) for name, point in points.items())
    advice = "Choose with export --threshold: a number, f1, precision=0.9, recall=0.8 or cost=1:5."
    return "\n".join(["threshold  flagged  precision  recall  lift", *lines, advice])
