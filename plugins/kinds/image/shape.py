"""What a family is told about images."""

from dataclasses import dataclass

from mltk.plugins.encoders.published.image_config import ImageEncoder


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


@dataclass(frozen=True)
class PretrainedImageShape(ImageShape):
    """Images for a published encoder. `PretrainedNetwork` takes them."""

    encoder: ImageEncoder
