"""What happens for each hook that a family leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mltk import plugins

if TYPE_CHECKING:
    from torch import Tensor, nn

MLTK_API = 1


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description()


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    plugins.fit(job)


@plugins.hookimpl
def mltk_loss(model: nn.Module, batch: plugins.Batch, head: plugins.Head) -> Tensor:
    return head.loss(model(*batch.inputs), batch.target)


@plugins.hookimpl
def mltk_export(model: nn.Module, example: dict[str, Tensor]) -> plugins.Graph:
    return plugins.to_onnx(model, example)
