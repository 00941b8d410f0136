"""Images: class folders, tables of file names or of pixels, and IDX files."""

from dataclasses import replace
from typing import Any

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.image.options import ImageOptions


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Name the encoder's plugin. Format 2 had a field for each architecture."""
    image = stored["schema"]["image"]
    if "resnet" not in (old := image.get("encoder", {})):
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
KIND = Kind(
    name="image",
    summary="Photos in folders or named in a table, or pixels.",
    options=ImageOptions,
    order=3,
    levels={"example": _PARTS},
    pretrained={
        "example": replace(
            _PARTS, preprocessor=f"{__name__}.pretrained:PretrainedImagePreprocessor"
        )
    },
    pretrained_family="cnn",
    migrate=_migrate,
)
