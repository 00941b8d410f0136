"""The variational autoencoder, which scores a table's rows and draws new ones.

The decoder gives a softmax for each category, and a Gaussian for each number's normal score: the
number after a piecewise-linear map that makes its column roughly normal. That suits skewed values
and counts. A missing number has no term in the loss.

The score is the negative evidence bound, over eight draws of the code that are stored in the file.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import VAE

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    latent: int = option(16, "The size of a row's code.", min=1, max=1024)
    width: int = option(128, "The units in a hidden layer.", min=1, max=4096)
    layers: int = option(2, "Hidden layers in the encoder, and in the decoder.", min=1, max=16)


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    """Return defaults for about 8,000 steps, or fewer for a table small enough to memorise."""
    batch = min(256, max(32, examples // 8))
    return plugins.Training(
        epochs=min(400, max(3, 8000 * batch // examples)),
        batch_size=batch,
        learning_rate=2e-3,
        average=0.995,
        patience=0,
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Variational autoencoder: scores strange rows, and draws new ones.",
        tasks=("score",),
        options=Options,
        training=training,
        smaller=lambda options, _: {"layers": 1, "width": max(1, options.width // 2)},
        larger=lambda options, _: {"width": max(128, min(1024, 2 * options.width))},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape) -> VAE:
    from .model import VAE

    return VAE(options, shape)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    cast("VAE", job.model).space.learn(job.train)
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: VAE, batch: plugins.Batch) -> Tensor:
    return model.loss(*batch.inputs)


@plugins.hookimpl
def mltk_export(model: VAE, example: dict[str, Tensor]) -> list[plugins.Graph]:
    from .model import export_sampler

    return [plugins.to_onnx(model, example), export_sampler(model)]
