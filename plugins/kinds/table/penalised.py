"""A linear model of many features under any loss, with an L2 penalty, by conjugate gradients.

    minimise  loss((X - mean) W + b) + penalty |W|^2 / 2

The outputs are linear in a step's length, so a line search never reads X. An iteration reads it
twice, and that is nearly all that it costs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

Matrix = Any  # Of float32: numpy's, or scipy's sparse.

_ITERATIONS, _TRIALS = 40, 30  # The most; of step lengths in one line search.
_GAIN = 1e-3  # An iteration that lowers the objective by less than this share of the loss is last.
_FLAT = 0.25  # A line search ends where the slope is this share of what it was.


def product_with(matrix: Matrix) -> Callable[[Tensor], Tensor]:
    """Return `lambda weights: matrix @ weights`. For a sparse one, scipy's is five times slower."""
    if not sparse.issparse(matrix):
        return torch.from_numpy(np.asarray(matrix, np.float32)).matmul
    rows = matrix.tocsr().astype(np.float32, copy=False)
    columns, starts, values = map(torch.from_numpy, (rows.indices, rows.indptr, rows.data))
    return lambda weights: embedding_bag(
        columns, weights, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@dataclass(frozen=True)
class _Point:
    outputs: Tensor  # [rows, outputs]
    loss: float
    gradient: Tensor  # By the outputs.


class PenalisedModel:
    """Starts at zero, and each `fit` goes on from the one before. `loss` takes all the outputs."""

    def __init__(self, features: Matrix, loss: Callable[[Tensor], Tensor], outputs: int) -> None:
        rows, width = features.shape
        self._forward, self._backward = product_with(features), product_with(features.T)
        squared = features.power(2) if sparse.issparse(features) else np.square(features)
        self._mean, squares = (
            torch.from_numpy(np.asarray(each.mean(0), np.float32).ravel())
            for each in (features, squared)
        )
        self._spreads = rows * (squares - self._mean**2).clamp(min=0)[:, None]
        self._loss, self._parameters = loss, torch.zeros(width + 1, outputs)
        self._at = self._evaluate(torch.zeros(rows, outputs))

    @property
    def weights(self) -> Tensor:  # [width, outputs]
        return self._parameters[:-1]

    def predict(self, features: Matrix) -> Tensor:
        return self._outputs(product_with(features), self._parameters)

    def fit(self, penalty: float) -> None:
        """Descend by Polak and Ribière's rule, with the squared gradients for the curvature."""
        curvature = self._at.gradient.square().mean(0) + 1e-12
        rows = len(self._at.outputs)
        scales = 1 / torch.cat([self._spreads * curvature + penalty, rows * curvature[None]])
        direction = before = torch.zeros_like(scales)
        last, length = 0.0, 1.0
        for _ in range(_ITERATIONS):
            gradient = self._gradient(penalty)
            scaled = gradient * scales
            size = _dot(gradient, scaled)
            momentum = max(0.0, size - _dot(before, scaled)) / last if last else 0.0
            direction = (direction * momentum).sub_(scaled)
            if _dot(gradient, direction) >= 0:
                direction = -scaled
            before, last = gradient, size
            length, gain = self._search(direction, penalty, length)
            if not gain > _GAIN * abs(self._at.loss):
                return

    def _gradient(self, penalty: float) -> Tensor:
        total = self._at.gradient.sum(0)
        weights = self._backward(self._at.gradient).addr_(self._mean, total, alpha=-1)
        return torch.cat([weights.add_(self.weights, alpha=penalty), total[None]])

    def _search(self, direction: Tensor, penalty: float, length: float) -> tuple[float, float]:
        """Move to near the least objective on a line. Return the step's length, and its gain."""
        start, change = self._at, self._outputs(self._forward, direction)
        along, square = (penalty * _dot(v, direction[:-1]) for v in (self.weights, direction[:-1]))
        first = _dot(start.gradient, change) + along
        low, high, best, most = (0.0, first), None, 0.0, 0.0  # The ends are lengths with slopes.
        for _ in range(_TRIALS if first < 0 else 0):
            point = self._evaluate(start.outputs.add(change, alpha=length))
            slope = _dot(point.gradient, change) + along + length * square
            if (gain := start.loss - point.loss - length * (along + length * square / 2)) > most:
                self._at, best, most = point, length, gain
            if gain > 0 and abs(slope) < _FLAT * -first:
                break
            if slope < 0 < gain:
                low = length, slope
            else:
                high = length, slope
            if high is None:
                length *= min(4.0, first / (first - slope)) if slope > first else 4.0
            else:  # To where the slope would be 0; after a step that lost, most of the way back.
                share = low[1] / (low[1] - high[1]) if gain > 0 and high[1] > low[1] else 0.0
                length = low[0] + (high[0] - low[0]) * min(0.9, max(0.2, share))
        self._parameters.add_(direction, alpha=best)
        return best, most

    def _outputs(self, product: Callable[[Tensor], Tensor], parameters: Tensor) -> Tensor:
        # Centred features take far fewer iterations, and this keeps the matrix sparse.
        return product(parameters[:-1]).add_(parameters[-1] - self._mean @ parameters[:-1])

    def _evaluate(self, outputs: Tensor) -> _Point:
        loss = self._loss(outputs.requires_grad_())
        [gradient] = torch.autograd.grad(loss, outputs)
        return _Point(outputs.detach(), float(loss.detach()), gradient.contiguous())


def _dot(one: Tensor, other: Tensor) -> float:
    return float(one.flatten() @ other.flatten())
