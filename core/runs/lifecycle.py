"""How a training takes a run folder, so that a stop at any instant loses nothing.

A new run begins in the folder's `staging.PENDING`, and writes its record last. With no run in
the way it moves in at once, and trains there. Otherwise it trains where it is, and moves in when
its record says that it has finished. `store.recover` does the moving in both cases.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from mltk.core.errors import MltkError, notice
from mltk.core.runs import staging, store

_LOCK = ".lock"


def claim(family: str, data_name: str) -> Path:
    """Make `runs/<family>-<data name>`, with a number if that exists."""
    stem = re.sub(r"[^\w.-]+", "-", f"{family}-{data_name}")[:100]
    store.RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = store.RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir()  # Of two trainings at once, only one succeeds.
        except FileExistsError:
            with suppress(MltkError):
                store.recover(folder)
            continue
        break
    return folder


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a run that the user asked to replace."""
    store.recover(folder)
    if (folder / store.RECORD).exists():
        if not overwrite:
            finished = "finished" in store.read_record(store.training_folder(folder))
            flags = "--overwrite to replace it" + ("" if finished else ", --resume to go on")
            raise MltkError(f"{folder} already holds a run. Pass {flags}, or choose another --out.")
    elif folder.exists() and (
        folder.is_file() or any(not p.name.startswith((".", store.STUDY)) for p in folder.iterdir())
    ):
        raise MltkError(f"{folder} is in use and is not a run. Choose another --out.")


def check_stopped(folder: Path) -> None:
    """Refuse a folder that has no training to go on with."""
    if "finished" in store.read_record(store.training_folder(folder)):
        raise MltkError(f"{folder} has finished, so there is nothing to resume.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for one training. The system lets go of it if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise MltkError(f"Another training is writing to {folder}. Choose another --out.") from None
    try:
        with lock:
            yield
    except KeyboardInterrupt:
        _explain_stop(folder)
        raise
    finally:
        if not (folder / store.RECORD).exists():  # The training never got going: leave no trace.
            (folder / _LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def starting(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield the empty folder for a new run's first files, of which the record must be the last.

    If the run fails before its first checkpoint, or is stopped before its record, it is removed.
    """
    check_free(folder, overwrite)
    _discard_pending(folder)
    pending, replacing = staging.pending(folder), (folder / store.RECORD).exists()
    try:
        pending.mkdir(parents=True)
        yield pending
    except BaseException as error:
        own = store.training_folder(folder)
        if own == folder and (replacing or not (folder / store.RECORD).exists()):
            _discard_pending(folder)
        elif isinstance(error, Exception) and not _has_progress(own):
            (_discard_pending if replacing else _clear)(folder)
        raise


def _has_progress(folder: Path) -> bool:
    return (folder / store.CHECKPOINT).exists() or "finished" in store.read_record(folder)


def _discard_pending(folder: Path) -> None:
    # The record goes first, so that what a kill leaves is never taken for a run.
    staging.remove(staging.pending(folder) / store.RECORD)
    staging.remove(folder / staging.PENDING)


def _clear(folder: Path) -> None:
    for path in [*store.own_files(folder), folder / store.RECORD]:
        staging.remove(path)


def _explain_stop(folder: Path) -> None:
    own = store.training_folder(folder)
    if (own / store.RECORD).exists() and "finished" not in (record := store.read_record(own)):
        earlier = "" if own == folder else f" The earlier run in {folder} is as it was."
        notice(f"Stopped.{earlier} To go on: {store.resume_command(folder, record)}")
