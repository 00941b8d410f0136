"""Learns the size, the channels and the scale of images from some of them."""

import functools
import math

import numpy as np

from mltk.plugins import Array, MltkError, Unreadable, evenly_spaced, in_parallel, notice
from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.decoding import Levels, Picture, decode, value_range
from mltk.plugins.kinds.image.shape import ImageShape

SAMPLE = 200
_SIDE = 64  # By default an image keeps up to this many pixels squared, in its own proportions.
_LUMA = np.array([[0.299], [0.587], [0.114]])


def measure_levels(pictures: Array, rows: Array) -> Levels | None:
    """Choose black and white for images of over 8 bits, which seldom use all that they have."""

    def ranges_of(some: Array) -> list[Levels]:
        return [result for result in in_parallel(value_range, some) if isinstance(result, tuple)]

    if not ranges_of(pictures[rows[evenly_spaced(len(rows), SAMPLE)]]):
        return None
    ranges = ranges_of(pictures[rows])
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    # A sensor's whole range leaves room for brighter images than these.
    black, white = 0.0, 1.0 if high <= 2 else 2.0 ** math.ceil(math.log2(high + 1)) - 1
    if low < high and (low < -0.1 * white or high - low < white / 4):  # As from a thermal camera.
        black, white = low - (high - low) / 10, high + (high - low) / 10
    notice(
        f"The images have over 8 bits, with values from {low:g} to {high:g}. "
        f"Reading {black:g} as black and {white:g} as white."
    )
    return black, white


def measure(pictures: Array, options: ImageOptions, levels: Levels | None = None) -> ImageShape:
    results = list(in_parallel(functools.partial(_sample_pixels, levels=levels), pictures))
    samples = [result for result in results if not isinstance(result, Unreadable)]
    if not samples:
        raise MltkError(
            f"None of the images that were tried can be used. {pictures[0]}: {results[0]}."
        )
    pixels = np.concatenate([some for _, some in samples]) / 255
    channels = options.channels or (3 if np.ptp(pixels, axis=1).max() > 0.02 else 1)
    if channels == 1:
        pixels = pixels @ _LUMA

    match options.image_size:
        case (side,):
            height = width = side
        case (height, width):
            pass
        case ():
            median = np.median([size for size, _ in samples], axis=0)
            shrunk = median * min(1, _SIDE / np.sqrt(median.prod()))
            height, width = (max(1, round(side)) for side in shrunk.tolist())
        case _:
            raise MltkError("--image-size takes one side, such as 96, or two, such as 64x96.")
    mean, std = pixels.mean(0), pixels.std(0).clip(0.01)
    return ImageShape(channels, height, width, tuple(mean.tolist()), tuple(std.tolist()))


def _sample_pixels(picture: Picture, levels: Levels | None) -> tuple[tuple[int, ...], Array]:
    """Return an image's size, and about a thousand of its pixels."""
    pixels = decode(picture, 3, levels=levels)
    down, across = (side // 48 + 1 for side in pixels.shape[:2])
    return pixels.shape[:2], pixels[::down, ::across].reshape(-1, 3).copy()
