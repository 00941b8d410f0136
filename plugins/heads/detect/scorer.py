"""What a detector's answers show: average precision, and its misses and false alarms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import Array, Charts, Feeds, Metrics, Scorer, bars, counted, notice
from mltk.plugins.heads import plots
from mltk.plugins.heads.classify.thresholds import Ranking
from mltk.plugins.heads.detect import coco

if TYPE_CHECKING:
    from mltk.plugins.heads.detect import Detect

_VERIFIED = 10  # Candidates of each photo that export compares, even below the threshold.
_FLIPS = 0.05  # The share of boxes that a near-tie in ranking or suppressing may change.


class BoxScorer(Scorer["Detect"]):
    """Average precision is over all the candidates. Precision and recall are at the threshold."""

    pooled, limits = True, (0, 1)

    @classmethod
    def of_outputs(cls, head: Detect, kept: Feeds) -> Self:
        answers = head.predict(kept["outputs"])
        return cls(
            head, kept | (head.condense(answers, kept["truth"]) if "truth" in kept else answers)
        )

    @property
    def _scores(self) -> Array:
        return self.answers["candidates"][..., 4]

    @property
    def _matches(self) -> Array:
        """Return each candidate's match at an IoU of 0.5."""
        return self.answers["matches"][..., 0, 0]

    @property
    def _given(self) -> Array:
        return np.asarray((self._scores >= np.float32(self.head.threshold)) & (self._scores > 0))

    def _precisions(self) -> Array:
        candidates, matches = self.answers["candidates"], self.answers["matches"]
        return coco.average_precision(candidates, matches, self.truth, len(self.head.classes))

    def _at_threshold(self, candidates: Array | bool, true: Array | bool) -> Metrics:
        given = self._matches[self._given & candidates]
        found, alarms = int((given >= 0).sum()), int((given == coco.FALSE).sum())
        total = int(((self.truth["crowds"] == 0) & true).sum())
        return {
            "precision": found / (found + alarms) if found + alarms else None,
            "recall": found / total if total else None,
        }

    def metrics(self) -> Metrics:
        if "truth" not in self.answers:
            return {}
        each = self._precisions()
        by_size = {f"map_{size}": _mean(each[:, n]) for n, size in enumerate(coco.SIZES) if n}
        overall = {"map": _mean(each[:, 0]), "map50": _mean(each[:, 0, 0])}
        return overall | by_size | self._at_threshold(True, True)

    def is_error(self, metric: str) -> bool:
        return False

    def evaluate(self) -> dict[str, Any]:
        if unknown := int((self.truth["classes"] == len(self.head.classes)).sum()):
            notice(f"Not scored: {counted(unknown, 'object')} of a class that training lacked.")
        return super().evaluate()

    def details(self) -> dict[str, Any]:
        each, rows = self._precisions(), {}
        for number, name in enumerate(self.head.classes):
            true = self.truth["classes"] == number
            rows[name] = {
                "ap": _mean(each[number, 0]),
                "ap50": _mean(each[number, 0, 0]),
                **self._at_threshold(self.answers["candidates"][..., 5] == number, true),
                "support": int((true & (self.truth["crowds"] == 0)).sum()),
            }
        return {"threshold": self.head.threshold, "per_class": rows}

    def ranking(self) -> Ranking:
        """Return the candidates, and at a score of 0 the objects that none of them found."""
        judged = (self._scores > 0) & (self._matches != coco.IGNORED)
        hits = self._matches[judged] >= 0
        missed = int((self.truth["crowds"] == 0).sum() - hits.sum())
        # To find those would take endless false alarms, which the last entry stands for.
        return Ranking(
            np.r_[self._scores[judged], np.zeros(missed + 1)],
            np.r_[hits, np.ones(missed, bool), False],
            np.r_[np.ones(len(hits) + missed), 1e9],
        )

    def advice(self) -> str:
        return (
            f"Boxes are given from a score of {self.head.threshold:g}, which had the best F1. "
            "export --threshold takes a number, precision=0.9, recall=0.8 or cost=1:5."
        )

    def charts(self) -> Charts:
        rows, ranking = self.details()["per_class"], self.ranking()
        by_class = {name: row["ap50"] for name, row in rows.items() if row["ap50"] is not None}
        point = self._at_threshold(True, True) | {"threshold": self.head.threshold}
        if not by_class:
            return {}
        return {
            "Precision and recall": lambda axes: plots.precision_recall(
                axes, *ranking, point | {"positive": "any object"}
            ),
            "By class": lambda axes: bars(axes, by_class, "average precision at an IoU of 0.5"),
        }

    def rank(self) -> tuple[Array, Feeds]:
        found = (self._given & (self._matches >= 0)).sum(1)
        missed = (self.truth["crowds"] == 0).sum(1) - found
        alarms = (self._given & (self._matches == coco.FALSE)).sum(1)
        return missed + alarms, {"found": found, "missed": missed, "false alarms": alarms}

    def illustrate(self, position: int, pixels: Array) -> Array:
        from mltk.plugins.kinds.image.dense.drawing import GREEN, ORANGE, RED, Sheet

        sheet, truth, given = Sheet(pixels, 720), self.truth[position], self._given[position]
        matches, names = self._matches[position][given], self.head.classes
        for box, match in zip(self.answers["candidates"][position][given], matches, strict=True):
            alarm = match == coco.FALSE
            text = f"{names[int(box[5])]} {box[4]:.2f}" if alarm else ""
            sheet.box(box[:4], text, RED if alarm else GREEN)
        for place in np.setdiff1d(np.flatnonzero(truth["crowds"] == 0), matches):
            sheet.box(truth["boxes"][place], names[truth["classes"][place]], ORANGE)
        sheet.key({"found": GREEN, "missed": ORANGE, "false alarm": RED})
        return np.asarray(sheet.image)

    def difference(self, other: Feeds) -> float:
        """Hold each box to its counterpart, wherever in the list rounding has put that."""
        gaps = [0.0]
        for own, theirs in ((self.answers, other), (other, self.answers)):
            for row, (mine, others) in enumerate(
                zip(own["candidates"], theirs["candidates"], strict=True)
            ):
                given = own["prediction"][row] != ""
                names = np.array(self.head.classes)[mine[given, 5].astype(int)]
                listed = np.c_[own["boxes"][row], own["scores"][row]]
                if (own["prediction"][row][given] != names).any() or (
                    listed != mine[:, :5] * given[:, None]
                ).any():
                    return 1.0
                if (given != (mine[:, 4] >= self.head.threshold))[
                    np.abs(mine[:, 4] - self.head.threshold) > 0.002
                ].any():
                    return 1.0
                scale = np.array([*[max(1, mine[:, :4].max())] * 4, 1, 1])
                compared = mine[: max(_VERIFIED, given.sum())]
                gaps += (np.abs(compared[:, None] - others) / scale).max(2).min(1).tolist()
        return float(np.sort(gaps)[-1 - int(_FLIPS * len(gaps))])


def _mean(values: Array) -> float | None:
    known = np.asarray(values)[~np.isnan(values)]
    return float(known.mean()) if known.size else None
