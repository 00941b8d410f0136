"""Denoising diffusion, which scores a table's rows and draws new ones.

A residual MLP takes Gaussian noise off a row's normal scores and one-hot categories. The sampler
goes from pure noise to a row in `--steps` steps of the second order, in one ONNX `Loop`. The score
is the denoising error at four noise levels, under noise that is stored in the file.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Diffusion

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    width: int = option(192, "The units in a hidden layer.", min=1, max=4096)
    layers: int = option(3, "Residual layers.", min=1, max=16)
    steps: int = option(24, "Calls of the network for one sample.", min=2, max=1000)


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    """Return defaults for about 10,000 steps, or fewer for a table small enough to memorise."""
    batch = min(256, max(32, examples // 8))
    return plugins.Training(
        epochs=min(600, max(3, 10_000 * batch // examples)),
        batch_size=batch,
        learning_rate=2e-3,
        average=0.995,
        patience=0,
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Denoising diffusion: scores strange rows, and draws new ones.",
        tasks=("score",),
        options=Options,
        training=training,
        smaller=lambda options, _: {"layers": 1, "width": max(1, options.width // 2)},
        larger=lambda options, _: {"width": max(128, min(1024, 2 * options.width))},
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape) -> Diffusion:
    from .model import Diffusion

    return Diffusion(options, shape)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    cast("Diffusion", job.model).space.learn(job.train)
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: Diffusion, batch: plugins.Batch) -> Tensor:
    return model.loss(*batch.inputs)


@plugins.hookimpl
def mltk_export(model: Diffusion, example: dict[str, Tensor]) -> list[plugins.Graph]:
    from .model import export_sampler

    return [plugins.to_onnx(model, example), export_sampler(model)]
