"""Linear and logistic regression: the baseline to beat, and a model that can be read.

The terms are the scaled numbers, one-hot categories and, with `--degree`, products of numbers. They
are solved to the optimum in float64, so the loop's flags do not apply. From 200,000 rows times
outputs, solving stops once the loss has settled to five digits, where a weight may still be 1% off.

`--l2` is `alpha` of scikit-learn's `Ridge`, and `1/C` of its `LogisticRegression`. `mltk inspect`
lists the weights in your units: the change in the prediction, or in the log-odds, for one unit of a
column. In products, a number is its distance from its median.

A model may have 20,000 terms, and rows times terms may reach 500 million.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import Linear

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    degree: int = option(1, "Add all products of up to this many numbers.", min=1, max=12)
    l2: float = option(1.0, "The penalty on squared weights: Ridge's alpha, or 1/C.", min=0)


def _penalised(options: Options, usual: plugins.Training) -> plugins.Training:
    return replace(usual, learning_rate=5e-3, weight_decay=usual.weight_decay * options.l2)


# With no backbone, what is left of a forecaster is linear. Its loss has no closed form.
_FORECAST = plugins.Backbone(lambda *_: (None, 0), lambda *_: {"degree": "a table"}, _penalised)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Linear or logistic regression, with polynomial terms and an L2 penalty."
    return plugins.Description(
        summary=summary,
        kinds=("table", "forecast"),
        tasks=("classify", "regress", "forecast"),
        options=Options,
        refit=True,
        backbones={"forecast": _FORECAST},
        training=None,
        any_head=True,
        smaller=lambda options, _: {
            "degree": max(1, options.degree // 2),
            "l2": max(1.0, 10 * options.l2),
        },
        larger=lambda options, _: {
            "degree": min(12, options.degree + 1),
            "l2": min(1.0, options.l2),
        },
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape, head: plugins.Head) -> nn.Module:
    from .model import Linear

    return Linear(shape, options.degree, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .solve import solve

    solve(job)


@plugins.hookimpl
def mltk_export(
    model: Linear, example: dict[str, Tensor], shape: plugins.TableShape, head: plugins.Head
) -> plugins.Graph:
    from .model import weight_table

    return plugins.to_onnx(model, example, metadata={"weights": weight_table(model, shape, head)})
