"""Every form that images come in, as examples whose items are files, pictures or pixels."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mltk.core.errors import MltkError, notice
from mltk.core.kinds.image import folders, idx
from mltk.core.kinds.image.decoding import Picture
from mltk.core.kinds.schema import Examples
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table, text_array
from mltk.core.readers.tables import path_of
from mltk.core.settings import Reading
from mltk.core.tensors import Array

LABEL = "label"
FILE = "file"


def parts_of(data: Any) -> dict[str, Path]:
    path = path_of(data)
    return (idx.parts_of(path) or folders.parts_of(path)) if path and path.is_dir() else {}


def read_untabled(data: Any, label: str = LABEL) -> Examples | None:
    """The examples, with their classes in the column `label`; or None if the data is a table."""
    path = path_of(data)
    if path is None:
        return _in_memory(data)
    if path.is_dir():
        return _folder(path, label)
    if folders.is_image(path):
        return _examples(path, [path], {FILE: [folders.printable(path)]})
    if idx.is_idx(path):
        return _idx(path, label)
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz", ".zip", ".7z", ".rar")):
        raise MltkError(f"{path} is an archive. Unpack it, and name the folder.")
    return None


def check_classes(examples: Examples) -> None:
    """Refuse to train on folders that are not classes."""
    table = examples.table
    classes = set(table[LABEL].distinct[0]) - {""} if table.find(LABEL) else set()
    if not classes or (len(classes) > 1 and all(map(folders.part_named, classes))):
        raise MltkError(
            f"The images in {table.source} have no classes. Put them in a folder for each class, "
            "or name a table of file names and answers."
        )


def _idx(path: Path, label: str) -> Examples:
    images, labels = idx.read_images(path)
    return _examples(path, images, {} if labels is None else {label: map(str, labels)}, label)


def _folder(folder: Path, label: str) -> Examples:
    found = list(folders.labelled(folder))
    if not found:
        if parts := idx.parts_of(folder):
            notice(f"Reading {(path := parts.get('test', parts['data']))}.")
            return _idx(path, label)
        raise MltkError(f"{folder} holds no image files, such as .jpg or .png.")
    paths, classes = zip(*found, strict=True)
    return _examples(folder, paths, {FILE: map(folders.printable, paths), label: classes}, label)


def _in_memory(data: Any) -> Examples | None:
    if isinstance(data, np.ndarray) and data.ndim > 2:
        one = data.ndim == 3 and data.shape[2] in (1, 3, 4)
        data = [data] if one else list(data)
    data = [data] if isinstance(data, Image.Image) else data
    kinds = (str, os.PathLike, Image.Image, np.ndarray)
    if not (
        isinstance(data, list | tuple) and data and all(isinstance(item, kinds) for item in data)
    ):
        return None
    pictures = [_picture(item) for item in data]
    named = all(isinstance(picture, Path) for picture in pictures)
    return _examples(
        Path("the data"), pictures, {FILE: map(folders.printable, data)} if named else {}
    )


def _picture(item: Any) -> Picture:
    if isinstance(item, Image.Image):
        return item
    if not isinstance(item, np.ndarray):
        return Path(item).expanduser()
    pixels = item[:, :, None] if item.ndim == 2 else item
    if (
        pixels.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or not pixels.size
    ):
        raise MltkError(
            f"An image is uint8 [height, width, channels], not {item.dtype} {list(item.shape)}."
        )
    return pixels


def as_items(pictures: Sequence[Picture] | Array) -> Array:
    """One array that can be indexed by example, whatever the pictures' sizes."""
    return (
        pictures
        if isinstance(pictures, np.ndarray)
        else np.fromiter(pictures, object, len(pictures))
    )


def _examples(
    origin: Path,
    pictures: Sequence[Picture] | Array,
    columns: dict[str, Iterable[str]],
    label: str | None = None,
) -> Examples:
    cells = {name: text_array(list(texts)) for name, texts in columns.items()}
    names = (
        tuple(filter(None, cells[label].unique().to_pylist())) if label and label in cells else ()
    )
    source = Source(origin, Reading(not_missing=names))  # A folder called NA is a class.
    table = Table(source, cells, np.arange(1, len(pictures) + 1))
    return Examples(table, as_items(pictures), label, "classify")
