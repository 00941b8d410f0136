"""What is shown of images."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import FILE, Examples, Feeds, Inspector, inform, text_columns
from mltk.plugins.kinds.image.preprocessor import ImagePreprocessor
from mltk.plugins.kinds.image.shape import PretrainedImageShape

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset


class ImageInspector(Inspector):
    preprocessor: ImagePreprocessor

    def log_summary(self, train: Dataset) -> None:
        inform(f"Images: {self.describe_inputs()['image']}; --image-size changes that.")

    def describe_inputs(self) -> dict[str, str]:
        image = self.preprocessor.image
        colour = "grey" if image.channels == 1 else "RGB"
        cropped = isinstance(image, PretrainedImageShape) and image.wanted.crop
        how = "resized and cropped" if cropped else "resized"
        line = (
            f"grey, RGB or RGBA pixels of any size, {how} to {image.height}x{image.width} {colour}"
        )
        if levels := self.preprocessor.levels:
            line = "{1:g} to {2:g} scaled to 0 to 255, as {0}".format(line, *levels)
        return {"image": line}

    def preview(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        columns = {"image": examples.items}
        for name, paths in text_columns(examples, self.preprocessor.column or FILE).items():
            # The folders above its class are left out.
            short = ["/".join(Path(path).parts[-2:]) for path in paths]
            columns["file" if name == "image" else name] = np.array(short, object)
        return columns

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        [images] = batch.inputs
        grid = torch.nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)
        sharpness = images.diff(dim=3).abs().mean((1, 2, 3))
        overall = torch.stack([images.mean((1, 2, 3)), images.std((2, 3)).mean(1), sharpness], 1)
        names = ["brightness", "contrast", "sharpness", *["layout"] * grid.shape[1]]
        return names, torch.cat([overall, grid], 1)
