"""The loss's gradient at each layer's output.

Seen as a constrained problem, backpropagation solves for one Lagrange multiplier for each layer's
output, and that multiplier is this gradient (LeCun, 1988).
"""

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from mltk.core.analysis.diagnosis.curvature import differentiable
from mltk.core.data.examples import evenly_spaced
from mltk.core.training.job import Job

_VANISHING, _EXPLODING = 1e-3, 1e3  # Of the gradient at the last layer.
_DEAD = 0.5  # Of a layer's units.
_CHANNELS_FIRST = (nn.Conv1d, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d)


def gradient_flow(job: Job) -> list[dict[str, Any]]:
    """Measure each layer's gradient, in order of use. A unit is dead if no example moves it."""
    layers: dict[str, dict[str, Any]] = {}

    def note(name: str, axis: int, gradient: Tensor | None) -> None:
        if gradient is not None:
            alive = gradient.movedim(axis, -1).reshape(-1, gradient.shape[axis]).ne(0).any(0)
            dead = 1 - float(alive.float().mean())
            layers[name] |= {"gradient": float(gradient.norm()), "dead": dead}

    def watch(name: str, layer: nn.Module, inputs: object, result: Any) -> None:
        output = result[0] if isinstance(result, tuple) else result
        trainable = isinstance(output, Tensor) and output.requires_grad and output.ndim > 1
        if trainable and name not in layers:
            layers[name] = {"layer": name, "type": type(layer).__name__}
            axis = 1 if isinstance(layer, _CHANNELS_FIRST) else -1
            output.register_hook(partial(note, name, axis))

    with differentiable(job), ExitStack() as hooks:
        for name, layer in job.model.named_modules():
            if name and next(layer.parameters(recurse=False), None) is not None:
                hooks.enter_context(layer.register_forward_hook(partial(watch, name)))
        count = min(512, 4 * job.training.batch_size)
        loss = job.loss(job.train.batch(evenly_spaced(len(job.train), count).tolist()))
        if loss.requires_grad:
            loss.backward()
    job.model.zero_grad()
    reached = [layer for layer in layers.values() if "gradient" in layer]
    for layer in reached:
        layer["relative"] = ratio = layer["gradient"] / (reached[-1]["gradient"] or 1)
        faults = {
            "vanishing": ratio < _VANISHING,
            "exploding": ratio > _EXPLODING,
            "dead units": layer["dead"] >= _DEAD,
        }
        layer["faults"] = [fault for fault, holds in faults.items() if holds]
    return reached
