"""Recurrent networks, for text, series and sound: an answer for a sequence, or for each position.

By default it is one layer of LSTM cells that reads both ways, and the maximum of its states. Each
layer is exported as one of ONNX's own operators, so the file takes any length. `--cell peephole`
trains several times slower, as torch has no kernel for it.

A small set of texts is soon memorised, and three things hold that off. Rare words are often
replaced by the unknown word. Word vectors start near zero. And `--adversarial` nudges each text's
vectors the way that raises the loss most, which doubles the training time. In tagging, a
convolution over each word's characters is added to its vector.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import RNN

MLTK_API = 1
_FOR_SEQUENCES = dict.fromkeys(("causal", "pooling", "adversarial"), "a task other than a forecast")


@dataclass(frozen=True)
class Options:
    cell: Literal["elman", "gru", "lstm", "peephole"] = option("lstm", "The recurrent unit.")
    width: int = option(128, "The size of the state, in each direction.", min=1, max=4096)
    layers: int = option(1, "How many recurrent layers are stacked.", min=1, max=16)
    causal: bool = option(False, "Read forwards only, so that no answer uses what comes after it.")
    pooling: Literal["last", "mean", "max", "attention"] = option(
        "max", "How the states of a sequence become one."
    )
    embedding: int = option(128, "The size of a token's or a step's vector.", min=1, max=4096)
    dropout: float = option(0.35, "The share of units dropped in training.", min=0, max=0.95)
    adversarial: float = option(
        0.05,
        "Train on texts whose vectors are nudged by this share; 0 is twice as fast.",
        min=0,
        max=1,
    )


def training(options: Options, shape: plugins.SequenceShape, examples: int) -> plugins.Training:
    """Return defaults that give a small set more epochs, so that it has over a thousand steps."""
    batch = min(
        128,
        max(16, min(48, examples // 200), examples // 1000),
        max(4, 16_384 // shape.lengths.usual),
    )
    tagging = isinstance(shape, plugins.TextShape) and shape.characters > 0
    return plugins.Training(
        epochs=min(100, max(12 if tagging else 7, 1500 * batch // examples)),
        batch_size=batch,
        learning_rate=4e-3,
        weight_decay=0.05,
        clip=1.0,
        label_smoothing=0.1,
        average=0.995,
        patience=max(3, 600 * batch // examples),
    )


def unused(options: Options, shape: plugins.SequenceShape, head: plugins.Head) -> dict[str, str]:
    uses = {}
    if head.level != "example":
        uses["pooling"] = "a task with one answer for a sequence"
    if head.level != "example" or not isinstance(shape, plugins.TextShape):
        uses["adversarial"] = "a task with one answer for a text"
    return uses


def backbone(options: Options, shape: plugins.ForecastShape) -> tuple[nn.Module, int]:
    from .model import LastState

    return LastState(options, shape), options.width


def audio_backbone(options: Options, shape: plugins.AudioShape) -> tuple[nn.Module, int]:
    from .model import SpectrogramRNN

    return SpectrogramRNN(options, shape), options.width


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="Recurrent network: Elman, GRU or LSTM cells, in one direction or both.",
        kinds=("text", "series", "forecast", "audio"),
        tasks=("classify", "regress", "tag", "forecast"),
        options=Options,
        any_head=True,
        refit=True,
        unused=unused,
        backbones={
            "forecast": plugins.Backbone(backbone, lambda *_: _FOR_SEQUENCES),
            "audio": plugins.Backbone(
                audio_backbone, lambda *_: dict.fromkeys(_FOR_SEQUENCES, "text and series")
            ),
        },
        training=training,
        smaller=lambda options, _: {"layers": 1, "width": max(1, options.width // 2)},
        larger=lambda options, _: {
            "width": max(128, min(1024, 2 * options.width)),
            "embedding": max(128, options.embedding),
        },
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.SequenceShape, head: plugins.Head) -> nn.Module:
    from .model import RNN

    return RNN(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: RNN, batch: plugins.Batch, head: plugins.Head, options: Options) -> Tensor:
    strength = options.adversarial
    return plugins.adversarial_loss(model.encoder, model.from_vectors, batch, head, strength)


@plugins.hookimpl
def mltk_export(model: RNN, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
