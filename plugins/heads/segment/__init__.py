"""Semantic segmentation: a class for each pixel, at the photo's own size."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    DenseHead,
    Feeds,
    Layout,
    Metrics,
    MltkError,
    Output,
    Port,
    Supervised,
    Target,
    listing,
    option,
)
from mltk.plugins.heads.segment.legend import Legend
from mltk.plugins.heads.segment.scorer import MaskScorer, compare

if TYPE_CHECKING:
    from mltk.plugins import Column, Decoder, FeatureInfo, GraphBuilder

FINEST = 3  # A photo's mask is worked out at up to so many times the size that the network saw.


@dataclass(frozen=True)
class MaskOptions:
    ignore_class: tuple[str, ...] = option(
        (), "For masks: neither learn nor score the pixels of this class. Repeatable."
    )


@dataclass(frozen=True)
class MaskLayout(Layout):
    def flatten(self, outputs: Any, target: Any) -> tuple[Any, Any]:
        """Give each photo's mistakes, since its mask is too large to keep."""
        from mltk.plugins import Tensors
        from mltk.plugins.heads.segment.decoder import whole_masks

        masks = whole_masks(outputs["logits"], outputs["extent"], FINEST).numpy(force=True)
        classes = outputs["logits"].shape[1]
        return Tensors.from_numpy(compare(masks, target.numpy(force=True), classes)), target


@dataclass(frozen=True)
class Segment(Supervised, DenseHead):
    """The network gives `logits` `[batch, classes, height, width]`, and its input's `extent`."""

    task: ClassVar[str] = "segment"
    level: ClassVar[str] = "pixel"
    target_type = "annotation"
    output_names = ("logits", "extent")
    options = MaskOptions
    scorer = MaskScorer
    script = Path(__file__).with_name("page.js")
    baseline_name = "a mask of the commonest class"

    legend: Legend

    @classmethod
    def fit(cls, target: Target, options: MaskOptions) -> Self:
        cells = list(map(json.loads, target.column.texts()))
        return cls(target.column.name, Legend.fit(cells, options.ignore_class))

    def extended(self, target: Target) -> Self:
        found = self.fit(target, MaskOptions()).classes
        known = {*self.classes, *(name for _, name in self.legend.values)}
        if new := [name for name in found if name not in known]:
            raise MltkError(f"The run of --from lacks the classes {listing(new)}. Train afresh.")
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        return self.legend.names

    @property
    def layout(self) -> Layout:
        return MaskLayout(self.outputs, names=self.output_names)

    def summary(self) -> str:
        pairs = zip(self.legend.numbers, self.classes, strict=True)
        return f"Masks of the classes {listing((f'{n}: {name}' for n, name in pairs), 12)}."

    def read(self, column: Column) -> tuple[Array, Array]:
        return column.texts(), column.texts() != ""

    def encode(self, truth: Array) -> Array:
        """Return a function for each photo, which loads its mask when that is needed."""
        loaders = (functools.partial(self.legend.load, json.loads(cell)) for cell in truth)
        return np.fromiter(loaders, object, len(truth))

    def decoder(self, maps: Sequence[FeatureInfo]) -> Decoder:
        from mltk.plugins.heads.segment.decoder import MaskDecoder

        return MaskDecoder(maps, len(self.classes))

    def loss(self, outputs: Any, target: Any) -> Any:
        from mltk.plugins.heads.segment.decoder import mask_loss

        return mask_loss(outputs["logits"], outputs["extent"], target)

    def to_onnx(self, graph: GraphBuilder, outputs: Any) -> None:
        from mltk.plugins import op, take
        from mltk.plugins.kinds.image.dense.extent import photo_sizes, stretched

        size, fitted = photo_sizes(outputs["extent"])
        worked = size.op("Min", fitted * FINEST)
        places = stretched(outputs["logits"], fitted, worked).op("ArgMax", axis=1, keepdims=0)
        places = places.cast("int32")
        for axis in (0, 1):  # The nearest pixel, in integers, so that no rounding can move a row.
            nearest = (size[axis].arange() * 2 + 1) * worked[axis] / (size[axis] * 2)
            places = places.op("Gather", nearest, axis=1 + axis)
        numbers = self._numbers
        graph.output(
            take(numbers, places), Port("mask", numbers.dtype.name, ("batch", "height", "width"))
        )
        flat = places.op("Flatten")
        counts = [
            flat.equals(np.int32(n)).cast("int32").sum(1).unsqueeze(1) for n in range(len(numbers))
        ]
        shares = op("Concat", *counts, axis=1).cast("float32") / flat.size(1).cast("float32")
        graph.output(shares, Port("shares", "float32", ("batch", len(numbers))))

    @property
    def _numbers(self) -> Array:
        return np.array(
            self.legend.numbers, np.uint8 if max(self.legend.numbers) < 256 else np.int32
        )

    def predict(self, outputs: Array) -> Feeds:
        import torch

        from mltk.plugins.heads.segment.decoder import whole_masks

        logits, extent = (torch.from_numpy(outputs[name].copy()) for name in self.output_names)
        places = whole_masks(logits, extent, FINEST).numpy()
        counts = np.array([np.bincount(own.ravel(), minlength=len(self.classes)) for own in places])
        return {"mask": self._numbers[places], "shares": (counts / places[0].size).astype("f")}

    def describe(self) -> list[Output]:
        legend = self.legend
        numbers = ", ".join(
            f"{n} {name}" for n, name in zip(legend.numbers, legend.names, strict=True)
        )
        palette = tuple(zip(legend.numbers, legend.colours, strict=True))
        return [
            Output("mask", f"each pixel's class: {numbers}", per_pixel=True, palette=palette),
            Output("shares", "of the pixels", labels=self.classes, prefix="share_"),
        ]

    def condense(self, answers: Feeds, truth: Array) -> Feeds:
        places = np.zeros(max(self.legend.numbers) + 1, np.int16)
        places[self._numbers] = np.arange(len(self.classes))
        true = np.stack([self.legend.load(json.loads(cell), telling=True) for cell in truth])
        return compare(places[answers["mask"]], true, len(self.classes))

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        return self.scorer(self, answers).metrics()

    def baseline(self, count: int) -> Feeds:
        return {}  # The scorer works it out from the true classes.
