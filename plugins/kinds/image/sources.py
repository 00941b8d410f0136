"""Every form that images come in, as examples whose items are files, pictures or pixels."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mltk.plugins import (
    Array,
    Examples,
    MltkError,
    ReadOptions,
    Source,
    Table,
    files_in,
    listing,
    notice,
    path_of,
    text_array,
)
from mltk.plugins.kinds.image import folders, idx
from mltk.plugins.kinds.image.decoding import Picture

LABEL = "label"
FILE = "file"


def read_untabled(data: Any, label: str = LABEL) -> Examples | None:
    """Read images, with their classes in the column `label`. Return None for a table."""
    path = path_of(data)
    if path is None:
        return _read_in_memory(data)
    if path.is_dir():
        return _read_folder(path, label)
    if folders.is_image(path):
        return as_examples(path, [path], {FILE: [folders.printable(path)]})
    if idx.is_idx(path):
        return _read_idx(path, label)
    return None


def is_untabled(data: Any) -> bool:
    """Say whether data that is not a folder is images, and not a table."""
    path = path_of(data)
    return bool(folders.is_image(path) or idx.is_idx(path) if path else _read_in_memory(data))


def check_classes(examples: Examples) -> None:
    """Refuse to train on folders that are not classes."""
    table = examples.table
    classes = set(table[LABEL].distinct[0]) - {""} if table.find(LABEL) else set()
    if not classes or (len(classes) > 1 and all(map(folders.part_named, classes))):
        raise MltkError(
            f"The images in {table.source} have no classes. Put them in a folder for each class, "
            "or name a table of file names and answers. To find defects, with good photos alone, "
            "pass --task score."
        )
    if table.find(FILE) and len(loose := table[FILE].texts()[table[LABEL].texts() == ""]):
        names = listing(map(os.path.basename, loose))
        notice(f"In no class folder of {table.source}, and so with no class: {names}.")


def _read_idx(path: Path, label: str) -> Examples:
    images, labels = idx.read_images(path)
    return as_examples(path, images, {} if labels is None else {label: map(str, labels)}, label)


def _read_folder(folder: Path, label: str) -> Examples:
    files = list(files_in(folder))
    images = list(folders.labelled(folder, files))
    if not images:
        if parts := idx.parts_of(folder):
            notice(f"Reading {(path := parts.get('test', parts['data']))}.")
            return _read_idx(path, label)
        raise MltkError(f"{folder} holds no image files, such as .jpg or .png.")
    paths, classes = zip(*images, strict=True)
    others = sorted(set(files) - set(paths))
    beside = {path.parent for path in paths} - {folder} if others else set()
    if others := [path for path in others if path.parent in beside]:
        names = listing((folders.printable(path.relative_to(folder)) for path in others), 3)
        notice(f"{folder}: passed over {names}, not in a format of images that is read.")
    return as_examples(folder, paths, {FILE: map(folders.printable, paths), label: classes}, label)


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
    columns = {FILE: map(folders.printable, data)} if named else {}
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


def as_items(pictures: Sequence[Picture] | Array) -> Array:
    """Return one array that can be indexed by example, whatever the pictures' sizes."""
    if isinstance(pictures, np.ndarray):
        return pictures
    return np.fromiter(pictures, object, len(pictures))


def as_examples(
    origin: Path,
    pictures: Sequence[Picture] | Array,
    columns: Mapping[str, Iterable[str]],
    label: str | None = None,
) -> Examples:
    cells = {name: text_array(list(texts)) for name, texts in columns.items()}
    names = tuple(filter(None, cells[label].unique().to_pylist())) if label in cells else ()
    source = Source(origin, ReadOptions(not_missing=names))  # A folder called NA is a class.
    table = Table(source, cells, np.arange(1, len(pictures) + 1))
    return Examples(table, as_items(pictures), label, "categorical")
