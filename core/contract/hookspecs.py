"""The plugin contract. An implementation names only the arguments that it needs."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from torch import Tensor, nn

    from mltk.core.contract.head import Head
    from mltk.core.contract.types import Description, Event, Graph
    from mltk.core.data.dataset import Batch
    from mltk.core.training.job import Job

API_VERSION = 1

hookspec = pluggy.HookspecMarker("mltk")
hookimpl = pluggy.HookimplMarker("mltk")


@hookspec(firstresult=True)
def mltk_describe() -> Description:
    """Say what the family takes. Called whenever it is listed or used, so keep it quick.

    Left out: a table family with no options.
    """


@hookspec(firstresult=True)
def mltk_build(options: Any, shape: Any, head: Head) -> nn.Module:
    """Make the untrained network: the kind's tensors in, `[batch, head.outputs]` out.

    Called before training, and again before a run's weights are loaded. Required, except for
    a kind to which the family brings a `Backbone`.
    """


@hookspec(firstresult=True)
def mltk_train(job: Job) -> None:
    """Fit `job.model` in place. Its `state_dict()` is saved afterwards.

    Left out: the shared loop, `fit(job)`.
    """


@hookspec(firstresult=True)
def mltk_loss(model: nn.Module, batch: Batch, head: Head, options: Any) -> Tensor:
    """Return a batch's mean loss: in every step of the shared loop, and on validation examples.

    Left out: `head.loss(model(*batch.inputs), batch.target)`.
    """


@hookspec(firstresult=True)
def mltk_export(
    model: nn.Module,
    example: dict[str, Tensor],
    options: Any,
    export_options: Any,
    shape: Any,
    head: Head,
) -> Graph | list[Graph]:
    """Turn the trained network, on the CPU and in evaluation mode, into ONNX.

    The graph named "model" is joined to the pre- and postprocessing; any other becomes a file of
    its own. All are verified afterwards. Left out: `to_onnx(model, example)`.
    """


@hookspec
def mltk_event(event: Event) -> None:
    """Hear of a run's start, each epoch, its end or stop, and each export. The result is ignored.

    The run's family and every listener are called. An exception is reported and stops nothing.
    """
