"""A spatial transformer before a CNN: it learns where to look, from the answers alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

from .. import cnn

if TYPE_CHECKING:
    from torch import Tensor

    from .model import STN

MLTK_API = 1


@dataclass(frozen=True)
class Options(cnn.Stages):
    transform: Literal["affine", "attention"] = option(
        "affine", "Any affine map, or one that only scales and shifts."
    )
    glimpse: int | None = option(
        None,
        "The longer side of what is sampled. By default 45% of the image's, or 28 if more.",
        min=2,
        max=1024,
    )


def example(kind: str, task: str) -> plugins.Example:
    from .digits import translated_digits

    return translated_digits(task)


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Spatial transformer: finds the part of an image that matters, then a CNN.",
        kinds=("image",),
        options=Options,
        any_head=True,
        refit=True,
        training=cnn.scratch_training,
        example=example,
        smaller=cnn.smaller,
        larger=cnn.larger,
        unused=cnn.unused,
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.ImageShape, head: plugins.Head) -> STN:
    from .model import STN

    return STN(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from ..cnn.model import channels_last
    from .model import STN
    from .picture import save_picture

    assert isinstance(job.model, STN)
    with channels_last(job.model):
        # A small change of the matrix moves every pixel, and the heat map starts out flat.
        plugins.fit(job, rates={job.model.locator.linear: 0.1, job.model.locator.heat: 5})
    save_picture(job, job.model)


@plugins.hookimpl
def mltk_loss(model: STN, batch: plugins.Batch, head: plugins.Head) -> Tensor:
    if model.training:
        return model.training_loss(batch.inputs[0], batch.target, head)
    return head.loss(model(*batch.inputs), batch.target)


@plugins.hookimpl
def mltk_export(model: STN, example: dict[str, Tensor]) -> plugins.Graph:
    from .model import WithTransform

    return plugins.to_onnx(WithTransform(model).eval(), example, outputs=("outputs", "transform"))
