"""A spatial transformer (Jaderberg et al., 2015), for images in which what matters is small.

A small network predicts an affine map, a sampler reads a glimpse through it, and the network of
`cnn` answers from the glimpse. So it learns where to look from the answers alone, with no boxes.
Training leaves `glimpses.png` in the run.

In training only, the small network must also guess the answer, and the map is pulled towards the
zoom at which a glimpse's pixel is an image's pixel. Without these aids it stays near the identity.
They make the training loss larger than the validation loss.

The file has the further output `transform`, float32 `[batch, 2, 3]`. It takes a place `(x, y, 1)`
in the glimpse to `(x, y)` in the input, where both run from -1 at the left and top to 1.
"""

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
