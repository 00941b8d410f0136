"""`--weight`: how much each example counts.

A weight travels as the last column of a batch's target. So a family that calls `head.loss` needs
no change, and one that reads the target itself cannot pass the weights over in silence.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mltk.core.contract.head import Head
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array
from mltk.core.settings import Training

if TYPE_CHECKING:
    from torch import Tensor

_MOST_REPEATS = 1_000_000


def read_weights(column: Column) -> Array:
    weights = read_numbers(column).checked()
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise column.fault(bad[0], "is not a weight. Give every row a number, 0 or more.")
    return weights


def repeated(rows: Array, weights: Array) -> Array:
    """Return each row about as many times as it weighs, so that statistics count the weights."""
    exact = (weights % 1 == 0).all() and weights.sum() <= max(_MOST_REPEATS, 4 * len(rows))
    return np.repeat(rows, np.ceil(weights if exact else 3 * weights / weights.mean()).astype(int))


def pack(target: Array, weights: Array) -> Array:
    return np.column_stack([target, weights]).astype(np.float32)


class Weighted:
    """Stands in for a head in training, for targets that were packed with their weights."""

    def __init__(self, head: Head, example: Array, mean: float) -> None:
        """`example` is a target as the head encodes it, and `mean` the mean training weight."""
        self._head, self._example, self._mean = head, example[:1], mean

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._head, name)

    @property
    def _constant_baseline(self) -> bool:
        return self._head._constant_baseline

    def for_training(self, training: Training) -> Weighted:
        return Weighted(self._head.for_training(training), self._example, self._mean)

    def split_weights(self, target: Tensor) -> tuple[Head, Tensor, Tensor]:
        own = target[:, :-1].reshape(len(target), *self._example.shape[1:])
        return self._head, own.long() if self._example.dtype.kind == "i" else own, target[:, -1]

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        head, own, weights = self.split_weights(target)
        weights = weights * head.class_weights(own)
        return head.losses(outputs, own).float() @ weights / weights.sum()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        head, own, weights = self.split_weights(target)
        return head.losses(outputs, own) * weights / self._mean

    def class_weights(self, target: Tensor) -> Tensor | float:
        return self._head.class_weights(self.split_weights(target)[1])

    def count(self, target: Tensor) -> float:
        return float(target[:, -1].sum()) / self._mean
