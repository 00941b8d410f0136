"""Images: class folders, tables of file names or of pixels, and IDX files."""

from dataclasses import replace

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.image.options import ImageOptions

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
)
