"""Object detection: a named box around each object, in the photo's own pixels."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    DenseHead,
    Feeds,
    Metrics,
    MltkError,
    Output,
    Port,
    Supervised,
    Target,
    counted,
    fold_text,
    listing,
    notice,
    option,
)
from mltk.plugins.heads.classify.options import THRESHOLD_HELP
from mltk.plugins.heads.classify.thresholds import Goal
from mltk.plugins.heads.detect import coco, suppression
from mltk.plugins.heads.detect.scorer import BoxScorer

if TYPE_CHECKING:
    from mltk.plugins import Column, Decoder, FeatureInfo, GraphBuilder

MOST_BOXES = 1000  # In one photo.


@dataclass(frozen=True)
class BoxOptions:
    threshold: float | str | None = option(None, THRESHOLD_HELP)


@dataclass(frozen=True)
class Detect(Supervised, DenseHead):
    """The network gives `boxes` `[batch, proposals, 4]`, and `scores` for each box and class."""

    task: ClassVar[str] = "detect"
    level: ClassVar[str] = "box"
    target_type = "annotation"
    output_names = ("boxes", "scores")
    export_options = BoxOptions
    scorer = BoxScorer
    script = Path(__file__).with_name("page.js")
    baseline_name = "a model that finds nothing"

    classes: tuple[str, ...]
    most: int  # Boxes that the file gives for a photo,
    proposals: int  # of so many that the network looks at.
    threshold: float = 0.5

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        cells = [json.loads(cell) for cell in target.column.texts()[target.rows]]
        names: dict[str, str] = {}  # Each in its commonest spelling.
        for name, _ in Counter(box[0] for cell in cells for box in cell).most_common():
            names.setdefault(fold_text(name), name)
        if not names:
            raise MltkError(f"No training photo of {target.examples.table.source} has a box.")
        if (fullest := max(map(len, cells))) > MOST_BOXES:
            raise MltkError(
                f"A photo has {fullest:,} boxes, and the limit is {MOST_BOXES:,}. Cut it up."
            )
        shape, most = target.preprocessor.shape, max(100, round(1.2 * fullest))
        proposals = min(2 * most, shape.height * shape.width // 64)
        return cls(
            target.column.name, tuple(sorted(names.values())), min(most, proposals), proposals
        )

    def extended(self, target: Target) -> Self:
        known = set(map(fold_text, self.classes))
        if new := [name for name in self.fit(target, None).classes if fold_text(name) not in known]:
            raise MltkError(f"The run of --from lacks the classes {listing(new)}. Train afresh.")
        return self

    def summary(self) -> str:
        return f"Boxes of {counted(len(self.classes), 'kind')} of object: {listing(self.classes)}."

    def read(self, column: Column) -> tuple[Any, Array]:
        """A class that training lacked gets the number after the last, and counts neither way."""
        numbers = {fold_text(name): number for number, name in enumerate(self.classes)}
        truth: dict[str, list[Array]] = {"boxes": [], "classes": [], "crowds": []}
        for cell in column.texts():
            rows = json.loads(cell or "[]")
            classes = np.array([numbers.get(fold_text(r[0]), len(numbers)) for r in rows], np.int64)
            truth["boxes"].append(np.array([row[1:5] for row in rows], np.float32).reshape(-1, 4))
            truth["classes"].append(classes)
            truth["crowds"].append(
                np.array([row[5] for row in rows], np.int8) | (classes == len(numbers))
            )
        if not any(map(len, truth["classes"])):  # An array of records holds no empty field.
            truth["boxes"][0], truth["classes"][0] = np.full((1, 4), np.nan, "f"), np.array([-1])
            truth["crowds"][0] = np.array([-1], np.int8)
        return truth, column.texts() != ""

    def decoder(self, maps: Sequence[FeatureInfo]) -> Decoder:
        from mltk.plugins.heads.detect.decoder import BoxDecoder

        return BoxDecoder(maps, len(self.classes), self.proposals)

    def loss(self, outputs: Any, target: Any) -> Any:
        from mltk.plugins.heads.detect.loss import detection_loss

        return detection_loss(outputs, target)

    def calibrate(self, validation: Feeds) -> Self:
        ranking = self.scorer.of_outputs(self, validation).ranking()
        if not ranking.hits[ranking.scores > 0].any():
            return self
        return replace(self, threshold=Goal("f1").reach(ranking, "--threshold f1"))

    def for_export(self, options: BoxOptions, validation: Feeds) -> Self:
        flag = f"--threshold {options.threshold}"
        goal = Goal.parse(options.threshold, "--threshold", ("f1", "precision", "recall", "cost"))
        if not isinstance(goal, Goal):
            if not 0 <= goal <= 1:
                raise MltkError(f"--threshold takes a score from 0 to 1, not {goal:g}.")
            return replace(self, threshold=goal)
        ranking = self.scorer.of_outputs(self, validation).ranking()
        if (threshold := goal.reach(ranking, flag)) == 0:
            found = ranking.hits[ranking.scores > 0].sum() / ranking.hits.sum()
            raise MltkError(
                f"No threshold reaches {flag} on validation. The most is {found:.3f}. Ask for "
                "less, or train a better model."
            )
        head = replace(self, threshold=threshold)
        scores = self.scorer.of_outputs(head, validation).metrics()
        notice(
            f"Boxes are given from a score of {threshold:g}. In validation that has a precision "
            f"of {scores['precision'] or 0:.3f} and a recall of {scores['recall'] or 0:.3f}."
        )
        return head

    def to_onnx(self, graph: GraphBuilder, outputs: Any) -> None:
        from mltk.plugins import op, take

        boxes, scores, classes = suppression.add_nodes(
            outputs["boxes"], outputs["scores"], self.proposals, self.most
        )
        given = scores >= self._least
        shown, form = given.cast("float32"), ("batch", self.most)
        names = take(np.array(["", *self.classes], object), (classes + 1) * given.cast("int64"))
        graph.output(names, Port("prediction", "string", form))
        graph.output(scores * shown, Port("scores", "float32", form))
        graph.output(boxes * shown.unsqueeze(2), Port("boxes", "float32", (*form, 4)))
        every = op(
            "Concat", boxes, scores.unsqueeze(2), classes.cast("float32").unsqueeze(2), axis=2
        )
        graph.output(every, Port("candidates", "float32", (*form, 6)))

    @property
    def _least(self) -> float:
        return max(self.threshold, suppression.FLOOR)

    def predict(self, outputs: Array) -> Feeds:
        every = np.stack([suppression.select(o["boxes"], o["scores"], self.most) for o in outputs])
        given = every[..., 4] >= np.float32(self._least)
        return {
            "prediction": np.array(["", *self.classes], object)[
                (every[..., 5].astype(int) + 1) * given
            ],
            "scores": every[..., 4] * given,
            "boxes": every[..., :4] * given[..., None],
            "candidates": every,
        }

    def describe(self) -> list[Output]:
        return [
            Output(
                "prediction",
                f'each box\'s class, best first; "" below the score {self.threshold:g}',
                ("", *self.classes),
                listed=True,
            ),
            Output("scores", listed=True, column="score", thresholds={"box": self.threshold}),
            Output(
                "boxes",
                "x1, y1, x2, y2 in the photo's own pixels",
                labels=("x1", "y1", "x2", "y2"),
                keyed=False,
                listed=True,
            ),
            Output(
                "candidates",
                "each box, its score and its class's place from 0, whatever the threshold",
                listed=True,
                hidden=True,
            ),
        ]

    def condense(self, answers: Feeds, truth: Array) -> Feeds:
        pairs = zip(answers["candidates"], truth, strict=True)
        return answers | {"matches": np.stack([coco.match(*pair) for pair in pairs])}

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        return self.scorer(self, answers | {"truth": truth}).metrics()

    def baseline(self, count: int) -> Feeds:
        return {"candidates": np.zeros((count, self.most, 6), np.float32)}
