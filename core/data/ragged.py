"""Sequences of unequal lengths, stored end to end."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mltk.core.onnx.ports import Array, Feeds, concatenate

MAX_POSITIONS = 1_000_000  # In one sequence.
PADDED = 2**17  # Positions, padding included, past which a batch of training is run in parts.
_BUDGET = 8192  # Positions in a batch that is predicted, padding included.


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
        grid[within(self.lengths, shape[1])] = self.values
        return grid

    def pieces(self, most: int) -> "Ragged":
        """Cut each sequence of over `most` positions into even parts."""
        counts = np.maximum(1, -(-self.lengths // most))
        part = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return Ragged(self.values, (self.lengths.repeat(counts) + part) // counts.repeat(counts))

    @staticmethod
    def of_padded(grid: Array, lengths: Array) -> "Ragged":
        return Ragged(grid[within(lengths, grid.shape[1])], lengths)

    @staticmethod
    def of_rows(rows: Array | Sequence[Array]) -> "Ragged":
        return Ragged(np.concatenate(list(rows)), np.fromiter(map(len, rows), np.int64, len(rows)))

    @staticmethod
    def join(parts: Sequence["Ragged"]) -> "Ragged":
        values, lengths = zip(*((part.values, part.lengths) for part in parts), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))


def within(lengths: Array, width: int) -> Array:
    """Return the mask `[sequences, width]` of what is not padding."""
    return np.arange(width) < lengths[:, None]


def alike(lengths: Array, budget: int = _BUDGET) -> Iterator[Array]:
    """Yield every sequence's number once, in batches with little padding, within the budget."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = max(1, budget // max(1, int(lengths[order[0]])))
        yield order[:count]
        order = order[count:]


def consecutive(lengths: Array, budget: int, most: int | None = None) -> Iterator[slice]:
    """Yield runs of up to `most` sequences that are within the budget once padded, or alone."""
    start = 0
    while start < len(lengths):
        longest = np.maximum.accumulate(lengths[start : start + (most or budget)])
        count = max(1, int((longest * np.arange(1, 1 + len(longest)) <= budget).sum()))
        yield slice(start, start := start + count)


def in_batches(lengths: Array, run: Callable[[Array], Feeds], budget: int = _BUDGET) -> Feeds:
    """Call `run` on batches of like length, and return its rows in the original order."""
    batches = list(alike(lengths, budget))
    inverse = np.argsort(np.concatenate(batches))
    return {name: values[inverse] for name, values in concatenate(list(map(run, batches))).items()}


def preprocess_in_batches(
    lengths: Array, run: Callable[[Array], Feeds], budget: int = _BUDGET
) -> Ragged:
    """Call `run` for each batch's `steps` and `lengths`, and return them in the original order."""
    batches = list(alike(lengths, budget))
    parts = [Ragged.of_padded(*run(rows).values()) for rows in batches]
    return Ragged.join(parts).take(np.argsort(np.concatenate(batches)))


def with_extremes(some: Ragged, usual: int) -> Ragged:
    """Add a single position and a long sequence, as padding's faults show at the extremes."""
    long = some.values[np.arange(usual + 150) % len(some.values)]
    added = Ragged(np.concatenate([long[:1], long]), np.array([1, len(long)]))
    order = np.insert(np.arange(len(some)), min(8, len(some)), [len(some), len(some) + 1])
    return Ragged.join([some, added]).take(order)


def by_position(sequences: Ragged, run: Callable[[Ragged], Feeds]) -> Feeds:
    """Call `run` for each batch's `[batch, length, ...]`, and return a row for each position."""
    batches, results = list(alike(sequences.lengths)), []
    for rows in batches:
        outputs = run(batch := sequences.take(rows))
        results.append({n: Ragged.of_padded(v, batch.lengths).values for n, v in outputs.items()})
    inverse = np.argsort(sequences.places(np.concatenate(batches)))
    return {name: values[inverse] for name, values in concatenate(results).items()}
