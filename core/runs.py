"""The run folder. Nothing in it is pickled, and it names no place of its own, so it can move."""

import itertools
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mltk.core import files
from mltk.core.errors import MltkError, gist
from mltk.core.tensors import Feeds

FORMAT = 1
RUNS = Path("runs")

RECORD = "run.json"
CONFIG = "config.toml"
SCHEMA = "schema.json"
SPLIT = "split.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.jsonl"
SAMPLE = "sample.npz"  # Some validation examples, as the exported file's inputs.
VALIDATION = "validation.npz"  # The network's outputs and the truth, for all validation examples.
EXAMPLE = "example.csv"
EXAMPLES = "example"  # A folder in its place, for an example of several tables.
MODEL = "model.onnx"
SAMPLER = "sampler.onnx"
REPORT = "report.html"
TAUGHT = "taught"  # A folder of the answers that the run gave as a teacher.
_OWN = (
    MODEL,
    SAMPLER,
    REPORT,
    RECORD,
    CONFIG,
    SCHEMA,
    SPLIT,
    WEIGHTS,
    CHECKPOINT,
    HISTORY,
    SAMPLE,
    VALIDATION,
    TAUGHT,
    "tensorboard",
)
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A run folder. It can stand wherever a path can."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores under "valid" and, if there was test data, under "test"."""
        metrics: dict[str, Any] = finished_record(self.path)["metrics"]
        return metrics

    @property
    def history(self) -> list[dict[str, float]]:
        """A dictionary for each epoch; none if the family does not use the shared loop."""
        with reading(self.path / HISTORY) as path:
            return [json.loads(line) for line in path.read_bytes().splitlines()]


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turns the ways in which a run's file can be absent or broken into one message."""
    from safetensors import SafetensorError

    try:
        yield path
    except FileNotFoundError:
        raise MltkError(f"{path} is missing. Restore it, or train again.") from None
    except (
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        SafetensorError,
    ) as error:
        raise MltkError(
            f"{path} is damaged ({gist(error)}). Restore it, or train again."
        ) from error


def write_json(path: Path, value: Any) -> None:
    files.write(path, json.dumps(value, ensure_ascii=False, indent=1).encode() + b"\n")


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Feeds) -> None:
    """Names are a user's columns, which cannot all be names in a zip file, so they go apart."""
    texts = {name: values.tolist() for name, values in arrays.items() if values.dtype == object}
    index = json.dumps({"names": list(arrays), "texts": texts}).encode()
    numeric = [values for name, values in arrays.items() if name not in texts]
    with files.replacing(path) as stream:
        np.savez_compressed(stream, *numeric, index=np.frombuffer(index, np.uint8))


def read_arrays(path: Path) -> Feeds:
    with reading(path), np.load(path, allow_pickle=False) as stored:
        index = json.loads(stored["index"].tobytes())
        texts, numeric = index["texts"], (stored[f"arr_{i}"] for i in itertools.count())
        return {
            n: np.array(texts[n], object) if n in texts else next(numeric) for n in index["names"]
        }


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).is_file():
        what = f"has no {RECORD}, so it is not a run" if folder.exists() else "does not exist"
        raise MltkError(f"{folder} {what}. Name a folder that `mltk train` wrote.")
    with reading(folder / RECORD) as path:
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise MltkError(
                f"{folder} has run format {record['format']}, and this mltk reads up to {FORMAT}. "
                "Upgrade mltk."
            )
    return record


def finished_record(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    if "finished" not in record:
        raise MltkError(
            f"{folder} has not finished training. If it was stopped, go on with: "
            f"mltk train {record['family']} --resume --out {folder}"
        )
    return record


def example(folder: Path) -> Path:
    """Where a run on a built-in example keeps it."""
    return folder / (EXAMPLES if (folder / EXAMPLES).is_dir() else EXAMPLE)


def nearby() -> Iterator[tuple[Path, dict[str, Any]]]:
    """The readable runs in `runs/` and in the working folder, newest first."""
    found = []
    for path in (*RUNS.glob(f"*/{RECORD}"), *Path().glob(f"*/{RECORD}")):
        try:
            record = read_record(path.parent)
            found.append((record.get("finished", record["started"]), path.parent, record))
        except (MltkError, KeyError):
            continue
    return ((path, record) for _, path, record in sorted(found, key=lambda f: f[:2], reverse=True))


def newest() -> Path:
    for path, record in nearby():
        if "finished" in record:
            return path
    raise MltkError(f"There is no finished run in {RUNS}/. Name a run folder, or train a model.")


def claim(family: str, data_name: str) -> Path:
    """Make `runs/<family>-<data name>`, with a number if that exists."""
    stem = re.sub(r"[^\w.-]+", "-", f"{family}-{data_name}")[:100]
    RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir()  # Of two trainings at once, only one succeeds.
        except FileExistsError:
            continue
        break
    return folder


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a run that the user asked to replace."""
    if (folder / RECORD).exists():
        finished = overwrite or "finished" in read_record(folder)
        if not overwrite:
            mends = "--overwrite to replace it" + ("" if finished else ", --resume to go on")
            raise MltkError(f"{folder} already holds a run. Pass {mends}, or choose another --out.")
    elif folder.exists() and (
        folder.is_file() or any(not p.name.startswith(".") for p in folder.iterdir())
    ):
        raise MltkError(f"{folder} is in use and is not a run. Choose another --out.")


@contextmanager
def starting(folder: Path) -> Iterator[None]:
    """Clears the folder of an earlier run. If the new one fails before its first checkpoint, the
    folder is put back as it was. Files that the user put there stay in either case.
    """
    aside = folder / ".replaced"
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    _move(folder, aside)
    try:
        yield
    except Exception:
        if not (folder / CHECKPOINT).exists():
            (aside / "failed").mkdir()
            _move(folder, aside / "failed")
            _move(aside, folder)
        raise
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _move(source: Path, destination: Path) -> None:
    for name in _OWN:
        if (source / name).exists():
            (source / name).rename(destination / name)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder for one training. The system lets go of it if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise MltkError(f"Another training is writing to {folder}. Choose another --out.") from None
    try:
        with lock:
            yield
    finally:
        if not (folder / RECORD).exists():  # The training never got going: leave no trace.
            (folder / _LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()
