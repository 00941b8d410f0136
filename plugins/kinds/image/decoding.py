"""An image file to the pixels that a viewer shows."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from mltk.plugins import Array, FileType, Unreadable, error_summary

Picture = Path | Image.Image | Array
Levels = tuple[float, float]  # The values of black and white, in images of over 8 bits.

MAX_PIXELS = 150_000_000
# A file's content decides its format. These are all that are tried: EPS would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
IMAGES = FileType(
    "image",
    (
        *(".jpg", ".png", ".jpeg", ".jpe", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
        *(".ppm", ".pgm", ".pbm", ".avif"),
        *(".heic", ".heif"),  # Not read, but to pass them over would hide a phone's photos.
    ),
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}|....ftyp(avif|heic)",
    "--image-column",
)
FULL_RANGE = (0.0, 65535.0)
_UPRIGHT = {  # By EXIF's orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # Pillow's names for a file's layout of bytes.
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# Pillow warns from a lower size than the limit here. catch_warnings is not safe in threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF", module="PIL")


class TooLarge(Unreadable):
    def __init__(self, most: int) -> None:
        super().__init__(f"it is over the limit of {most:,} pixels")


class Header(NamedTuple):
    """What a file says of its image, without decoding it."""

    stored: tuple[int, int]  # The width and the height.
    orientation: int  # As EXIF numbers it. With 1, it is stored upright.

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored


def read_header(picture: Picture) -> Header:
    if isinstance(picture, np.ndarray):
        return Header((picture.shape[1], picture.shape[0]), 1)
    with opened(picture, MAX_PIXELS) as image:
        orientation = 1
        if image.format == "TIFF":  # Pillow turns these itself, and gives their upright size.
            return Header(image.size, orientation)
        with contextlib.suppress(Exception):  # As in `upright`.
            orientation = image.getexif()[ExifTags.Base.Orientation]
        return Header(image.size, orientation if orientation in _UPRIGHT else 1)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def turned_points(shares: Array, orientation: int) -> Array:
    """Return where points `[n, 2]`, as shares of the width and the height, are once upright."""
    shares = shares[:, ::-1] if orientation > 4 else shares
    mirrored = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return np.where(mirrored, 1 - shares, shares)


def decode(
    picture: Picture | BinaryIO, channels: int, most: int = MAX_PIXELS, levels: Levels | None = None
) -> Array:
    """Return uint8 `[height, width, channels]`, upright, with white behind any transparency."""
    if isinstance(picture, np.ndarray):
        if picture.shape[2] == channels:
            return picture
        picture = Image.fromarray(picture.squeeze(2) if picture.shape[2] == 1 else picture)
    with opened(picture, most) as image:
        values = _deep_values(image, picture, colour=levels not in (None, FULL_RANGE))
        if values is not None:  # Pillow's own conversion clips these at 255.
            black, white = levels or _own_levels(image.mode, values.max())
            values = (values - black) * (255 / (white - black))
            image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
        elif (image := upright(image)).has_transparency_data:
            white_page = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white_page, image.convert("RGBA"))
        pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"))
        return pixels.reshape(image.height, image.width, channels)


def thumbnail(picture: Picture, side: int) -> Array:
    """Return uint8 `[side, side, 3]`. A large JPEG file is decoded at a fraction of its size."""
    if isinstance(picture, Path):
        with opened(picture, MAX_PIXELS) as image:
            image.draft(None, (16 * side, 16 * side))
            pixels = decode(image, 3)
    else:
        pixels = decode(picture, 3)
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BOX))


def value_range(picture: Picture) -> Levels | None:
    """Return the least and the greatest value in an image of over 8 bits, and None for others."""
    if isinstance(picture, np.ndarray):
        return None
    with opened(picture, MAX_PIXELS) as image:
        values = _deep_values(image, picture, colour=True)
        return None if values is None else (float(values.min()), float(values.max()))


@contextlib.contextmanager
def opened(picture: Path | BinaryIO | Image.Image, most: int) -> Iterator[Image.Image]:
    """Open an image, and turn whatever goes wrong in decoding it into `Unreadable`."""
    try:
        with contextlib.ExitStack() as stack:
            if not isinstance(picture, Image.Image):
                Image.init()
                formats = [name for name in _FORMATS if name in Image.OPEN]
                picture = stack.enter_context(Image.open(picture, formats=formats))
            if picture.width * picture.height > most:  # Only the header has been read so far.
                raise TooLarge(most)
            yield picture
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
        raise Unreadable(f"it cannot be read ({error_summary(error)})") from error


def upright(image: Image.Image) -> Image.Image:
    """Turn an image as its EXIF says. `exif_transpose` would fail on damage to any other tag."""
    image.load()
    with contextlib.suppress(Exception):  # No orientation, or EXIF that cannot be read at all.
        return image.transpose(_UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _deep_values(
    image: Image.Image, picture: Path | BinaryIO | Image.Image, *, colour: bool
) -> Array | None:
    """Return the upright float32 values of an image of over 8 bits, and None for others."""
    if image.mode.startswith(("I", "F")):
        return np.nan_to_num(np.asarray(upright(image), np.float32), posinf=0, neginf=0)
    tiles = image.tile if colour and isinstance(image, ImageFile.ImageFile) else []
    arguments = tiles[0].args if tiles else None
    layout = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    if image is picture or not _DEEP_COLOUR.fullmatch(layout):
        return None
    # Of 16-bit colour Pillow keeps the high byte. Told the other byte order, it keeps the low.
    with opened(picture, MAX_PIXELS) as again:
        assert isinstance(again, ImageFile.ImageFile)
        swapped = layout[:-1] + _OTHER_BYTE[layout[-1]]
        again.tile = [
            t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped)
            for t in tiles
        ]
        high, low = (np.asarray(upright(half), np.float32)[..., :3] for half in (image, again))
    return 256 * high + low


def _own_levels(mode: str, greatest: float) -> Levels:
    """Guess black and white from one image, for a model that stored none."""
    if mode.startswith("I;16") or greatest > 510:
        return FULL_RANGE
    return 0, 1 if mode == "F" and greatest <= 2 else 255
