"""Train a model on your own data and leave with one verified ONNX file.

    run = mltk.train("mlp", "churn.csv", target="Churn")
    path = mltk.export(run)
    answers = mltk.load(path).predict("today.csv")

The names below and those of `mltk.plugins` are the public interface. Each is imported on first
use, so a program that only loads and predicts never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mltk.core.diagnosis.comparing import compare
    from mltk.core.diagnosis.pipeline import diagnose
    from mltk.core.errors import MltkError
    from mltk.core.runs import Run
    from mltk.core.training.pipeline import train
    from mltk.exports.pipeline import export
    from mltk.exports.runtime.model import Model, load
    from mltk.exports.server.app import make_app

__all__ = [
    "MltkError",
    "Model",
    "Run",
    "compare",
    "diagnose",
    "export",
    "load",
    "make_app",
    "train",
]

_HOMES = {
    "MltkError": "mltk.core.errors",
    "Model": "mltk.exports.runtime.model",
    "Run": "mltk.core.runs",
    "compare": "mltk.core.diagnosis.comparing",
    "diagnose": "mltk.core.diagnosis.pipeline",
    "export": "mltk.exports.pipeline",
    "load": "mltk.exports.runtime.model",
    "make_app": "mltk.exports.server.app",
    "train": "mltk.core.training.pipeline",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("mltk-onnx")
    if name not in _HOMES:
        raise AttributeError(f"module 'mltk' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
