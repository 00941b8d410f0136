"""Runs sequences in batches of like length, so that little of each is padding."""

from collections.abc import Callable, Iterator

import numpy as np

from mltk.plugins import Array, Feeds, Ragged, concatenate, run_each

MAX_POSITIONS = 1_000_000  # In one sequence.
PADDED = 2**17  # Positions, padding included, past which a batch of training is run in parts.
_BUDGET = 8192  # Positions in a batch that is predicted, padding included.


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
    return {name: values[inverse] for name, values in concatenate(run_each(run, batches)).items()}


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

    def unpadded(rows: Array) -> Feeds:
        outputs = run(batch := sequences.take(rows))
        return {n: Ragged.of_padded(v, batch.lengths).values for n, v in outputs.items()}

    results = run_each(unpadded, batches := list(alike(sequences.lengths)))
    inverse = np.argsort(sequences.places(np.concatenate(batches)))
    return {name: values[inverse] for name, values in concatenate(results).items()}
