"""The generative classifier: a Gaussian for each class, and Bayes' rule. Fitted in closed form.

| `--covariance` | known as | suits |
| --- | --- | --- |
| `shared` | linear discriminant analysis | few rows |
| `per-class` | quadratic discriminant analysis | classes of different spread |
| `diagonal` | Gaussian naive Bayes | very many columns |

A singular covariance is safe: a little is added to the diagonal, and the network works in float64.
`--shrinkage` helps when a class has fewer rows than there are columns. `--class-weights` multiplies
the priors. The covariances may hold 100 million values in all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    covariance: Literal["shared", "per-class", "diagonal"] = option(
        "shared", "Linear or quadratic discriminant analysis, or naive Bayes."
    )
    shrinkage: float = option(0.0, "How far to pull each covariance to the identity.", min=0, max=1)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Gaussian generative classifier: LDA, QDA or naive Bayes."
    return plugins.Description(
        summary=summary,
        tasks=("classify",),
        options=Options,
        refit=True,
        training=None,
        smaller=lambda options, _: {
            "covariance": "shared",
            "shrinkage": max(0.1, options.shrinkage),
        },
        larger=lambda options, _: {"covariance": "per-class"},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape, head: plugins.Head) -> nn.Module:
    from .model import FORMS, GaussianClassifier

    return GaussianClassifier(shape, FORMS[options.covariance], head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .model import estimate

    estimate(job)


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
