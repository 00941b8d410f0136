"""Defects, found from good photos alone: a score, a heat map, and an alarm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    Charts,
    DenseHead,
    Feeds,
    Metrics,
    MltkError,
    Output,
    Port,
    Supervised,
    Target,
    counted,
    option,
)
from mltk.plugins.heads.score import AnomalyScorer, Score

if TYPE_CHECKING:
    from mltk.plugins import Column, Decoder, FeatureInfo, GraphBuilder

_PATCHES = 16_000
_USUAL_RATE = 0.05


@dataclass(frozen=True)
class AlarmOptions:
    false_alarms: float | None = option(
        None,
        "For defects: the share of good photos that may raise the alarm. By default 0.05.",
        min=0,
        max=0.5,
    )


class DefectScorer(AnomalyScorer):
    """The truth is 1 for a defect. Validation mostly has none, and so no AUC."""

    head: Defects
    pooled, limits = True, (0, 1)

    @classmethod
    def of_outputs(cls, head: Any, kept: Feeds) -> Self:
        return cls(head, kept | head.verdicts(kept["outputs"]))

    @classmethod
    def of_batch(cls, head: Any, kept: Feeds) -> Feeds:
        return dict(head.predict(kept["outputs"]))

    def metrics(self) -> Metrics:
        return self.head.metrics(self.answers, self.truth)

    def is_error(self, metric: str) -> bool:
        return metric == "false_alarms"

    def advice(self) -> str:
        head, good = self.head, int((self.truth == 0).sum())
        return (
            f"The alarm is raised above a score of {head.threshold:.4g}. Going by "
            f"{counted(good, 'good photo')} held out, about {head.false_alarms:.1%} of new good "
            "ones will raise it; export --false-alarms RATE sets that."
        )

    def charts(self) -> Charts:
        return super().charts() if (self.truth == 0).all() else {}

    def rank(self) -> tuple[Array, Feeds]:
        """Rank the strangest good photos, and the defects that look most usual."""
        scores, threshold = self.answers["prediction"], self.head.threshold
        badness = np.where(self.truth == 0, scores, 2 * threshold - scores)
        return badness, {"score": scores, "alarm": self.answers["alarm"], "defect": self.truth}

    def illustrate(self, position: int, pixels: Array) -> Array:
        from mltk.plugins.kinds.image.dense.drawing import Sheet

        sheet = Sheet(pixels, 480)
        [heat] = self.head.predict(self.answers["outputs"][[position]])["heatmap"]
        sheet.heat(heat, self.head.threshold)
        return np.asarray(sheet.image)

    def difference(self, other: Feeds) -> float:
        heat = np.abs(self.answers["heatmap"] - other["heatmap"]).max()
        wrong = other["alarm"] != (other["prediction"] > np.float32(self.head.threshold))
        return float(max(super().difference(other), heat, wrong.any()))


@dataclass(frozen=True)
class Defects(Score, Supervised, DenseHead):
    """The network gives a `score`, each patch's `distances` from good ones, and its `extent`."""

    task: ClassVar[str] = "defects"
    stands_for = "score"
    kinds = ("image",)
    has_loss = False
    output_names = ("score", "distances", "extent")
    export_options = AlarmOptions
    scorer = DefectScorer
    script = Path(__file__).with_name("page.js")
    baseline_name = "a model that never raises the alarm"

    patches: int = _PATCHES  # The most that the file holds.
    canvas: tuple[int, int] = (0, 0)  # The height and the width that `distances` cover.
    threshold: float = 1
    false_alarms: float = 0  # The rate that it holds.

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        shape = target.preprocessor.shape
        patches = min(_PATCHES, len(target.rows) * shape.height * shape.width // 256)
        return cls(target.column.name, patches=patches, canvas=(shape.height, shape.width))

    def stored_values(self) -> list[str]:
        return ["features of small patches of the training photos"]

    def read(self, column: Column) -> tuple[Array, Array]:
        from mltk.plugins.kinds.image.dense.reader import is_good

        return np.array([not is_good(text) for text in column.texts()], np.int64), column.present()

    def decoder(self, maps: Sequence[FeatureInfo]) -> Decoder:
        from mltk.plugins.heads.defects.bank import MemoryBank

        return MemoryBank(maps, self.patches)

    def calibrate(self, validation: Feeds) -> Self:
        scores = _good_scores(validation)
        placed = super().calibrate({"outputs": scores[:, None]})
        return placed._holding(max(_USUAL_RATE, 1 / (len(scores) + 1)), scores)

    def for_export(self, options: AlarmOptions, validation: Feeds) -> Self:
        scores, rate = _good_scores(validation), options.false_alarms or 1e-6
        if rate * (len(scores) + 1) < 1 - 1e-9:
            least = math.ceil(1000 / (len(scores) + 1)) / 1000
            raise MltkError(
                f"It takes {math.ceil(1 / rate - 1):,} good photos held out to hold that rate, and "
                f"this run had {len(scores):,}. Ask for {least} "
                "or more, or train again with more photos or a larger --valid-fraction."
            )
        return self._holding(rate, scores)

    def _holding(self, rate: float, scores: Array) -> Self:
        """A new good photo may as well take any rank among those held out (Vovk et al., 2005)."""
        above = math.floor(rate * (len(scores) + 1) + 1e-9)
        # A hair higher, so that rounding in the file does not put that very photo over it.
        threshold = float(np.sort(scores)[-above]) + 1e-5
        return replace(self, threshold=threshold, false_alarms=above / (len(scores) + 1))

    def to_onnx(self, graph: GraphBuilder, outputs: Any) -> None:
        from mltk.plugins import ints
        from mltk.plugins.kinds.image.dense.extent import photo_sizes, stretched

        super().to_onnx(graph, outputs["score"])
        alarm = outputs["score"].squeeze(1) > self.threshold
        graph.output(alarm.cast("int64"), Port("alarm", "int64", ("batch",)))
        size, fitted = photo_sizes(outputs["extent"])
        whole = graph.constant(ints(*self.canvas))
        heat = stretched(stretched(outputs["distances"], whole, whole), fitted, size)
        graph.output(heat.squeeze(1), Port("heatmap", "float32", ("batch", "height", "width")))

    def verdicts(self, outputs: Array) -> Feeds:
        """Return the file's outputs but for the heat map."""
        alarm = outputs["score"][:, 0] > np.float32(self.threshold)
        return super().predict(outputs["score"]) | {"alarm": alarm.astype(np.int64)}

    def predict(self, outputs: Array) -> Feeds:
        import torch

        from mltk.plugins.kinds.image.dense.network import resized

        *size, height, width = outputs["extent"][0].astype(int).tolist()
        heat = resized(torch.from_numpy(outputs["distances"].copy()), self.canvas)
        return self.verdicts(outputs) | {
            "heatmap": resized(heat[..., :height, :width], size)[:, 0].numpy()
        }

    def describe(self) -> list[Output]:
        rule = (
            f"1 above the score {self.threshold:.4g}, as {self.false_alarms:.1%} of good photos are"
        )
        return [
            *super().describe(),
            Output("alarm", rule),
            Output(
                "heatmap",
                "the score of each pixel",
                per_pixel=True,
                thresholds={"alarm": self.threshold},
            ),
        ]

    def condense(self, answers: Feeds, truth: Array) -> Feeds:
        return {name: values for name, values in answers.items() if name != "heatmap"}

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from sklearn.metrics import roc_auc_score

        good, alarms = truth == 0, answers["alarm"]
        both = good.any() and not good.all()
        return {
            "auc": float(roc_auc_score(truth, answers["prediction"])) if both else None,
            "false_alarms": float(alarms[good].mean()) if good.any() else None,
            "recall": None if good.all() else float(alarms[~good].mean()),
        }

    def baseline(self, count: int) -> Feeds:
        return {"prediction": np.zeros(count), "alarm": np.zeros(count, np.int64)}


def _good_scores(validation: Feeds) -> Array:
    if not (good := validation["truth"] == 0).any():
        raise MltkError("No validation photo is good. Put the good ones in a folder called good.")
    return np.asarray(validation["outputs"]["score"][good, 0])
