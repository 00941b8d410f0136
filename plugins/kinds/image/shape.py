"""What a family is told about images."""

from dataclasses import dataclass
from typing import ClassVar

from mltk.plugins import EncoderSpec


@dataclass(frozen=True)
class ImageShape:
    """The network is called as `model(image)`.

    image: float32 `[batch, channels, height, width]`, holding `(pixel / 255 - mean) / std`
    with a `mean` and a `std` for each channel.
    """

    channels: int
    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    """What an image encoder wants of its input; by default, what most want."""

    size: tuple[int, int] = (224, 224)  # The height and the width.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    cubic: bool | None = None  # Its filter is bicubic or bilinear. With none, the kind's own.
    crop: float | None = None  # In format 2, the share of the shorter side that was kept.


@dataclass(frozen=True)
class PretrainedImageShape(ImageShape):
    """Images for a published encoder. `PretrainedNetwork` takes them."""

    encoder: EncoderSpec
    batch_size: ClassVar[int] = 16  # To tune on.

    @property
    def wanted(self) -> ImageConfig:
        return self.encoder.view(ImageConfig)
