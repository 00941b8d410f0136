"""Replaces several files of a folder as one step, which a killed process cannot leave half done.

The new files gather in `PENDING`, inside the folder, where they disturb nothing. Renaming the
folder itself would be simpler, but it may be a mount point, and it holds the user's files too.
So `accept` and `move_in` work a file at a time, and each can be repeated from wherever it was
stopped. Whoever opens the folder next finishes them before reading anything.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from mltk.core import files

PREFIX = ".mltk-"
PENDING = f"{PREFIX}pending"
_ACCEPTED = f"{PREFIX}accepted"
_LOCK = f"{PREFIX}moving"


def pending(folder: Path) -> Path:
    """Return the folder for the new files. Hooks see it, so it has the outer one's name."""
    with suppress(OSError, StopIteration):  # The outer one may have been renamed since.
        return next(filter(Path.is_dir, (folder / PENDING).iterdir()))
    return folder / PENDING / folder.resolve().name


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other process is moving files in. This lock is only ever held briefly."""
    with filelock.FileLock(folder / _LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock makes a waiter try again on the next such file.
                (folder / _LOCK).unlink()


def accept(folder: Path, outdated: Iterable[Path]) -> None:
    """Delete what belongs to the old files alone, and mark the pending ones as the folder's."""
    new = pending(folder)
    for path in outdated:
        files.copy_permissions(path, new / path.name)
        remove(path)
    new.rename(folder / _ACCEPTED)


def is_accepted(folder: Path) -> bool:
    return (folder / _ACCEPTED).exists()


def move_in(folder: Path, last: str) -> None:
    """Move the accepted files to their places, ending with the one named `last`."""
    if not (accepted := folder / _ACCEPTED).exists():  # Another process has done it.
        return
    remove(folder / PENDING)
    paths = [path for path in accepted.rglob("*") if path.is_symlink() or not path.is_dir()]
    for path in sorted(paths, key=lambda path: (path == accepted / last, path)):
        destination = folder / path.relative_to(accepted)
        destination.parent.mkdir(parents=True, exist_ok=True)
        files.copy_permissions(destination, path)
        files.replace(path, destination)
    remove(accepted)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
