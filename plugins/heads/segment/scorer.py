"""What masks show, from each photo's confusion matrix and a small map of its mistakes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import Array, Charts, Feeds, Metrics, Scorer, bars

if TYPE_CHECKING:
    from mltk.plugins.heads.segment import Segment

_SIDE = 192  # Of the map of mistakes.
_FOUND, _MISSED, _FALSE, _CONFUSED = 1, 2, 3, 4  # The first class is taken as the background.


def compare(masks: Array, true: Array, classes: int) -> Feeds:
    """Return `confusion` `[photos, true, predicted]` and `mistakes`. A true -1 does not count."""
    from PIL import Image

    confusion, mistakes = [], []
    for mask, truth in zip(masks, true, strict=True):
        pairs = (truth.astype(np.int32) * classes + mask)[truth >= 0]
        confusion.append(np.bincount(pairs, minlength=classes**2).reshape(classes, classes))
        cases = [truth < 0, mask == truth, mask == 0, truth == 0]
        kinds = np.select(cases, [0, _FOUND * (truth > 0), _MISSED, _FALSE], _CONFUSED)
        small = Image.fromarray(kinds.astype(np.uint8)).resize((_SIDE, _SIDE), 0)
        mistakes.append(np.asarray(small))
    return {"confusion": np.stack(confusion), "mistakes": np.stack(mistakes)}


def _ious(confusion: Array) -> Array:
    """Return each class's intersection over union, or NaN if it is neither true nor predicted."""
    right = np.diagonal(confusion, axis1=-2, axis2=-1)
    union = confusion.sum(-1) + confusion.sum(-2) - right
    return np.where(union > 0, right / union.clip(1), np.nan)


class MaskScorer(Scorer["Segment"]):
    pooled, limits = True, (0, 1)

    @classmethod
    def of_outputs(cls, head: Segment, kept: Feeds) -> Self:
        return cls(head, kept | {name: kept["outputs"][name] for name in ("confusion", "mistakes")})

    @classmethod
    def of_batch(cls, head: Segment, kept: Feeds) -> Feeds:
        return head.predict(kept["outputs"])

    @property
    def _total(self) -> Array:
        return np.asarray(self.answers["confusion"].sum(0, dtype=np.int64))

    def metrics(self) -> Metrics:
        if not (total := self._total).any():
            return {"miou": None, "pixel_accuracy": None}
        return {
            "miou": float(np.nanmean(_ious(total))),
            "pixel_accuracy": float(total.trace() / total.sum()),
        }

    def baseline(self) -> Self:
        confusion = np.zeros_like(self.answers["confusion"])
        confusion[:, :, self._total.sum(1).argmax()] = self.answers["confusion"].sum(2)
        return replace(self, answers=self.answers | {"confusion": confusion})

    def details(self) -> dict[str, Any]:
        total, rows = self._total, {}
        photos = self.answers["confusion"].any(2).sum(0)
        for place, (name, iou) in enumerate(zip(self.head.classes, _ious(total), strict=True)):
            right, true, given = total[place, place], total[place].sum(), total[:, place].sum()
            rows[name] = {
                "iou": None if np.isnan(iou) else float(iou),
                "precision": float(right / given) if given else None,
                "recall": float(right / true) if true else None,
                "share": float(true / max(1, total.sum())),
                "support": int(photos[place]),
            }
        return {"per_class": rows}

    def charts(self) -> Charts:
        rows = self.details()["per_class"]
        ious = {name: row["iou"] for name, row in rows.items() if row["iou"] is not None}
        return {"By class": lambda axes: bars(axes, ious, "intersection over union")}

    def rank(self) -> tuple[Array, Feeds]:
        ious = _ious(self.answers["confusion"])
        mean = np.nansum(ious, 1) / (~np.isnan(ious)).sum(1).clip(1)
        return 1 - mean, {"miou": mean}

    def illustrate(self, position: int, pixels: Array) -> Array:
        from mltk.plugins.kinds.image.dense.drawing import GREEN, ORANGE, RED, Sheet, colour

        sheet, mistakes = Sheet(pixels, 720), self.answers["mistakes"][position]
        key: dict[str, str] = {}
        cases = {"found": GREEN, "missed": ORANGE, "false alarm": RED, "wrong class": colour(4)}
        for number, (name, own) in enumerate(cases.items(), _FOUND):
            if (mistakes == number).any():
                sheet.tint(0.7 * (mistakes == number), key.setdefault(name, own))
        sheet.key(key)
        return np.asarray(sheet.image)

    def difference(self, other: Feeds) -> float:
        """Return the share of a mask that differs, less two pixels whose classes may be tied."""
        mask = self.answers["mask"]
        differing = (mask != other["mask"]).mean((1, 2)).max()
        shares = np.abs(self.answers["shares"] - other["shares"]).max()
        return max(0.0, float(max(differing, shares)) - 2 / mask[0].size)
