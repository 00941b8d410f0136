"""Lays an exported file out as a model repository for NVIDIA's Triton."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_encoding

from mltk.core import files
from mltk.core.errors import MltkError, notice
from mltk.exports.runtime.model import Model

_MAX_BATCH_SIZE = 256
# On a GPU, onnxruntime would use TF32, which moves answers by more than an export's tolerance.
_NO_TF32 = (
    "optimization { execution_accelerators { gpu_execution_accelerator "
    '{ name: "cuda" parameters { key: "use_tf32" value: "0" } } } }'
)
_TYPES = {"string": "STRING", "float32": "FP32", "float64": "FP64"}


def write_repository(model: Path, metadata: dict[str, Any], folder: Path, name: str) -> Path:
    """Writes `NAME/config.pbtxt` and `NAME/1/model.onnx` in the folder, and returns `NAME`.

    A config that the user has edited stays.
    """
    home = folder / (re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-") or "model")
    config, served = home / "config.pbtxt", home / "1" / "model.onnx"
    text = _config(metadata, home.name)
    if config.exists() and (found := config.read_text("utf-8", "replace")) != text:
        written = _config_for(served, home.name)
        if written == text:
            notice(f"Kept the edits in {config}. Delete it for a new one.")
            text = ""
        elif found != written:
            raise MltkError(
                f"{config} has been edited, and was for a model with other inputs or outputs, so "
                f"{home} is left as it was. Move that file away, and export again."
            )
    files.write(served, model.read_bytes())
    if text:
        files.write(config, text.encode())
    return home


def _config_for(model: Path, name: str) -> str | None:
    """Return the config that an earlier export wrote beside this file."""
    try:
        return _config(Model(model, "cpu").metadata, name)
    except (MltkError, OSError):
        return None


def _config(metadata: dict[str, Any], name: str) -> str:
    # Graphs are joined by renumbering their edges, which Triton cannot do.
    batched = all(port["shape"][0] == "batch" for port in metadata["inputs"])
    lines = [f"name: {_quoted(name)}", 'backend: "onnxruntime"', _NO_TF32]
    lines += (
        [f"max_batch_size: {_MAX_BATCH_SIZE}", "dynamic_batching { }"]
        if batched
        else ["max_batch_size: 0"]
    )
    for side in ("input", "output"):
        for port in metadata[f"{side}s"]:
            dims = [size if isinstance(size, int) else -1 for size in port["shape"][batched:]]
            # Triton has no tensor that is just a batch, so a client sends [batch, 1].
            shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
            kind = _TYPES.get(port["type"], port["type"].upper())
            lines.append(
                f"{side} {{ name: {_quoted(port['name'])} data_type: TYPE_{kind} {shape} }}"
            )
    return "\n".join([*lines, ""])


def _quoted(text: str) -> str:
    return f'"{text_encoding.CEscape(text.encode(), as_utf8=False)}"'
