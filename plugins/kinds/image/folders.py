"""Folders of image files, with a folder a class and perhaps `train`, `valid` and `test` above."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mltk.plugins import MltkError, files_in, is_data
from mltk.plugins.kinds.image.decoding import SUFFIXES

_PARTS = {"data": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,3}~?", re.IGNORECASE)  # Not .0042 or .jpg_large.
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}|....ftyp(avif|heic)",
    re.DOTALL,
)


def is_image(path: Path) -> bool:
    """Tell an image file by its suffix or, if it has no real one, by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return not path.is_dir()
    if _SUFFIX.fullmatch(path.suffix) or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURE.match(file.read(16)))


def images_in(folder: Path) -> Iterator[Path]:
    return filter(is_image, files_in(folder))


def subfolders(folder: Path) -> list[Path]:
    """Return the subfolders that hold images."""
    entries = filter(is_data, sorted(folder.iterdir()))
    return [path for path in entries if path.is_dir() and any(images_in(path))]


def unwrapped(folder: Path) -> Path:
    """Descend through wrappers such as `photos/photos/`, which unpacking an archive leaves."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        folder = inner[0]
    return folder


def part_named(name: str) -> str | None:
    """Return the split that a name such as `Train`, `seg_test` or `valset2` stands for."""
    for part, words in _PARTS.items():
        if re.search(rf"(?<![a-z])({words})(set|data|images)?(?![a-z])", name.lower()):
            return part
    return None


def parts_of(folder: Path) -> dict[str, Path]:
    """Return the folders under "data", "valid" and "test", if this one is laid out so."""
    inner = subfolders(unwrapped(folder))
    named = [(part, path) for path in inner if (part := part_named(path.name))]
    # Beside `bus` and `car`, or with no folders in it, `train` is a class.
    parts = {part: path for part, path in named if subfolders(path)}
    if "data" not in parts or 2 * len(named) < len(inner):
        return {}
    for part, path in named:
        if parts.get(part, path) != path:
            raise MltkError(
                f"{path} and {parts[part]} look like the same part. Join them, or name one."
            )
    return parts


def labelled(folder: Path, files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each image with its class: the topmost folder that it is in, or "" if none."""
    depth = len(unwrapped(folder).parts)
    for path in filter(is_image, files):
        yield path, printable(path.parts[depth]) if len(path.parts) > depth + 1 else ""


def printable(path: str | Path) -> str:
    """Return a path as valid text, which a file's name need not be and a cell must."""
    return os.fsencode(path).decode(errors="backslashreplace")
