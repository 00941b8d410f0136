"""The run folder. Nothing in it is pickled, and it names no place of its own, so it can move."""

import hashlib
import itertools
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mltk.core import files
from mltk.core.errors import MltkError, command_line, error_summary, notice
from mltk.core.onnx.ports import Feeds
from mltk.core.runs import staging
from mltk.core.runs.display import headline, scores_html

FORMAT = 3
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
TRAINED = "trained.npz"  # Fingerprints of the training examples, and the outputs for some of them.
EXAMPLE = "example.csv"
EXAMPLES = "example"  # A folder in its place, for an example of several tables.
MODEL = "model.onnx"
SAMPLER = "sampler.onnx"
TENSORS = "tensors.onnx"  # The network alone.
REPORT = "report.html"
MISTAKES = "mistakes.html"  # What the report leaves out, since it shows examples.
STUDY = "study.jsonl"  # The trials of `mltk tune`. They outlast the run that is trained from them.
TAUGHT = "taught"  # A folder of the answers that the run gave as a teacher.
# What goes when a run is replaced, the exports first. Anything else in the folder is the user's.
_OWN = (
    MODEL,
    SAMPLER,
    TENSORS,
    f"tensors.{SAMPLER}",
    REPORT,
    MISTAKES,
    CONFIG,
    SCHEMA,
    SPLIT,
    WEIGHTS,
    CHECKPOINT,
    HISTORY,
    SAMPLE,
    VALIDATION,
    TRAINED,
    TAUGHT,
    "tensorboard",
    "mlflow.txt",
)


@dataclass(frozen=True)
class Run:
    """A run folder. It can stand wherever a path can."""

    path: Path

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise MltkError(f"`path` takes a run's folder, not a {type(self.path).__name__}.")
        object.__setattr__(self, "path", Path(self.path).expanduser())

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        try:
            return f"<mltk.Run {self.path}: {headline(_parse_record(self.path))}>"
        except (MltkError, OSError):
            return f"<mltk.Run {self.path}>"

    def _repr_html_(self) -> str:
        return scores_html(repr(self)[1:-1], read_record(self.path).get("metrics", {}))

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores under "valid" and, if there was test data, under "test"."""
        metrics: dict[str, Any] = finished_record(self.path)["metrics"]
        return metrics

    @property
    def history(self) -> list[dict[str, float]]:
        """A dictionary for each epoch; none if the family does not use the shared loop."""
        recover(self.path)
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
            f"{path} is damaged ({error_summary(error)}). Restore it, or train again."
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
    with files.atomic_write(path) as stream:
        np.savez_compressed(stream, *numeric, index=np.frombuffer(index, np.uint8))


def read_arrays(path: Path) -> Feeds:
    with reading(path), np.load(path, allow_pickle=False) as stored:
        index = json.loads(stored["index"].tobytes())
        texts, numeric = index["texts"], (stored[f"arr_{i}"] for i in itertools.count())
        return {
            n: np.array(texts[n], object) if n in texts else next(numeric) for n in index["names"]
        }


def own_files(folder: Path) -> list[Path]:
    """Return the paths that a run may have, but for its record."""
    return [folder / name for name in _OWN]


def recover(folder: Path) -> None:
    """Move in a new run that is ready, and clear up after any command that was killed."""
    if _is_changing(folder):
        try:
            with staging.exclusive(folder):
                if _is_ready(folder):
                    staging.accept(folder, own_files(folder))
                staging.move_in(folder, last=RECORD)
        except OSError as error:
            raise MltkError(
                f"The new run in {folder} cannot be moved into place ({error}). It is whole: "
                "mend that, and repeat any command that opens the run."
            ) from error
    for place in (folder, staging.pending(folder), folder / EXAMPLES, folder / TAUGHT):
        files.remove_drafts(place)
    if (folder / CHECKPOINT).exists() and _has_finished(folder):
        with suppress(OSError):
            (folder / CHECKPOINT).unlink()


def _is_changing(folder: Path) -> bool:
    return _is_ready(folder) or staging.is_accepted(folder)


def _is_ready(folder: Path) -> bool:
    """Whether the pending run has finished, or has begun and has none to replace."""
    pending = staging.pending(folder)
    return (pending / RECORD).exists() and (
        _has_finished(pending) or not (folder / RECORD).exists()
    )


def _has_finished(folder: Path) -> bool:
    try:
        return "finished" in _parse_record(folder)
    except MltkError:
        return False


def training_folder(folder: Path) -> Path:
    """Return where the latest training's files are: apart, until it replaces an earlier run."""
    recover(folder)
    pending = staging.pending(folder)
    return pending if (pending / RECORD).exists() else folder


@contextmanager
def unchanged(folder: Path, record: dict[str, Any]) -> Iterator[None]:
    """Raise after the block if the run that has this record was replaced while it was read."""
    try:
        yield
    except Exception:
        _check_same(folder, record)
        raise
    _check_same(folder, record)


@contextmanager
def adding_to(folder: Path, record: dict[str, Any]) -> Iterator[None]:
    """Keep the run that has this record in its folder, for a block that only writes files."""
    with staging.exclusive(folder) if os.access(folder, os.W_OK) else nullcontext():
        _check_same(folder, record)
        yield


def _check_same(folder: Path, record: dict[str, Any]) -> None:
    if _is_changing(folder) or _parse_record(folder).get("started") != record.get("started"):
        raise MltkError(
            f"Another training replaced the run in {folder} meanwhile. Repeat the command."
        )


def read_record(folder: Path) -> dict[str, Any]:
    recover(folder)
    return _parse_record(folder)


def _parse_record(folder: Path) -> dict[str, Any]:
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
            f"{resume_command(folder, record)}"
        )
    return record


def run_id(folder: Path, record: dict[str, Any]) -> str:
    """Return what ties a run to its exports: a digest of its weights and its schema."""
    if "id" in record:
        return str(record["id"])
    digest = hashlib.sha256()
    for name in (WEIGHTS, SCHEMA):
        with reading(folder / name) as path:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def resume_command(folder: Path, record: dict[str, Any]) -> str:
    plugin = ["--plugin", record["plugin"]] if record.get("plugin") else []
    words = ["mltk", "train", record["family"], *plugin, "--resume", "--out", str(folder)]
    return command_line(*words)


def mention_pending(folder: Path) -> None:
    """Say so if a training that is to replace the run has not finished."""
    with suppress(MltkError):  # It may finish, or be begun again, at any moment.
        record = _parse_record(staging.pending(folder))
        notice(
            f"Using the earlier run in {folder}, since the training that replaces it has not "
            f"finished. If that was stopped, delete {folder / staging.PENDING} or go on with: "
            f"{resume_command(folder, record)}"
        )


def example(folder: Path) -> Path:
    """Where a run on a built-in example keeps it."""
    return folder / (EXAMPLES if (folder / EXAMPLES).is_dir() else EXAMPLE)


def nearby() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Return the readable runs in `runs/` and in the working folder, newest first.

    A folder comes twice if an unfinished training is to replace its run.
    """
    found = []
    for folder in (*RUNS.glob("*/"), *Path().glob("*/")):
        with suppress(MltkError, KeyError, OSError):
            is_run = (folder / RECORD).exists() or _is_changing(folder)
            if not is_run or folder.name.startswith(staging.PREFIX):
                continue
            for place in {training_folder(folder), folder}:
                record = _parse_record(place)
                found.append((record.get("finished", record["started"]), folder, record))
    return ((path, record) for _, path, record in sorted(found, key=lambda f: f[:2], reverse=True))


def newest() -> Path:
    for path, record in nearby():
        if "finished" in record:
            return path
    raise MltkError(f"There is no finished run in {RUNS}/. Name a run folder, or train a model.")
