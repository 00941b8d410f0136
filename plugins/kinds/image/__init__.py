"""Images: class folders, tables of file names or of pixels, IDX files, boxes and masks."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from mltk.plugins import Components, Kind, option


@dataclass(frozen=True)
class ImageOptions:
    image_size: tuple[int, ...] = option(
        (),
        "Resize to this side, or to HEIGHTxWIDTH. For classes, the usual size up to 64.",
        min=1,
        max=2048,
    )
    channels: Literal[1, 3] | None = option(None, "Grey or colour. By default, as the images are.")
    image_column: str | None = option(None, "A table's column of file names, if it is not found.")
    image_shape: tuple[int, ...] = option(
        (), "How a table's pixel columns are laid out: 28x28, 32x32x3 or 3x32x32.", min=1
    )
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    # Augmentation could change a number that is to be predicted, so there it is off by default.
    shift: float | None = option(
        None, "Move images by up to this share of a side. For classes, 0.1.", min=0, max=0.5
    )
    rotate: float | None = option(
        None, "Turn images by up to this many degrees. For classes, 10.", min=0, max=180
    )
    scale: float | None = option(
        None, "Enlarge or shrink images by up to this share. For classes, 0.1.", min=0, max=0.9
    )
    colour: float | None = option(
        None, "Vary brightness, contrast and saturation so much. For classes, 0.1.", min=0, max=1
    )
    flip: bool | None = option(
        None, "Mirror half the images: good for photos, bad for writing. On for boxes and masks."
    )
    unlabelled: Literal["skip", "background"] = option(
        "skip", "For boxes: whether a photo with no label file was forgotten, or shows nothing."
    )


@dataclass(frozen=True)
class PhotoColumnOptions:
    """For photos as a further input of a table."""

    image_column: tuple[str, ...] = option(
        (), "Read this column as photos' file names, if it is not found. Repeatable."
    )


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Name the encoder's plugin. Format 2 had a field for each architecture."""
    image = stored["schema"]["image"]
    if "resnet" not in (old := image.get("encoder") or {}):
        return stored
    plugin = "vit" if old["vit"] else "resnet"
    config = {key: old[key] for key in ("size", "mean", "std", "cubic", "crop")} | old[plugin]
    encoder = {"origin": old["origin"], "plugin": plugin, "config": config}
    return stored | {"schema": stored["schema"] | {"image": image | {"encoder": encoder}}}


_PARTS = Components(
    f"{__name__}.reader:ImageReader",
    f"{__name__}.preprocessor:ImagePreprocessor",
    f"{__name__}.adapter:ImageAdapter",
    f"{__name__}.inspector:ImageInspector",
)
_DENSE = {  # An answer for each box, one for each pixel, or a score with a heat map.
    level: Components(
        f"{__name__}.dense.reader:{reader}",
        f"{__name__}.dense.preprocessor:DensePreprocessor",
        f"{__name__}.dense.adapter:DenseAdapter",
        f"{__name__}.dense.inspector:DenseInspector",
    )
    for level, reader in (("box", "BoxReader"), ("pixel", "MaskReader"), ("density", "GoodReader"))
}
_PRETRAINED = f"{__name__}.dense.preprocessor:PretrainedDensePreprocessor"
KIND = Kind(
    name="image",
    summary="Photos in folders or named in a table, or pixels; with boxes or masks too.",
    options=ImageOptions,
    order=3,
    levels={"example": _PARTS, **_DENSE},
    featurizer=f"{__name__}.in_table.featurizer:PhotoFeaturizer",
    input_options=PhotoColumnOptions,
    pretrained={
        "example": replace(
            _PARTS, preprocessor=f"{__name__}.pretrained:PretrainedImagePreprocessor"
        ),
        **{level: replace(own, preprocessor=_PRETRAINED) for level, own in _DENSE.items()},
    },
    pretrained_family="cnn",
    migrate=_migrate,
)
