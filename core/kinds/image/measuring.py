"""Learns the size, the channels and the scale of images from some of them."""

import numpy as np

from mltk.core.errors import MltkError
from mltk.core.kinds.image.decoding import Picture, Unreadable, decode, in_parallel
from mltk.core.kinds.image.options import ImageOptions
from mltk.core.kinds.image.shape import ImageShape
from mltk.core.tensors import Array

SAMPLE = 200
_SIDE = 64  # By default an image keeps up to this many pixels squared, in its own proportions.
_LUMA = np.array([[0.299], [0.587], [0.114]])


def measure(pictures: Array, options: ImageOptions) -> ImageShape:
    results = list(in_parallel(_glance, pictures))
    seen = [result for result in results if not isinstance(result, Unreadable)]
    if not seen:
        raise MltkError(
            f"None of the images that were tried can be used. {pictures[0]}: {results[0]}."
        )
    pixels = np.concatenate([some for _, some in seen]) / 255
    channels = options.channels or (3 if np.ptp(pixels, axis=1).max() > 0.02 else 1)
    if channels == 1:
        pixels = pixels @ _LUMA

    match options.image_size:
        case (side,):
            height = width = side
        case (height, width):
            pass
        case ():
            usual = np.median([size for size, _ in seen], axis=0)
            shrunk = usual * min(1, _SIDE / np.sqrt(usual.prod()))
            height, width = (max(1, round(side)) for side in shrunk.tolist())
        case _:
            raise MltkError("--image-size takes one side, such as 96, or two, such as 64x96.")
    mean, std = pixels.mean(0), pixels.std(0).clip(0.01)
    return ImageShape(channels, height, width, tuple(mean.tolist()), tuple(std.tolist()))


def _glance(picture: Picture) -> tuple[tuple[int, ...], Array]:
    """The size, and about a thousand pixels."""
    pixels = decode(picture, 3)
    down, across = (side // 48 + 1 for side in pixels.shape[:2])
    return pixels.shape[:2], pixels[::down, ::across].reshape(-1, 3).copy()
