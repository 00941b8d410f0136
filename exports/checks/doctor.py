"""Finds out whether this install works, on the CPU and on a GPU, and why not."""

import importlib.metadata
import importlib.util
import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from mltk.core import registry
from mltk.core.contract.kind import KINDS
from mltk.core.errors import error_summary

_REINSTALL = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime"
_EXTRAS = {
    "pretrained": (("huggingface_hub", "transformers"), "--pretrained"),
    "smiles": (("rdkit",), "molecules"),
    "mlflow": (("mlflow",), "recording runs in MLflow"),
    "tensorboard": (("tensorboard",), "curves in TensorBoard"),
}


@dataclass(frozen=True)
class Check:
    """One finding. "absent" is what the machine simply lacks, and "broken" needs a mend."""

    name: str
    state: Literal["ok", "absent", "broken"]
    detail: str
    mend: str | None = None


def examine() -> Iterator[Check]:
    """Check each library and device, leaving out those that depend on one that is broken."""
    version = importlib.metadata.version("mltk-onnx")
    yield Check("mltk", "ok", f"{version}, on Python {platform.python_version()}")
    yield _attempt("torch", _torch, "pip install --force-reinstall torch")
    yield (first := _attempt("onnxruntime", _runtime, _REINSTALL))
    if first.state == "ok":
        yield _attempt("CPU", _cpu, _REINSTALL)
        yield _attempt("GPU", _gpu, "Update the NVIDIA driver, or pass --device cpu.")


def examine_extras() -> Iterator[Check]:
    """Say which optional packages are installed, and how to install the others."""
    extras = [("mltk-onnx", extra, modules, use) for extra, (modules, use) in _EXTRAS.items()]
    for name, kind in KINDS.items():
        if kind.packages:
            package = str(registry.entries(registry.KINDS)[name].package)
            extras.append((package, name, kind.packages, f"the kind '{name}'"))
    for package, extra, modules, use in extras:
        if all(map(importlib.util.find_spec, modules)):
            yield Check(extra, "ok", f"The extra for {use}.")
        else:
            install = f'pip install "{package}[{extra}]"'
            yield Check(extra, "absent", f"The extra for {use}.", install)


def _attempt(name: str, check: Callable[[], str | Check], mend: str) -> Check:
    """Run a check, which returns only its detail if all is well."""
    try:
        found = check()
    except Exception as error:  # A broken library fails in any way.
        return Check(name, "broken", error_summary(error), mend)
    return Check(name, "ok", found) if isinstance(found, str) else found


def _torch() -> str | Check:
    if importlib.util.find_spec("torch") is None:
        return Check("torch", "absent", "This install can predict and serve, but not train.")
    import torch

    if torch.cuda.is_available():
        assert torch.ones(2, device="cuda").sum().item() == 2
        return f"{torch.__version__}; trains on {torch.cuda.get_device_name()}"
    cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
    return f"{torch.__version__}; trains on the CPU, since it {cause}"


def _runtime() -> str | Check:
    import onnxruntime as ort

    from mltk.exports.runtime.devices import SWAP, distributions

    builds = distributions()
    installed = " and ".join(map(" ".join, builds.items())) or ort.__version__
    if len(builds) > 1:
        return Check("onnxruntime", "broken", f"{installed} overwrite each other's files.", SWAP)
    return f"{installed}, with {', '.join(ort.get_available_providers())}"


def _cpu() -> str:
    from mltk.core.onnx.sessions import usable_cpus
    from mltk.exports.runtime.devices import check_device

    check_device("cpu")
    return f"A small model gave the right answer. {usable_cpus()} usable."


def _gpu() -> str | Check:
    import onnxruntime as ort

    from mltk.exports.runtime.devices import CUDA, SWAP, check_device, missing_libraries

    driver = shutil.which("nvidia-smi") is not None
    if CUDA not in ort.get_available_providers():
        ending, mend = (".", SWAP) if driver else (", and there is no NVIDIA driver.", None)
        return Check("GPU", "absent", f"This onnxruntime has no CUDA provider{ending}", mend)
    missing = missing_libraries()
    try:
        check_device("cuda")
    except Exception:
        if not (lacking := ", ".join(missing if driver else [*missing, "the NVIDIA driver"])):
            raise
        mend = "pip install 'onnxruntime-gpu[cuda,cudnn]'" if missing else "Install the driver."
        return Check("GPU", "broken" if driver else "absent", f"Missing: {lacking}.", mend)
    return "A small model gave the right answer."
