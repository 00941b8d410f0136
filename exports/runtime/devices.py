"""Chooses where a file runs: on the device that was asked for, or not at all."""

import contextlib
import functools
import importlib.metadata
import io
import os
import re
from collections.abc import Callable
from typing import Any

import onnxruntime as ort

from mltk.core.blueprint import Blueprint
from mltk.core.errors import MltkError, gist, notice
from mltk.core.sessions import CPU, settings
from mltk.core.tensors import Feeds

CUDA = "CUDAExecutionProvider"
SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
TF32 = "MLTK_TF32"


def distributions() -> dict[str, str]:
    """The installed builds of onnxruntime, with their versions."""
    found = {}
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def on_gpu(
    model: bytes, blueprint: Blueprint, device: str, threads: int = 0
) -> Callable[[Feeds], Feeds] | None:
    """The file as a function that uses the GPU, or None if it is to run on the CPU."""
    if not uses_gpu(device):
        return None
    import onnx

    from mltk.exports.runtime.accelerated import Accelerated

    return Accelerated(onnx.load_from_string(model), blueprint, "cuda", threads).run


def uses_gpu(device: str) -> bool:
    if device not in ("auto", "cpu", "cuda"):
        raise MltkError(f"--device takes auto, cpu or cuda, not {device!r}.")
    if device == "cpu" or (device == "auto" and CUDA not in ort.get_available_providers()):
        return False
    try:
        require_cuda()
    except MltkError as error:
        if device == "cuda":
            raise
        notice(f"{error} Running on the CPU.")
        return False
    return True


def require_cuda() -> None:
    if len(distributions()) > 1:
        raise MltkError(f"onnxruntime and onnxruntime-gpu have overwritten each other. Run: {SWAP}")
    if CUDA not in ort.get_available_providers():
        raise MltkError(f"This onnxruntime has no CUDA provider. Pass --device cpu, or run: {SWAP}")
    from mltk.exports.runtime.probe import tiny_model

    missing_libraries()
    open_on("cuda", tiny_model(), settings())


@functools.cache
def missing_libraries() -> list[str]:
    """Loads CUDA's libraries. Its failures are printed, where they would spoil the answers."""
    ort.set_default_logger_severity(4)  # It would also log a failure that is told in a line.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    return re.findall(r"Failed to load (\S+):", printed.getvalue())


def open_on(device: str, model: bytes, options: Any, *, captured: bool = False) -> Any:
    """A native session. If `captured`, its kernels are recorded once as a CUDA graph."""
    if device == "cpu":
        return ort.InferenceSession(model, options, providers=[CPU])
    # TF32 moves answers by more than an export's tolerance.
    own = {
        "use_tf32": str(int(os.environ.get(TF32) == "1")),
        "enable_cuda_graph": str(int(captured)),
    }
    try:
        session = ort.InferenceSession(
            model, options, providers=[(CUDA, own), CPU], enable_fallback=False
        )
    except Exception as error:
        cause = gist(error)
    else:
        if CUDA in session.get_providers():  # It falls back to the CPU without raising.
            return session
        cause = "its CUDA provider did not load"
    raise MltkError(f"onnxruntime cannot use the GPU ({cause}). `mltk doctor` says more.")
