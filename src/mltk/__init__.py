"""Train a model on your own data and leave with one verified ONNX file.

    run = mltk.train("auto", "churn.csv", target="Churn")
    path = mltk.export(run)
    answers = mltk.load(path).predict("today.csv")

The names below and those of `mltk.plugins` are the public interface. Each is imported on first
use, so a program that only loads and predicts never imports torch.
"""

from typing import TYPE_CHECKING

from mltk.core.lazy import attach

if TYPE_CHECKING:
    from mltk.api.estimators import Classifier, Regressor
    from mltk.api.run import Run
    from mltk.api.train import train
    from mltk.api.tune import tune
    from mltk.core.analysis.comparison.pipeline import compare
    from mltk.core.analysis.diagnosis.pipeline import diagnose
    from mltk.core.analysis.review import review
    from mltk.core.errors import MltkError
    from mltk.exports.onnx.pipeline import export
    from mltk.exports.runtime.model import Model, load
    from mltk.exports.server.app import make_app

__all__ = [
    "Classifier",
    "MltkError",
    "Model",
    "Regressor",
    "Run",
    "compare",
    "diagnose",
    "export",
    "load",
    "make_app",
    "review",
    "train",
    "tune",
]

if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__, __dir__ = attach(__name__)
