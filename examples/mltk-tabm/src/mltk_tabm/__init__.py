"""An ensemble of MLPs that share their weight matrices, after TabM (Gorishniy et al., 2024)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .model import TabM

MLTK_API = 1


@dataclass(frozen=True)
class Options:
    members: int = option(8, "The networks in the ensemble.", min=1, max=256)
    widths: tuple[int, ...] = option((192, 192), "The units in each hidden layer.", min=1)
    dropout: float = option(0.1, "The share of hidden units dropped in training.", min=0, max=0.95)
    bins: int = option(64, "Piecewise-linear bins for each number.", min=0, max=64)
    embedding: int = option(8, "The size of each column's vector.", min=1, max=1024)


def training(options: Options, shape: plugins.TableShape, examples: int) -> plugins.Training:
    return plugins.Training(
        epochs=min(200, max(20, 20_000_000 // examples)),
        batch_size=min(1024, max(32, 2 ** round(math.log2(examples) / 2 + 0.75))),
        learning_rate=4e-3,
        weight_decay=0.1,
        warmup=0.005,
        average=0.99,
        patience=10,
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    summary = "An ensemble of MLPs that share their weight matrices (TabM)."
    return plugins.Description(summary=summary, options=Options, any_head=True, training=training)


@plugins.hookimpl
def mltk_build(options: Options, shape: plugins.TableShape, head: plugins.Head) -> nn.Module:
    from .model import TabM

    return TabM(options, shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: TabM, batch: plugins.Batch, head: plugins.Head) -> Tensor:
    """Each member learns alone, which keeps them different; early stopping judges them together."""
    if not model.training:
        return head.loss(model(*batch.inputs), batch.target)
    outputs = model.each(*batch.inputs)  # [B, members, outputs]
    return head.loss(outputs.flatten(0, 1), batch.target.repeat_interleave(outputs.shape[1], 0))


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
