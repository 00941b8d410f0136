"""What a user can say about images."""

from dataclasses import dataclass
from typing import Literal

from mltk.plugins import option


@dataclass(frozen=True)
class ImageOptions:
    image_size: tuple[int, ...] = option(
        (),
        "Resize to this side, or to HEIGHTxWIDTH. By default the usual size, up to 64.",
        min=1,
        max=1024,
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
    flip: bool = option(False, "Mirror half the images: good for photos, bad for writing.")
