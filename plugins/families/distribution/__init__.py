"""A Gaussian over a table's numbers and shares for its categories, alone or as a mixture.

It is fitted by maximum likelihood, and a mixture by expectation maximisation from k-means. Within a
component the categories are independent of all else, so it takes `--components` to relate them.

The score is the negative log-likelihood, with the numbers in their own units. A missing number is
integrated out. Each variance and count has a little added, so that an unseen category is unlikely
and not impossible.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Mixture

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    components: int = option(1, "How many distributions are mixed.", min=1, max=256)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "A Gaussian for the numbers and shares for the categories, or a mixture of those."
    return plugins.Description(
        summary=summary,
        tasks=("score",),
        options=Options,
        training=None,
        smaller=lambda options, _: {"components": max(1, options.components // 2)},
        larger=lambda options, _: {"components": min(256, 4 * options.components)},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape) -> Mixture:
    from .model import Mixture

    return Mixture(options, shape)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .estimate import estimate

    estimate(job)


@plugins.hookimpl
def mltk_loss(model: Mixture, batch: plugins.Batch) -> Tensor:
    return model.nll(*batch.inputs).mean()


@plugins.hookimpl
def mltk_export(model: Mixture, example: dict[str, Tensor]) -> list[plugins.Graph]:
    from .model import export_sampler

    return [plugins.to_onnx(model, example), export_sampler(model)]
