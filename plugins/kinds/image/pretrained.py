"""Images for a published encoder, at its own size and scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk.plugins import (
    Array,
    Examples,
    MltkError,
    PretrainedPreprocessor,
    Pupil,
    Task,
    fetch_encoder,
    notice,
)
from mltk.plugins.encoders.hub import fetch_checkpoint
from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.decoding import Levels
from mltk.plugins.kinds.image.preprocessor import ImagePreprocessor
from mltk.plugins.kinds.image.shape import ImageConfig, PretrainedImageShape

if TYPE_CHECKING:
    from mltk.plugins.kinds.image.onnx_graph import Stage

DEFAULT = "facebook/dinov2-small"
FAST = "timm/resnet18.a1_in1k"  # For a --max-latency that the default cannot meet.
_SIDES = (224, 160, 128, 96, 64, 32)


@dataclass(frozen=True)
class PretrainedImagePreprocessor(PretrainedPreprocessor, ImagePreprocessor):
    SAMPLE = 17  # Each takes a large network several passes to verify.

    image: PretrainedImageShape

    @classmethod
    def measure(
        cls, pictures: Array, options: ImageOptions, task: Task, levels: Levels | None
    ) -> PretrainedImageShape:
        _, encoder = fetch_encoder(str(task.pretrained), "image", DEFAULT)
        if options.channels == 1:
            notice("A pretrained model takes colour; ignoring --channels.")
        if sides := options.image_size:
            if len(sides) > 2:
                raise MltkError("--image-size takes one side or two.")
            encoder = encoder.changed(size=(sides[0], sides[-1]))
        wanted = encoder.view(ImageConfig)
        return PretrainedImageShape(3, *wanted.size, wanted.mean, wanted.std, encoder)

    def pupils(self, examples: Examples, task: Task) -> list[list[Pupil]]:
        from mltk.plugins import find_encoder

        encoder = find_encoder(fetch_checkpoint(FAST), "image")
        wanted, pupils = encoder.view(ImageConfig), []
        for side in _SIDES:
            own = encoder.changed(size=(side, side))
            image = PretrainedImageShape(3, side, side, wanted.mean, wanted.std, own)
            pupils.append(Pupil(f"ResNet-18 on {side}x{side} pixels", replace(self, image=image)))
        return [pupils]

    @property
    def resize(self) -> Stage:
        from mltk.plugins.kinds.image import onnx_graph

        return onnx_graph.published_resize(self.image)
