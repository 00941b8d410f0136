"""Every form that images come in, as examples whose items are files, pictures or pixels."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mltk.plugins import FILE, LABEL, Examples, MltkError, as_examples, notice, path_of, printable
from mltk.plugins.kinds.image import idx
from mltk.plugins.kinds.image.decoding import IMAGES, Picture


def read_untabled(data: Any, label: str = LABEL) -> Examples | None:
    """Read images, with their classes in the column `label`. Return None for a table."""
    path = path_of(data)
    if path is None:
        return _read_in_memory(data)
    if path.is_dir():
        return _read_folder(path, label)
    if IMAGES.matches(path):
        return as_examples(path, [path], {FILE: [printable(path)]})
    if idx.is_idx(path):
        return _read_idx(path, label)
    return None


def is_untabled(data: Any) -> bool:
    """Say whether data that is not a folder is images, and not a table."""
    path = path_of(data)
    return bool(IMAGES.matches(path) or idx.is_idx(path) if path else _read_in_memory(data))


def _read_idx(path: Path, label: str) -> Examples:
    images, labels = idx.read_images(path)
    return as_examples(path, images, {} if labels is None else {label: map(str, labels)}, label)


def _read_folder(folder: Path, label: str) -> Examples:
    if not any(IMAGES.files_in(folder)) and (parts := idx.parts_of(folder)):
        notice(f"Reading {(path := parts.get('test', parts['data']))}.")
        return _read_idx(path, label)
    return IMAGES.read_folder(folder, label)


def _read_in_memory(data: Any) -> Examples | None:
    if isinstance(data, Mapping) and list(data) == ["image"]:  # As the file names its input.
        pixels = data["image"]
        data = pixels if isinstance(pixels, Image.Image) or getattr(pixels, "ndim", 0) > 2 else data
    if isinstance(data, np.ndarray) and data.ndim > 2:
        one = data.ndim == 3 and data.shape[2] in (1, 3, 4)
        data = [data] if one else list(data)
    data = [data] if isinstance(data, Image.Image) else data
    kinds = (str, os.PathLike, Image.Image, np.ndarray)
    listed = isinstance(data, list | tuple) and len(data) > 0
    if not (listed and all(isinstance(item, kinds) for item in data)):
        return None
    pictures = [_picture(item) for item in data]
    named = all(isinstance(picture, Path) for picture in pictures)
    columns = {FILE: map(printable, data)} if named else {}
    return as_examples(Path("the data"), pictures, columns)


def _picture(item: Any) -> Picture:
    if isinstance(item, Image.Image):
        return item
    if not isinstance(item, np.ndarray):
        return Path(item).expanduser()
    pixels = item[:, :, None] if item.ndim == 2 else item
    shaped = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size
    if pixels.dtype != np.uint8 or not shaped:
        raise MltkError(
            f"An image is uint8 [height, width, channels], not {item.dtype} {list(item.shape)}."
        )
    return pixels
