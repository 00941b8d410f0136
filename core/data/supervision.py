"""What a preprocessor may learn from besides the inputs, without knowing which head it serves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mltk.core.data.privacy import BY_ROWS, Privacy
from mltk.core.onnx.ports import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Supervision:
    """The training examples' encoded targets, with the head's loss and its number of outputs."""

    loss: Callable[[Tensor, Tensor], Tensor]
    outputs: int
    target: Array
    folds: Array  # The number of each example's fold.
    privacy: Privacy = BY_ROWS
    log_target: Array | None = None  # If the target is a skewed amount: its logarithm, encoded.
    beside: Array | None = None  # Numbers for what else a model knows of each example.
    deadline: float = math.inf  # Of `time.monotonic`, for work that can be cut short.
    device: str = "cpu"

    @functools.cached_property
    def unskewed(self) -> Supervision:
        """The same, with a target that a few large values do not rule."""
        return self if self.log_target is None else replace(self, target=self.log_target)

    @functools.cached_property
    def residuals(self) -> Array:
        """The loss's negative gradient for each row, standardised: for most heads, the target."""
        import torch

        outputs = torch.zeros(len(self.target), self.outputs, requires_grad=True)
        loss = self.loss(outputs, torch.from_numpy(self.target))
        residuals = -torch.autograd.grad(loss, outputs)[0].double().numpy()
        residuals -= residuals.mean(0)
        scaled: Array = residuals[:, distinct_columns(residuals)] / (residuals.std() or 1)
        return scaled

    def take(self, rows: Array) -> Supervision:
        arrays = {name: getattr(self, name) for name in ("target", "folds", "log_target", "beside")}
        taken = {name: values[rows] for name, values in arrays.items() if values is not None}
        return replace(self, privacy=self.privacy.take(rows), **taken)


def distinct_columns(values: Array) -> slice:
    """Select all columns, or the second alone if it mirrors the first, as with two classes."""
    mirrored = values.shape[1] == 2 and np.ptp(values.sum(1)) <= 1e-3 * np.ptp(values[:, 1])
    return slice(int(mirrored), None)
