"""Opens onnxruntime sessions, on the device that was asked for or not at all."""

import functools
import os
import re
from typing import Any

import onnxruntime as ort

from mltk.core.errors import MltkError, gist, notice
from mltk.core.tensors import REFUSAL, Feeds

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


class Session:
    """A graph that is ready to run. `threads=0` is one for each usable core."""

    def __init__(self, model: bytes, device: str = "cpu", threads: int = 0) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise MltkError(f"--device takes auto, cpu or cuda, not {device!r}.")
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or _own_threads()
        options.log_severity_level = 4  # Failures arrive as exceptions; do not print them twice.
        session = None
        if device == "cuda" or (device == "auto" and _CUDA in ort.get_available_providers()):
            try:
                session = _on_cuda(model, options)
            except MltkError as error:
                if device == "cuda":
                    raise
                notice(f"{error} Running on the CPU.")
        self.device = "cuda" if session else "cpu"
        self.native: Any = session or ort.InferenceSession(model, options, providers=[_CPU])
        self._outputs = [output.name for output in self.native.get_outputs()]

    def run(self, feeds: Feeds) -> Feeds:
        try:
            return dict(zip(self._outputs, self.native.run(self._outputs, feeds), strict=True))
        except Exception as error:  # onnxruntime's exceptions have no common base.
            if reason := re.search(REFUSAL.format("(.+?)"), str(error)):
                raise MltkError(reason[1]) from error
            raise


@functools.cache
def usable_cpus() -> int:
    """Those that this process may run on, within its container's quota."""
    import joblib

    count: int = joblib.cpu_count()
    return count


def _own_threads() -> int:
    """onnxruntime counts the machine's cores, and in a container they then wait on one another."""
    return usable_cpus() if usable_cpus() < (os.cpu_count() or 1) else 0


def _on_cuda(model: bytes, options: Any) -> Any:
    if _CUDA not in ort.get_available_providers():
        raise MltkError(
            "This onnxruntime has no CUDA provider. Uninstall onnxruntime and install "
            "onnxruntime-gpu, or pass --device cpu."
        )
    ort.preload_dlls()
    # TF32 moves answers by more than an export's tolerance.
    providers = [(_CUDA, {"use_tf32": "0"}), _CPU]
    try:
        session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        raise MltkError(f"onnxruntime cannot use the GPU ({gist(error)}).") from error
    if _CUDA not in session.get_providers():  # It falls back to the CPU without raising.
        raise MltkError("onnxruntime cannot use the GPU: check the driver, CUDA and cuDNN.")
    return session
