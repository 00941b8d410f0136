"""Columns of the tensor `numbers` that are learnt from the target, and their scaling.

A training row's values come from a fit that did not see its fold (cross fitting, as in
scikit-learn's `TargetEncoder`); otherwise they would give its target away, and the model would
trust them too much.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Array
from mltk.plugins.kinds.table.fields import ColumnStats
from mltk.plugins.kinds.table.shape import Number

if TYPE_CHECKING:
    from mltk.plugins import Value


@dataclass(frozen=True)
class TargetEncoder:
    """Counts and target means for the values of some columns, and for pairs of those values.

    `target_statistics.py` fits it and writes its graph.
    """

    levels: dict[str, tuple[str, ...]]  # For each column of categories.
    codes: dict[str, tuple[int, ...]]  # For each column of whole numbers.
    weights: bytes  # In safetensors' format.
    numbers: tuple[Number, ...]


def describe(values: Array, names: Sequence[tuple[str, str]]) -> tuple[Number, ...]:
    """Return an entry of the table's shape for each column. `names` has its name and its source."""
    numbers = []
    for column, (name, source) in zip(values.T.astype(float), names, strict=True):
        constant = ColumnStats(float(column[0]), 1.0, (0.0, 1.0), False)
        # Scaling up a column that varies only by rounding would magnify the rounding.
        stats = ColumnStats.of(column) if column.std() > 1e-3 else constant
        numbers.append(Number(name, stats.centre, stats.scale, stats.edges, source))
    return tuple(numbers)


def _centres_and_scales(numbers: Sequence[Number]) -> Array:
    return np.array([(number.centre, number.scale) for number in numbers], np.float32).T


def standardise(values: Array, numbers: Sequence[Number]) -> Array:
    centres, scales = _centres_and_scales(numbers)
    scaled: Array = (values.astype(np.float32) - centres) / scales
    return scaled


def standardise_in(values: Value, numbers: Sequence[Number]) -> Value:
    centres, scales = _centres_and_scales(numbers)
    scaled: Value = (values - centres) / scales
    return scaled
