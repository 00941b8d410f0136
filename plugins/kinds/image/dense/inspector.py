"""What is shown of photos with boxes, masks or heat maps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mltk.plugins import Array, Examples, Feeds, MltkError, Output
from mltk.plugins.kinds.image.dense import drawing
from mltk.plugins.kinds.image.inspector import ImageInspector

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch


class DenseInspector(ImageInspector):
    held_out = True  # Those photos are few, and each must be decoded.

    def describe_inputs(self) -> dict[str, str]:
        [line] = super().describe_inputs().values()
        return {"image": line.replace("resized to", "fitted whole into")}

    def preview(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        photos = np.fromiter(map(self.preprocessor.decode, examples.items), object, len(examples))
        return super().preview(replace(examples, items=photos))

    def profiled(self, feeds: Feeds) -> Feeds:
        return _looks(feeds["image"])

    def reference(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        return _looks(map(self.preprocessor.decode, examples.items))

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        return super().features(batch._replace(inputs=batch.inputs[:1]))  # type: ignore[arg-type]

    def pictures(
        self, flag: str, feeds: Feeds, answers: Feeds, outputs: Mapping[str, Output]
    ) -> list[Image.Image]:
        """Draw `boxes`, `mask` and `heatmap`, from whichever head gives outputs of those names."""
        if flag == "masks":
            if "mask" not in outputs:
                raise MltkError("--masks is for a model of --task segment. --draw shows this one.")
            return [
                drawing.mask_file(mask, dict(outputs["mask"].palette)) for mask in answers["mask"]
            ]
        pictures = []
        for row, pixels in enumerate(feeds["image"]):
            own = {name: values[row] for name, values in answers.items()}
            picture = drawing.Sheet(pixels)
            if "mask" in outputs:
                names = outputs["shares"].labels
                picture.mask(
                    own["mask"], dict(zip(dict(outputs["mask"].palette), names, strict=True))
                )
            if "heatmap" in outputs:
                picture.heat(own["heatmap"], *outputs["heatmap"].thresholds.values())
                verdict = "alarm" if own["alarm"] else "no alarm"
                picture.key(
                    {f"{verdict}, {own['prediction']:.3f}": drawing.alarm_colour(own["alarm"])}
                )
            for place in (
                np.flatnonzero(own["prediction"] != "")[::-1] if "boxes" in outputs else ()
            ):
                name = own["prediction"][place]
                colour = drawing.colour(outputs["prediction"].choices.index(name) - 1)
                picture.box(own["boxes"][place], f"{name} {own['scores'][place]:.2f}", colour)
            pictures.append(picture.image)
        return pictures


def _looks(photos: Iterable[Array]) -> Feeds:
    """Return what a change of camera or light moves, whatever the photos' size."""
    rows = []
    for pixels in photos:
        grey = np.asarray(Image.fromarray(pixels).convert("L").resize((128, 128)), float)
        rows.append((grey.mean(), grey.std(), np.abs(np.diff(grey)).mean()))
    return dict(zip(("brightness", "contrast", "sharpness"), np.transpose(rows), strict=True))
