"""What the trees descend: one of LightGBM's objectives, or else the head's own loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Head, minimise

_LEAST_CURVATURE = 1e-6


def derivatives(head: Head, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient and the Hessian's diagonal of the summed loss, both `[rows, outputs]`.

    Rows do not interact, so one backward pass for each output gives the whole diagonal. An output
    with no curvature to go by, as under a pinball loss, is given one that makes steps about 1/2.
    """
    outputs = outputs.detach().requires_grad_()
    loss = head.loss(outputs, target) * len(target)
    (gradient,) = torch.autograd.grad(loss, outputs, create_graph=True)
    curvature = torch.zeros_like(outputs)
    for column in range(outputs.shape[1] if gradient.requires_grad else 0):
        (second,) = torch.autograd.grad(
            gradient[:, column].sum(), outputs, retain_graph=True, materialize_grads=True
        )
        curvature[:, column] = second[:, column]
    gradient = gradient.detach()
    kinked = (curvature <= 0).all(0) | (curvature < -1e-4).any(0)
    return gradient, torch.where(kinked, 2 * gradient.abs().mean(0), curvature)


def best_constant(head: Head, target: Tensor) -> Tensor:
    """Return the outputs with the least loss, if every row must be given the same."""
    if (weights := head.split_weights(target)[2]) is not None:  # A huge one would start all at it.
        most = weights.topk(min(5, len(weights))).values[-1]
        target = torch.column_stack([target[:, :-1], weights.clamp(max=most)])
    start = torch.zeros(head.outputs)
    return minimise(lambda c: head.loss(c.expand(len(target), -1), target), start, steps=30)


@dataclass(frozen=True)
class Objective:
    """A head's loss, as LightGBM takes it."""

    head: Head
    bias: Tensor  # Where boosting starts.
    width: int  # How many outputs are boosted: the last ones.
    native: str | None  # LightGBM's name for this loss, if it has it.
    scale: float  # Gives a custom loss the logistic's curvature, so that `l2` means the same.

    @staticmethod
    def of(head: Head, target: Tensor) -> "Objective":
        """Find out from its gradient what the loss is. That holds whatever options the head has."""
        bias, random = best_constant(head, target), torch.Generator().manual_seed(0)
        head, target, _ = head.split_weights(target)
        outputs = torch.randn(len(target), head.outputs, generator=random)
        gradient, curvature = derivatives(head, outputs, target)
        one_free = head.outputs == 2 and bool(gradient.sum(1).abs().max() < 1e-4)
        return Objective(
            head,
            bias,
            1 if one_free else head.outputs,
            _native_name(outputs, target, gradient),
            0.25 / max(float(curvature.mean()), _LEAST_CURVATURE),
        )

    @property
    def parameters(self) -> dict[str, Any]:
        return {"objective": self.native or "none", "num_class": self.width}

    def curvature(self, target: Tensor) -> float:
        """Return what a row adds to a leaf's Hessian at the start, for the flattest output."""
        if self.native == "regression":
            return 1.0
        each = derivatives(self.head, self.bias.repeat(len(target), 1), target)[1].mean(0)
        return (1 if self.native else self.scale) * float(each[-self.width :].min())

    def start(self, rows: int) -> Array:
        """Return the raw scores that stand for the bias."""
        scores = self.bias if self.width == len(self.bias) else self.bias[1:] - self.bias[0]
        return np.tile(scores.numpy(), (rows, 1))

    def outputs(self, boosted: Array) -> Tensor:
        """Return the head's outputs, from the sum of the trees alone."""
        outputs = self.bias.repeat(len(boosted), 1)
        outputs[:, -self.width :] += torch.from_numpy(boosted.reshape(len(boosted), -1)).float()
        return outputs

    def custom(self, target: Tensor, counts: Tensor, scores: Array) -> tuple[Array, Array]:
        """Return the gradient and the Hessian at raw `scores`, for `Booster.update`."""
        boosted = scores.reshape(len(target), -1) - self.start(1)
        gradient, curvature = (
            (self.scale * counts[:, None] * values[:, -self.width :]).numpy().reshape(scores.shape)
            for values in derivatives(self.head, self.outputs(boosted), target)
        )
        return gradient, np.maximum(curvature, _LEAST_CURVATURE)


def _native_name(outputs: Tensor, target: Tensor, gradient: Tensor) -> str | None:
    """Name LightGBM's objective that has this `gradient` at `outputs`, if there is one."""
    width = outputs.shape[1]
    if target.ndim > 1:
        return None
    if target.is_floating_point() and width == 1:
        name, expected = "regression", 2 * (outputs - target[:, None])
    else:
        name = "binary" if width == 2 else "multiclass"
        expected = outputs.softmax(1) - (target[:, None] == torch.arange(width)).float()
    return name if torch.allclose(gradient, expected, atol=1e-4) else None
