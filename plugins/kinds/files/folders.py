"""Folders of files, with a folder a class and perhaps `train`, `valid` and `test` above."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    Array,
    Examples,
    MltkError,
    ReadOptions,
    Source,
    Table,
    file_types,
    files_in,
    is_data,
    listing,
    notice,
    text_array,
)

LABEL, FILE = "label", "file"  # The columns that a folder is read as.
NORMAL = re.compile(
    r"good|normal|ok|okay|pass|nominal|healthy|no[_ -]?defects?|defect[_ -]?free", re.I
)
_PARTS = {"data": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,3}~?", re.IGNORECASE)  # Not .0042 or .jpg_large.


@dataclass(frozen=True)
class FileType:
    """The files that a kind reads, and the folders of them.

    Attributes:
        noun: For one of them, in messages.
        suffixes: In lower case, with the dot. The first two are given as examples.
        signature: A pattern for their first 16 bytes.
        flag: The one that names a table's column of them.
    """

    noun: str
    suffixes: tuple[str, ...]
    signature: bytes
    flag: str

    def matches(self, path: Path) -> bool:
        """Tell such a file by its suffix or, if it has no real one, by its first bytes."""
        if path.suffix.lower() in self.suffixes:
            return not path.is_dir()
        if _SUFFIX.fullmatch(path.suffix) or not (path.is_file() and os.access(path, os.R_OK)):
            return False
        with path.open("rb") as file:
            return bool(re.match(self.signature, file.read(16), re.DOTALL))

    def files_in(self, folder: Path) -> Iterator[Path]:
        return filter(self.matches, files_in(folder))

    def subfolders(self, folder: Path) -> list[Path]:
        """Return the subfolders that hold such files."""
        entries = filter(is_data, sorted(folder.iterdir()))
        return [path for path in entries if path.is_dir() and any(self.files_in(path))]

    def unwrapped(self, folder: Path) -> Path:
        """Descend through wrappers such as `photos/photos/`, which unpacking an archive leaves."""
        while len(inner := self.subfolders(folder)) == 1 and self.subfolders(inner[0]):
            folder = inner[0]
        return folder

    def parts(self, folder: Path, *, classes: bool = True) -> dict[str, Path]:
        """Return the folders under "data", "valid" and "test", if this one is laid out so.

        With `classes`, each of them must have folders in it.
        """
        inner = self.subfolders(self.unwrapped(folder))
        named = [(part, path) for path in inner if (part := part_named(path.name))]
        # Beside `bus` and `car`, or with no folders in it, `train` is a class.
        parts = {part: path for part, path in named if not classes or self.subfolders(path)}
        if "data" not in parts or 2 * len(named) < len(inner):
            return {}
        for part, path in named:
            if parts.get(part, path) != path:
                raise MltkError(
                    f"{path} and {parts[part]} look like the same part. Join them, or name one."
                )
        return parts

    def read_folder(self, folder: Path, label: str = LABEL) -> Examples:
        """Return the files, each with its class: the topmost folder that it is in, or ""."""
        files = list(files_in(folder))
        if not (paths := list(filter(self.matches, files))):
            usual = " or ".join(self.suffixes[:2])
            raise MltkError(
                f"{folder} holds no {self.noun} files, such as {usual}. It has {file_types(files)}."
            )
        depth = len(self.unwrapped(folder).parts)
        classes = (printable(p.parts[depth]) if len(p.parts) > depth + 1 else "" for p in paths)
        others = sorted(set(files) - set(paths))
        beside = {path.parent for path in paths} - {folder} if others else set()
        if others := [path for path in others if path.parent in beside]:
            names = listing((printable(path.relative_to(folder)) for path in others), 3)
            notice(f"{folder}: passed over {names}, not in a format of {self.noun}s that is read.")
        return as_examples(folder, paths, {FILE: map(printable, paths), label: classes}, label)

    def check_classes(self, examples: Examples, otherwise: str) -> None:
        """Refuse to train on folders that are not classes, and say what to do `otherwise`."""
        table = examples.table
        classes = set(table[LABEL].distinct[0]) - {""} if table.find(LABEL) else set()
        if not classes or (len(classes) > 1 and all(map(part_named, classes))):
            raise MltkError(
                f"The {self.noun}s in {table.source} have no classes. Put them in a folder for "
                f"each class, or name a table of file names and answers. {otherwise}"
            )
        if table.find(FILE) and len(loose := table[FILE].texts()[table[LABEL].texts() == ""]):
            names = listing(map(os.path.basename, loose))
            notice(f"In no class folder of {table.source}, and so with no class: {names}.")


def part_named(name: str) -> str | None:
    """Return the split that a name such as `Train`, `seg_test` or `valset2` stands for."""
    for part, words in _PARTS.items():
        if re.search(rf"(?<![a-z])({words})(set|data|images)?(?![a-z])", name.lower()):
            return part
    return None


def printable(path: str | Path) -> str:
    """Return a path as valid text, which a file's name need not be and a cell must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def as_items(items: Sequence[Any] | Array) -> Array:
    """Return one array that can be indexed by example, whatever the items' sizes."""
    return items if isinstance(items, np.ndarray) else np.fromiter(items, object, len(items))


def as_examples(
    origin: Path,
    items: Sequence[Any] | Array,
    columns: Mapping[str, Iterable[str]],
    label: str | None = None,
) -> Examples:
    """Return examples with these items, and a table of these columns. `label` has classes."""
    cells = {name: text_array(list(texts)) for name, texts in columns.items()}
    names = tuple(filter(None, cells[label].unique().to_pylist())) if label in cells else ()
    source = Source(origin, ReadOptions(not_missing=names))  # A folder called NA is a class.
    table = Table(source, cells, np.arange(1, len(items) + 1))
    return Examples(table, as_items(items), label, "categorical")
