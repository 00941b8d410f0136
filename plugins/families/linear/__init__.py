"""Linear and logistic regression, solved to the optimum rather than by the shared loop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    Shape = plugins.TableShape | plugins.ForecastShape

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    degree: int = option(1, "Add all products of up to this many numbers.", min=1, max=12)
    l2: float = option(1.0, "The penalty on squared weights: Ridge's alpha, or 1/C.", min=0)


def unused(options: Options, shape: Shape, head: plugins.Head) -> dict[str, str]:
    return {"degree": "a table"} if isinstance(shape, plugins.ForecastShape) else {}


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Linear or logistic regression, with polynomial terms and an L2 penalty."
    return plugins.Description(
        summary=summary,
        kinds=("table", "forecast"),
        tasks=("classify", "regress", "forecast"),
        options=Options,
        refit=True,
        unused=unused,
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
def mltk_build(options: Options, shape: Shape, head: plugins.Head) -> nn.Module:
    from .model import Linear

    if isinstance(shape, plugins.ForecastShape):
        return plugins.Forecaster(shape, head)
    return Linear(shape, options.degree, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .solve import solve

    if isinstance(job.shape, plugins.ForecastShape):  # Its loss has no closed form.
        training = plugins.forecast_training(job.shape, len(job.train), learning_rate=5e-3)
        training = replace(training, weight_decay=training.weight_decay * job.options.l2)
        plugins.fit_forecaster(replace(job, training=training))
    else:
        solve(job)


@plugins.hookimpl
def mltk_export(
    model: nn.Module, example: dict[str, Tensor], shape: Shape, head: plugins.Head
) -> plugins.Graph:
    from .model import Linear
    from .weights import weight_table

    if isinstance(shape, plugins.ForecastShape):
        return plugins.to_onnx(model, example)
    assert isinstance(model, Linear)
    return plugins.to_onnx(model, example, metadata={"weights": weight_table(model, shape, head)})
