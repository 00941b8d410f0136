"""Convolutional networks: a small one sized from the image, or a pretrained ResNet-18."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

MLTK_API = 1


@dataclass(frozen=True)
class Stages:
    """The options of the small network, which `stn` shares."""

    widths: tuple[int, ...] = option(
        (),
        "The channels of each stage. By default, enough stages to reach about 4x4.",
        min=1,
        max=4096,
    )
    blocks: int = option(1, "The blocks in a stage, after it halves the image.", min=0, max=32)
    block: Literal["plain", "residual"] = option(
        "residual", "One convolution, or two and a shortcut."
    )
    pooling: Literal["mean", "max", "flatten"] | None = option(
        None, "How the last stage becomes a vector. By default mean, or flatten for a number."
    )
    dropout: float = option(0.1, "The share of that vector dropped in training.", min=0, max=0.95)


@dataclass(frozen=True)
class Options(Stages):
    pretrained: str | None = option(
        None, "Fine-tune resnet18 instead, or a safetensors file of a ResNet-18's weights."
    )


def data(options: Options) -> dict[str, Any]:
    """ResNet-18 shrinks an image 32 times, and learnt on large ones."""
    if not options.pretrained:
        return {}
    if options != Options(pretrained=options.pretrained, dropout=options.dropout):
        plugins.notice("--widths, --blocks, --block and --pooling do not apply to ResNet-18.")
    return {"image_size": 128}


def from_scratch(options: Stages, shape: plugins.ImageShape, examples: int) -> plugins.Training:
    """More examples need fewer passes; photos, which are in colour, need more than drawings."""
    batch_size = 32 if examples < 2000 else 64 if examples < 20_000 else 128
    epochs = (15 if shape.channels == 1 else 45) * (4000 / examples) ** 0.2
    return plugins.Training(
        epochs=min(200, math.ceil(max(epochs, 600 * batch_size / examples))),
        batch_size=batch_size,
        learning_rate=4e-3,
        weight_decay=0.2,
        warmup=0.1,
        label_smoothing=0.1,
        patience=0,  # The best epochs come last, when the rate has fallen.
        bf16=True,
    )


def training(options: Options, shape: plugins.ImageShape, examples: int) -> plugins.Training:
    if not options.pretrained:
        return from_scratch(options, shape, examples)
    return plugins.Training(
        epochs=min(30, max(4, round(8 * (400 / examples) ** 0.25))),
        batch_size=32,
        learning_rate=1e-4,
        weight_decay=0.05,
        warmup=0.15,
        label_smoothing=0.1,
        patience=0,
        bf16=True,
    )


def smaller(options: Stages, shape: plugins.ImageShape) -> dict[str, object]:
    return {"blocks": min(1, max(0, options.blocks - 1))}


def larger(options: Stages, shape: plugins.ImageShape) -> dict[str, object]:
    from .model import default_widths

    usual = tuple(default_widths(shape))
    widths = tuple(min(512, 2 * width) for width in options.widths or usual)
    return {"widths": max(widths, usual, key=sum), "blocks": max(1, options.blocks)}


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Convolutional network, from scratch or fine-tuned from ResNet-18."
    return plugins.Description(
        summary=summary,
        kinds=("image",),
        options=Options,
        data=data,
        training=training,
        smaller=smaller,
        larger=larger,
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.ImageShape, head: plugins.Head) -> nn.Module:
    from .model import CNN
    from .resnet import ResNet18

    if options.pretrained:
        return ResNet18(shape, head.outputs, options.dropout)
    return CNN(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .model import channels_last
    from .pretrained import fine_tune

    with channels_last(job.model):
        if job.options.pretrained:
            fine_tune(job)
        else:
            plugins.fit(job)


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
