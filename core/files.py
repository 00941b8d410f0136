"""Files are written whole or not at all."""

import glob
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mltk.core.errors import MltkError

_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` if the block ends without an error."""
    if path.is_dir():
        raise MltkError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():  # A pipe or a device must not be renamed over.
        with path.open("wb") as stream:
            yield stream
        return
    final = path.resolve()
    draft = final.with_name(f".{uuid.uuid4().hex}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MltkError(f"Cannot write {path}: {error.strerror or error}.") from error


def write(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def is_data(path: Path) -> bool:
    """Whether an entry of a data folder may be data: not hidden, a system's litter, or a run."""
    return not (path.name.startswith(".") or path.name in _LITTER or (path / "run.json").exists())


def files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The data files at any depth, in order of name. Links are followed, but not in a circle."""
    if (real := folder.resolve()) not in above:
        for path in filter(is_data, sorted(folder.iterdir())):
            yield from files_in(path, above | {real}) if path.is_dir() else [path]


def with_stem(stem: Path) -> list[Path]:
    """The files whose names are this one and an ending."""
    return sorted(filter(Path.is_file, stem.parent.glob(f"{glob.escape(stem.name)}.*")))


def fingerprint(path: Path) -> str:
    """The SHA-256 of a file or those with a stem; for a folder, of its files' names and sizes."""
    if not path.exists():
        return hashlib.sha256("".join(map(fingerprint, with_stem(path))).encode()).hexdigest()
    if not path.is_dir():
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files_in(path)):
        digest.update(os.fsencode(f"{file.relative_to(path)}\0{file.stat().st_size}\0"))
    return digest.hexdigest()
