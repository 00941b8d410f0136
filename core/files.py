"""Files are written whole or not at all."""

import glob
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mltk.core.errors import MltkError

if sys.platform != "win32":
    import fcntl

_LITTER = {
    "__macosx",
    "icon\r",
    "thumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "@eadir",
    "__pycache__",
}
_TRIES = 30  # A virus scanner, or a server that reloads the file, soon lets go.
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.part")
_TEMPORARY = re.compile(r"mltk-[0-9a-f]{32}")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes take the place of `path` if the block ends without an error.

    A file that is replaced keeps its permissions.
    """
    if path.is_dir():
        raise MltkError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():  # A pipe or a device must not be renamed over.
        with path.open("wb") as stream:
            yield stream
        return
    final = path.resolve()
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        remove_drafts(final.parent)
        with _new_draft(final.parent) as draft:
            with draft.open("wb") as stream:
                copy_permissions(final, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            replace(draft, final)
    except OSError as error:
        raise MltkError(f"Cannot write {path}: {error.strerror or error}.") from error


def replace(source: Path, destination: Path) -> None:
    """Rename a file over another. Windows refuses while either is open, so there it waits."""
    if sys.platform != "win32":
        source.replace(destination)
        return
    for _ in range(_TRIES):
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(0.1)
    raise MltkError(f"Cannot replace {destination}. It is open in another program, or read-only.")


def write(path: Path, content: bytes) -> None:
    with atomic_write(path) as stream:
        stream.write(content)


def copy_permissions(source: Path, destination: Path) -> None:
    """Copy a file's mode, group and owner, as far as it exists and the system allows."""
    with suppress(OSError):
        status = source.stat()
        shutil.copymode(source, destination)
        if sys.platform != "win32":
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)


def remove_drafts(folder: Path) -> None:
    """Delete the half-written files that killed processes left. A living writer's are locked."""
    with suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):  # noqa: PTH208 (no Path each)
            with suppress(OSError), ExitStack() as stack:
                if sys.platform != "win32":  # There, a file that is open cannot be deleted.
                    stream = stack.enter_context((folder / name).open("rb"))
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                (folder / name).unlink()


@contextmanager
def _new_draft(folder: Path) -> Iterator[Path]:
    """Yield a new hidden file, which is locked within the block and is gone after it."""
    with ExitStack() as stack:
        while True:
            draft = folder / f".{uuid.uuid4().hex}.part"
            stack.callback(draft.unlink, missing_ok=True)
            if sys.platform == "win32":
                break
            stream = stack.enter_context(draft.open("xb"))
            with suppress(OSError):  # Where nothing can be locked, no draft is removed either.
                fcntl.flock(stream, fcntl.LOCK_EX)
            if draft.exists():  # Another process may have removed it just before the lock.
                break
        yield draft


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a private folder that goes after the block or, after a kill, when the next is made."""
    root = Path(tempfile.gettempdir())
    _remove_abandoned(root)
    with ExitStack() as stack:
        while True:
            folder = root / f"mltk-{uuid.uuid4().hex}"
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(0o700)
            with suppress(OSError):  # Where nothing can be locked, no folder is removed either.
                _lock_folder(folder, stack, wait=True)
            if folder.exists():  # Another process may have removed it just before the lock.
                break
        yield folder


def _remove_abandoned(root: Path) -> None:
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(root)):  # noqa: PTH208
            with suppress(OSError), ExitStack() as stack:
                _lock_folder(root / name, stack, wait=False)
                shutil.rmtree(root / name)


def _lock_folder(folder: Path, stack: ExitStack, wait: bool) -> None:
    """Hold a folder of this user's until the stack closes or the process ends, or raise OSError."""
    if sys.platform == "win32":
        raise OSError("A folder cannot be locked.")
    stack.callback(os.close, handle := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
    if os.fstat(handle).st_uid != os.geteuid():
        raise PermissionError(folder)
    fcntl.flock(handle, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_data(path: Path) -> bool:
    """Whether an entry of a data folder may be data: not hidden, a system's litter, or a run."""
    name = path.name.lower()
    return not (name.startswith(".") or name in _LITTER or (path / "run.json").exists())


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
            digest = hashlib.file_digest(stream, "sha256")
        # SQLite keeps a database's latest rows beside it.
        with suppress(OSError), Path(f"{path.resolve()}-wal").open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files_in(path)):
        name = file.relative_to(path).as_posix()
        digest.update(os.fsencode(f"{name}\0{file.stat().st_size}\0"))
    return digest.hexdigest()
