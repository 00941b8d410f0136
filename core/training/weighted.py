"""`--weight`: how much each example counts.

A weight travels as the last column of a batch's target. So a family that calls `head.loss` needs
no change, and one that reads the target itself cannot pass the weights over in silence.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.core.contract.head import Head
from mltk.core.contract.layout import Layout
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array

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


def weighted(head: Head, example: Array, mean: float) -> Head:
    """Return the head as training has it, with `Weighted` mixed in before its own class.

    `example` is a target as the head encodes it, and `mean` the mean training weight.
    """
    facts = {"_plain": type(head), "_example": example[:1], "_mean": mean}
    return _recast(head, type(type(head).__name__, (Weighted, type(head)), facts))


def _recast(head: Head, cls: type[Head]) -> Head:
    return cls(**{field.name: getattr(head, field.name) for field in fields(head)})


class Weighted(Head):
    """Makes any head's loss take targets that were packed with their weights."""

    _plain: ClassVar[type[Head]]
    _example: ClassVar[Array]
    _mean: ClassVar[float]

    @functools.cached_property
    def _unweighted(self) -> Head:
        return _recast(self, self._plain)

    @property
    def layout(self) -> Layout:
        return _WeightedRows(self.outputs, by_row=self._unweighted.layout.by_row, mean=self._mean)

    def split_weights(self, target: Tensor) -> tuple[Head, Tensor, Tensor]:
        own = target[:, :-1].reshape(len(target), *self._example.shape[1:])
        return (
            self._unweighted,
            own.long() if self._example.dtype.kind == "i" else own,
            target[:, -1],
        )

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        head, own, weights = self.split_weights(target)
        weights = weights * head.layout.class_weights(own)
        return head.losses(outputs, own).float() @ weights / weights.sum()

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        head, own, weights = self.split_weights(target)
        return head.losses(outputs, own) * weights / self._mean


@dataclass(frozen=True)
class _WeightedRows(Layout):
    mean: float = 1.0

    def count(self, target: Tensor) -> float:
        return float(target[:, -1].sum()) / self.mean
