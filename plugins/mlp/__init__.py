"""The multilayer perceptron: the family to try first on a table."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    widths: tuple[int, ...] = option(
        (256, 128), "The units in each hidden layer.", min=1, max=16_384
    )
    activation: Literal["relu", "gelu", "sigmoid", "tanh", "rbf"] = option(
        "relu", "The hidden units; rbf for radial-basis units."
    )
    dropout: float = option(0.1, "The share of hidden units dropped in training.", min=0, max=0.95)
    batch_norm: bool = option(False, "Normalise each hidden layer over the batch.")
    bins: int = option(64, "Piecewise-linear bins for each number; 0 for none.", min=0, max=64)
    embedding: int = option(
        8, "The size of a column's vector; 0 for plain numbers and one-hot.", min=0, max=1024
    )


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    """Batches grow with the table, so that a small one still gets enough steps an epoch."""
    return plugins.Training(
        epochs=min(200, max(20, 20_000_000 // examples)),
        batch_size=min(1024, max(32, 2 ** round(math.log2(examples) / 2 + 0.75))),
        learning_rate=2e-3,
        weight_decay=0.5,
        warmup=0.005,
        average=0.995,
        patience=15,
        bf16=True,
    )


def smaller(options: Options, shape: plugins.TableShape) -> dict[str, object]:
    """Without the later layers, and with half the units."""
    widths = tuple(max(min(width, 16), width // 2) for width in options.widths[:1])
    return {"widths": widths} if options.widths else {}


def larger(options: Options, shape: plugins.TableShape) -> dict[str, object]:
    """Twice as wide, and at least what the defaults make."""
    usual = Options()
    widths = tuple(min(2048, 2 * width) for width in options.widths)
    return {
        "widths": max(widths, usual.widths, key=sum),
        "dropout": min(options.dropout, usual.dropout),
        "bins": max(options.bins, usual.bins),
        "embedding": max(options.embedding, usual.embedding),
    }


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "Multilayer perceptron, with piecewise-linear numbers and learnt categories."
    return plugins.Description(
        summary=summary, options=Options, training=training, smaller=smaller, larger=larger
    )


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape, head: plugins.Head) -> nn.Module:
    from .model import MLP

    return MLP(options, shape, head.outputs)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    plugins.fit(job)


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
