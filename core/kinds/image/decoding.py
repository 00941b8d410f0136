"""An image file to the pixels that a viewer shows."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mltk.core.errors import gist
from mltk.core.tensors import Array

Picture = Path | Image.Image | Array
T = TypeVar("T")

MAX_PIXELS = 150_000_000
# A file's content decides its format. These are all that are tried: EPS would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif"),
    *(".heic", ".heif"),  # Not read, but to pass them over would hide a phone's photos.
)

# Pillow warns from a lower size than the limit here. catch_warnings is not safe in threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """Why one image cannot be used. The others can."""


class TooLarge(Unreadable):
    def __init__(self, most: int) -> None:
        super().__init__(f"it is over the limit of {most:,} pixels")


def decode(picture: Picture | BinaryIO, channels: int, most: int = MAX_PIXELS) -> Array:
    """uint8 `[height, width, channels]`: upright, and with white behind what is transparent."""
    try:
        if isinstance(picture, Image.Image):
            return _shown(picture, channels)
        if isinstance(picture, np.ndarray):
            if picture.shape[2] == channels:
                return picture
            return _shown(
                Image.fromarray(picture.squeeze(2) if picture.shape[2] == 1 else picture), channels
            )
        Image.init()
        with Image.open(
            picture, formats=[name for name in _FORMATS if name in Image.OPEN]
        ) as image:
            return _shown(image, channels, most)
    except Unreadable:
        raise
    except FileNotFoundError:
        raise Unreadable("it does not exist") from None
    except Image.DecompressionBombError:
        raise TooLarge(most) from None
    except UnidentifiedImageError:
        raise Unreadable(
            "it is damaged, or not in a format that is read, such as JPEG or PNG"
        ) from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise Unreadable(f"it cannot be read ({gist(error)})") from error


def _shown(image: Image.Image, channels: int, most: int = MAX_PIXELS) -> Array:
    if image.width * image.height > most:  # Only the header has been read so far.
        raise TooLarge(most)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        values = np.nan_to_num(np.asarray(image, np.float32))
        top = values.max()  # 32-bit pixels have no agreed white; their range has to show it.
        white = 1 if image.mode == "F" and top <= 2 else 255
        white = 65535 if image.mode.startswith("I;16") or top > 510 else white
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
    return pixels.reshape(image.height, image.width, channels)


def in_parallel(
    work: Callable[[Picture], T], pictures: Iterable[Picture]
) -> Iterator[T | Unreadable]:
    """Results in order, with only a few images in memory. Pillow and onnxruntime free the GIL."""

    def attempt(picture: Picture) -> T | Unreadable:
        try:
            return work(picture)
        except Unreadable as error:
            return error

    workers = min(os.cpu_count() or 1, 8)
    pending: deque[Future[T | Unreadable]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for picture in pictures:
            if isinstance(picture, np.ndarray) and not pending:  # Already decoded: no thread pays.
                yield attempt(picture)
                continue
            pending.append(pool.submit(attempt, picture))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
