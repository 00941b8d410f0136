"""IDX, the format of MNIST: two zero bytes, a type, a count of sizes, the sizes, and the values."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from mltk.plugins import Array, MltkError, Source

MAX_BYTES = 8 * 2**30
_NAME = re.compile(r"[-._]idx\d?([-._]ubyte)?(\.gz)?$")
_IMAGES = re.compile(r"images([-._])idx[34]([-._]ubyte)?(\.gz)?$", re.IGNORECASE)
_PARTS = {"data": "train", "valid": "val", "test": "t10k|test"}


def is_idx(path: Path) -> bool:
    return path.is_file() and bool(_NAME.search(path.name.lower()))


def parts_of(folder: Path) -> dict[str, Path]:
    files = sorted(p for p in folder.iterdir() if _IMAGES.search(p.name) and p.is_file())
    if len(files) == 1:
        return {"data": files[0]}
    parts = {}
    for part, pattern in _PARTS.items():
        named = [path for path in files if re.search(pattern, path.name.lower())]
        if len({re.sub(r"\.gz$|[-._]", "", path.name) for path in named}) > 1:
            raise MltkError(
                f"{folder} holds several sets of IDX files. Name one, such as {named[0]}."
            )
        if named:
            parts[part] = named[0]
    return parts if "data" in parts else {}


def read_images(path: Path) -> tuple[Array, Array | None]:
    """Return pixels `[count, height, width, channels]`, and any labels in the file beside."""
    images = _read(path)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or not images.size:
        raise MltkError(
            f"{path} does not hold images. Name the file of images; its labels are found."
        )
    stem = _IMAGES.sub(r"labels\1idx1\2", path.name)
    for sibling in (path.with_name(stem), path.with_name(f"{stem}.gz")):
        if stem != path.name and sibling.exists():
            labels = _read(sibling)
            if labels.shape != (len(images),):
                raise MltkError(
                    f"{path} has {len(images):,} images, and {sibling} has {labels.size:,} labels."
                )
            return images, labels
    return images, None


def _read(path: Path) -> Array:
    try:
        with Source(path).open() as stream:
            zero, kind, rank = struct.unpack(">HBB", stream.read(4))
            if (zero, kind) != (0, 0x08):
                raise MltkError(f"{path} is not an IDX file of unsigned bytes.")
            sizes = struct.unpack(f">{rank}I", stream.read(4 * rank))
            if (size := math.prod(sizes)) > MAX_BYTES:
                raise MltkError(f"{path} says that it holds {size:,} bytes; the limit is 8 GiB.")
            return np.frombuffer(stream.read(size), np.uint8).reshape(sizes)
    except (struct.error, ValueError, EOFError, zlib.error, gzip.BadGzipFile):
        raise MltkError(f"{path} is not a whole IDX file. Fetch it again.") from None
