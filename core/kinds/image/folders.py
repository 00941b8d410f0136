"""Folders of image files, with a folder a class and perhaps `train`, `valid` and `test` above."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mltk.core.errors import MltkError
from mltk.core.files import files_in, is_data
from mltk.core.kinds.image.decoding import SUFFIXES

_PARTS = {"data": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def images_in(folder: Path) -> Iterator[Path]:
    return filter(is_image, files_in(folder))


def subfolders(folder: Path) -> list[Path]:
    """Those that hold images."""
    return [path for path in _entries(folder) if path.is_dir() and any(images_in(path))]


def _entries(folder: Path) -> list[Path]:
    return list(filter(is_data, sorted(folder.iterdir())))


def unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves `photos/photos/` around the class folders."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        folder = inner[0]
    return folder


def part_named(name: str) -> str | None:
    """The part that a name such as `Train`, `seg_test` or `valset2` stands for."""
    for part, words in _PARTS.items():
        if re.search(rf"(?<![a-z])({words})(set|data|images)?(?![a-z])", name.lower()):
            return part
    return None


def parts_of(folder: Path) -> dict[str, Path]:
    """The folders under "data", "valid" and "test", if this one is laid out so."""
    inner = subfolders(unwrapped(folder))
    named = [(part, path) for path in inner if (part := part_named(path.name))]
    # Beside `bus` and `car`, or with no folders in it, `train` is a class.
    found = {part: path for part, path in named if subfolders(path)}
    if "data" not in found or 2 * len(named) < len(inner):
        return {}
    for part, path in named:
        if found.get(part, path) != path:
            raise MltkError(
                f"{path} and {found[part]} look like the same part. Join them, or name one."
            )
    return found


def labelled(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each image with its class: the topmost folder that it is in, or "" if it is in none."""
    depth = len(unwrapped(folder).parts)
    for path in images_in(folder):
        yield path, printable(path.parts[depth]) if len(path.parts) > depth + 1 else ""


def printable(path: str | Path) -> str:
    """A file's name need not be valid text, and a table's cells must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
