"""Folders of image files, with a folder a class and perhaps `train`, `valid` and `test` above."""

import os
from collections.abc import Iterator
from pathlib import Path

from mltk.core.files import files_in, is_data
from mltk.core.kinds.image.decoding import SUFFIXES

_PARTS = {
    "data": ("train", "training", "trainset", "trainingset"),
    "valid": ("valid", "val", "validation", "dev", "validset", "validationset"),
    "test": ("test", "testing", "testset"),
}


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
    while len(inner := subfolders(folder)) == 1 and not any(map(is_image, _entries(folder))):
        if not subfolders(inner[0]):
            break
        folder = inner[0]
    return folder


def parts_of(folder: Path) -> dict[str, Path]:
    """The folders under "data", "valid" and "test", if this one is laid out so."""
    found = {}
    for path in subfolders(unwrapped(folder)):
        name = "".join(filter(str.isalpha, path.name.lower()))
        for part, names in _PARTS.items():
            if name in names and subfolders(path):  # Without folders in it, `train` is a class.
                found[part] = path
    return found if "data" in found else {}


def labelled(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each image with its class: the topmost folder that it is in, or "" if it is in none."""
    root = unwrapped(folder)
    for path in images_in(root):
        first, *rest = path.relative_to(root).parts
        yield path, printable(first) if rest else ""


def printable(path: str | Path) -> str:
    """A file's name need not be valid text, and a table's cells must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
