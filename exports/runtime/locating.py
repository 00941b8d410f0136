"""Finds the exported file that a user's MODEL means, and checks that a run's is its own."""

import os
from pathlib import Path
from typing import Any

from mltk.core.errors import MltkError, command_line
from mltk.core.runs import store
from mltk.exports.runtime.exported_file import ExportedFile


def model_file(model: str | os.PathLike[str]) -> Path:
    path = Path(model).expanduser()
    if path.is_dir():
        store.recover(path)
        if not (path / store.MODEL).exists():
            store.finished_record(path)
            store.mention_pending(path)
            raise MltkError(f"{path} has not been exported. Run: {_export_command(path)}")
        path /= store.MODEL
    if not path.exists():
        raise MltkError(f"{path} does not exist. Name an .onnx file, or a run that was exported.")
    return path


def check_origin(model: str | os.PathLike[str], file: ExportedFile) -> None:
    """If `model` names a run, raise unless the file that was found there was exported from it."""
    folder = Path(model).expanduser()
    if not (folder / store.RECORD).exists():
        return
    store.mention_pending(folder)
    if not _is_from(file.metadata, folder, store.finished_record(folder)):
        raise MltkError(
            f"{file.path} was exported from another run than the one in {folder}. To use it "
            f"anyway, name the file. To replace it, run: {_export_command(folder)}"
        )


def _is_from(metadata: dict[str, Any], folder: Path, record: dict[str, Any]) -> bool:
    if "run" in metadata:
        return bool(metadata["run"] == store.run_id(folder, record))
    # A file of format 1 names no run, but has its scores. A threshold changes all but the loss.
    own, expected = metadata["metrics"]["valid"], record["metrics"]["valid"]
    same_scores = own.get("log_loss", own) == expected.get("log_loss", expected)
    return "id" not in record and metadata["family"] == record["family"] and same_scores


def _export_command(folder: Path) -> str:
    return f"mltk export --onnx {command_line(folder)}"
