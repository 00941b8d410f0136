"""Sequences of unequal lengths: stored end to end, or padded in records."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltk.core.onnx.ports import Array


@dataclass(frozen=True)
class Ragged:
    values: Array  # [positions, ...]
    lengths: Array  # [sequences]

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    @property
    def owners(self) -> Array:
        """For each position, the number of its sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def places(self, rows: Array) -> Array:
        """Return where the positions of these sequences are in `values`."""
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (np.cumsum(lengths) - lengths)
        places: Array = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return places

    def take(self, rows: Array) -> "Ragged":
        return Ragged(self.values[self.places(rows)], self.lengths[rows])

    def padded(self, fill: object = 0) -> Array:  # -> [sequences, longest, ...]
        shape = (len(self), self.lengths.max(initial=1), *self.values.shape[1:])
        grid = np.full(shape, fill, self.values.dtype)
        grid[length_mask(self.lengths, shape[1])] = self.values
        return grid

    def pieces(self, most: int) -> "Ragged":
        """Cut each sequence of over `most` positions into even parts."""
        counts = np.maximum(1, -(-self.lengths // most))
        part = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return Ragged(self.values, (self.lengths.repeat(counts) + part) // counts.repeat(counts))

    @staticmethod
    def of_padded(grid: Array, lengths: Array) -> "Ragged":
        return Ragged(grid[length_mask(lengths, grid.shape[1])], lengths)

    @staticmethod
    def of_rows(rows: Array | Sequence[Array]) -> "Ragged":
        return Ragged(np.concatenate(list(rows)), np.fromiter(map(len, rows), np.int64, len(rows)))

    @staticmethod
    def join(parts: Sequence["Ragged"]) -> "Ragged":
        values, lengths = zip(*((part.values, part.lengths) for part in parts), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))


def length_mask(lengths: Array, width: int) -> Array:
    """Return the mask `[sequences, width]` of what is not padding."""
    return np.arange(width) < lengths[:, None]


def records(**named: Array | Sequence[Array]) -> Array:
    """Return a structured array: `result[name]` is one of the arrays, and `result[row]` an example.

    A list has an array for each example. Those are padded alike, with NaN or else -1.
    """
    arrays = {name: v if isinstance(v, np.ndarray) else _stacked(v) for name, v in named.items()}
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in arrays.items()]
    return np.rec.fromarrays(list(arrays.values()), dtype).view(dtype, np.ndarray)


def _stacked(rows: Sequence[Array]) -> Array:
    shape, dtype = np.max([row.shape for row in rows], axis=0), rows[0].dtype
    grid = np.full((len(rows), *shape), np.array(np.nan if dtype.kind == "f" else -1).astype(dtype))
    for place, row in enumerate(rows):
        grid[place, ...][tuple(map(slice, row.shape))] = row
    return grid


def join_rows(parts: Sequence[Array]) -> Array:
    """Concatenate arrays, or `records` that may be padded to different lengths."""
    if not (names := parts[0].dtype.names):
        return np.concatenate(parts)
    return records(**{name: [row for part in parts for row in part[name]] for name in names})


def unnamed(array: Array) -> Array:
    """Return the array or, if it is of `records`, their numbers side by side."""
    parts = [array[name].reshape(len(array), -1) for name in array.dtype.names or ()]
    return np.hstack(parts) if parts else array
