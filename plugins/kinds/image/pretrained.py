"""Images for a published encoder, at its own size and scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk.plugins import DEFAULT_ENCODER, Array, MltkError, Origin, Task, fetch_checkpoint, notice
from mltk.plugins.encoders.published.image_config import ImageEncoder
from mltk.plugins.kinds.image.decoding import Levels
from mltk.plugins.kinds.image.options import ImageOptions
from mltk.plugins.kinds.image.preprocessor import ImagePreprocessor
from mltk.plugins.kinds.image.shape import PretrainedImageShape

if TYPE_CHECKING:
    from torch import nn

    from mltk.plugins.kinds.image.onnx_graph import Stage

_DEFAULT = "facebook/dinov2-small"


@dataclass(frozen=True)
class PretrainedImagePreprocessor(ImagePreprocessor):
    SAMPLE = 17  # Each takes a large network several passes to verify.

    image: PretrainedImageShape

    @classmethod
    def measure(
        cls, pictures: Array, options: ImageOptions, task: Task, levels: Levels | None
    ) -> PretrainedImageShape:
        chosen = task.pretrained == DEFAULT_ENCODER
        encoder = ImageEncoder.read(fetch_checkpoint(_DEFAULT if chosen else str(task.pretrained)))
        encoder = replace(encoder, crop=None)  # What is near an edge must count too.
        if chosen:
            notice(f"Chose {encoder.origin}; --pretrained NAME takes another.")
        if options.channels == 1:
            notice("A pretrained model takes colour; ignoring --channels.")
        if sides := options.image_size:
            least = encoder.vit.patch if encoder.vit else 1
            if len(sides) > 2 or min(sides) < least:
                raise MltkError(f"--image-size takes one side or two, each {least} or more.")
            encoder = replace(encoder, size=(sides[0], sides[-1]))
        return PretrainedImageShape(3, *encoder.size, encoder.mean, encoder.std, encoder)

    @property
    def origin(self) -> Origin:
        return self.image.encoder.origin

    @property
    def resize(self) -> Stage:
        from mltk.plugins.kinds.image import onnx_graph

        return onnx_graph.resize if self.image.encoder.cubic is None else onnx_graph.resize_and_crop

    def initialize(self, model: nn.Module, options: ImageOptions, task: Task) -> None:
        from mltk.plugins.encoders.published.image_weights import read_weights

        checkpoint, encoder = (
            self.origin.fetch(str(task.pretrained)),
            model.get_submodule("encoder"),
        )
        weights = read_weights(checkpoint, self.image.encoder)
        with checkpoint.loading():
            missing, unexpected = encoder.load_state_dict(weights, strict=False)
        if missing:
            raise MltkError(f"The weights of {self.origin.name} lack {missing[0]}.")
        if deeper := [name for name in unexpected if name.startswith("layer")]:
            raise MltkError(f"The weights of {self.origin.name} have {deeper[0]} too many.")
