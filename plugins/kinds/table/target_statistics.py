"""Counts and target means for columns with many values (Micci-Barreca, 2001), and for their pairs.

    count = log(1 + n)        mean = sum of the rows' residuals / (n + PRIOR_ROWS)

over the n training rows that have the value. Values that too few rows share to be stored have those
of their pool, as do values that training never saw. Both are 0 for a pair that is too rare.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from mltk.plugins import Array, Privacy, Supervision, Value, ints, op, take, where
from mltk.plugins.kinds.table.encoders import TargetEncoder, describe, standardise, standardise_in
from mltk.plugins.kinds.table.shape import Number
from mltk.plugins.kinds.table.spellings import Positions

PRIOR_ROWS = 4  # A value is taken to have this many more rows, all of them average.
_MOST_MEANS = 8  # For each value. With more classes, those of the commonest.
_PAIRED_FROM = 50  # Values that both columns of a pair must have,
_MOST_PAIRED = 10  # and the most columns that are paired.
_MOST_KEYS = 400_000  # Values and pairs of values that the file holds: the commonest.
_BASE = 2**24  # A key is the digits (group, first id, second id) in this base.
_MISSING = -(2**62)  # The code of a missing number.


@dataclass(frozen=True)
class OutOfFold:
    """Gives training rows statistics that come from the other folds."""

    keys: Array  # [N, groups], as places among all the keys.
    residuals: Array
    folds: Array
    least: int  # Rows that a key must have.
    stored: Array  # Whether the file has each key.
    numbers: Sequence[Number] = ()  # To standardise by.

    def raw(self, rows: Array | slice = slice(None)) -> Array:
        """Return the statistics of these rows, to which no other row adds."""
        keys, residuals, folds = self.keys[rows], self.residuals[rows], self.folds[rows]
        values = np.zeros((*keys.shape, 1 + residuals.shape[1]), np.float32)
        for fold in np.unique(folds):
            held = folds == fold
            growth = len(self.keys) / max(1, int((~held).sum()))
            table = _statistics(keys[~held], residuals[~held], keys.max() + 1, growth, self.least)
            values[held] = table[keys[held]] * self.stored[keys[held], None]
        return values.reshape(len(keys), -1)

    def __call__(self, rows: Array | slice = slice(None)) -> Array:
        return standardise(self.raw(rows), self.numbers)


def fit(columns: Mapping[str, Array], supervision: Supervision) -> tuple[TargetEncoder, OutOfFold]:
    """Return the encoder of these decoded columns, and what encodes their own rows."""
    names = sorted(columns, key=lambda name: columns[name].dtype != object)
    privacy = supervision.privacy
    values, ids = zip(*(_factorise(columns[name], privacy) for name in names), strict=True)
    by_size = sorted(range(len(names)), key=lambda position: -len(values[position]))
    paired = sorted(p for p in by_size[:_MOST_PAIRED] if len(values[p]) >= _PAIRED_FROM)
    groups = np.array([*((p, p) for p in range(len(names))), *itertools.combinations(paired, 2)])
    residuals = supervision.residuals
    residuals = residuals[:, np.sort(np.argsort(-residuals.std(0))[:_MOST_MEANS])]

    keys = np.stack(ids, axis=1) @ _digits(groups, len(names)) + _offsets(groups)  # [N, groups]
    known, rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows = rows.reshape(keys.shape)
    owners = np.arange(len(rows)).repeat(rows.shape[1])
    shared = privacy.shared(rows.ravel(), len(known), None if privacy.counts_rows else owners)
    least = privacy.min_rows
    if shared.sum() > _MOST_KEYS:
        least = np.sort(counts[shared])[-_MOST_KEYS] + 1
    stored = shared & (counts >= least)
    out_of_fold = OutOfFold(rows, residuals, supervision.folds, least, stored)
    table = _statistics(rows, residuals, len(known), 1, least)[stored]
    # Most keys have a row or two, so with classes few of the table's rows differ.
    table, places = np.unique(table, axis=0, return_inverse=True)
    weights = {
        "groups": groups,
        "keys": known[stored],
        "places": places.ravel() + 1,
        "table": np.pad(table, ((1, 0), (0, 0))),  # Row 0 is for a key that was never seen.
    }

    means = [f"target mean {n + 1}" for n in range(residuals.shape[1])]
    titles = [
        (f"{' and '.join(dict.fromkeys([names[a], names[b]]))}: {title}", names[a])
        for a, b in groups
        for title in ("count", *(means if len(means) > 1 else ["target mean"]))
    ]
    by_name = {name: tuple(own.tolist()) for name, own in zip(names, values, strict=True)}
    encoder = TargetEncoder(
        {name: own for name, own in by_name.items() if columns[name].dtype == object},
        {name: own for name, own in by_name.items() if columns[name].dtype != object},
        safetensors.numpy.save(weights),
        describe(out_of_fold.raw(), titles),
    )
    return encoder, replace(out_of_fold, numbers=encoder.numbers)


def rare_means(column: Array, supervision: Supervision) -> Array:
    """Return, for each row whose value is too rare to store, its mean residual in the other folds.

    These are the estimates that `--keep-rare` would add. All other rows get 0.
    """
    values, ids = _factorise(column, Privacy(1))
    keys, rare = ids[:, None], _factorise(column, supervision.privacy)[1] == 0
    residuals = supervision.residuals[:, [supervision.residuals.std(0).argmax()]]
    centred = residuals - (residuals[rare].mean() if rare.any() else 0)
    means = OutOfFold(keys, centred, supervision.folds, 1, np.ones(len(values) + 1, bool)).raw()
    return np.asarray(means[:, 1] * rare)


def _factorise(column: Array, privacy: Privacy) -> tuple[Array, Array]:
    """Return the values that may be stored, and each row's place among them from 1, or else 0."""
    if column.dtype != object:
        column = np.nan_to_num(column, nan=_MISSING).clip(_MISSING, -_MISSING).astype(np.int64)
    values, places = np.unique(column, return_inverse=True)
    shared = privacy.shared(places, len(values))
    return values[shared], (shared.cumsum() * shared)[places]


def _digits(groups: Array, columns: int) -> Array:  # -> [columns, groups]
    first, second = np.eye(columns, dtype=np.int64)[groups.T]
    digits: Array = (first * _BASE + second).T
    return digits


def _offsets(groups: Array) -> Array:
    return np.arange(len(groups), dtype=np.int64) * _BASE**2


def _statistics(rows: Array, residuals: Array, keys: int, growth: float, least: int) -> Array:
    """Return the count and the means for each key. `rows` has the keys of some rows.

    Counts over a part of the data are multiplied by `growth`, to match those over all of it.
    """
    counts = np.bincount(rows.ravel(), minlength=keys)
    sums = [np.bincount(rows.ravel(), r.repeat(rows.shape[1]), keys) for r in residuals.T]
    table = np.stack([np.log1p(growth * counts), *(sums / (counts + PRIOR_ROWS))], axis=1)
    return np.where(growth * counts[:, None] >= least, table, 0).astype(np.float32)


def to_onnx(
    encoder: TargetEncoder, positions: Positions | None, codes: Mapping[str, Value]
) -> Value:
    """Add the nodes from the categories and the codes to `[batch, len(encoder.numbers)]`."""
    weights = safetensors.numpy.load(encoder.weights)

    def numbered(values: Sequence[Any]) -> dict[Any, int]:
        return {value: id_ for id_, value in enumerate(values, 1)}

    ids = []  # Each [columns, batch].
    if positions and encoder.levels:
        names = [field.name for field in positions.fields]
        every = positions.ids([numbered(encoder.levels.get(name, ())) for name in names])
        ids.append(every.reshape(len(names), -1)[ints(*map(names.index, encoder.levels))])
    for name, known in encoder.codes.items():
        values = codes[name].cast("float64")
        filled = where(values.op("IsNaN"), np.float64(_MISSING), values).cast("int64")
        ids.append(filled.lookup(numbered(known) or {0: 0}, 0).unsqueeze(0))
    columns, count = op("Concat", *ids, axis=0), len(encoder.levels) + len(encoder.codes)
    keys = columns.op("Transpose") @ _digits(weights["groups"], count)
    table = dict(zip(weights["keys"].tolist(), weights["places"].tolist(), strict=True))
    places = (keys + _offsets(weights["groups"])).lookup(table, 0)
    statistics = take(weights["table"], places).op("Flatten")
    return standardise_in(statistics, encoder.numbers)


def acts_as_code(column: Array, residuals: Array) -> bool:
    """Tell whether rows with equal numbers have like targets, while those with near ones do not.

    A value's squared effect is estimated without bias from the products of its rows' residuals.
    For a quantity, the product of two neighbours' means estimates much the same; for a code, 0.
    """
    present = ~np.isnan(column)
    values, places, counts = np.unique(column[present], return_inverse=True, return_counts=True)
    if (values != values.round()).any() or (counts > 1).sum() < 30 or counts.mean() < 2:
        return False
    residual = residuals[present, residuals.std(0).argmax()]
    sums, squares = (np.bincount(places, r)[counts > 1] for r in (residual, residual**2))
    counts = counts[counts > 1]
    means, effects = sums / counts, (sums**2 - squares) / (counts * (counts - 1))
    weights = np.minimum(np.minimum(counts[:-1], counts[1:]) - 1, 50)
    own = weights * (effects[:-1] + effects[1:]) / 2
    unshared = own - weights * means[:-1] * means[1:]
    return bool(unshared.sum() > max(0.6 * own.sum(), 3 * np.sqrt(np.square(unshared).sum())))
