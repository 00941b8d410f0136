"""Cuts the inputs of an exported file into batches, and joins the outputs."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mltk.core.onnx.ports import Array, Feeds, concatenate

Runner = Callable[[Feeds], Feeds]  # An exported file.
_BATCH = 2048  # A network's hidden layers for more examples would only fill the memory.


class Batching:
    """Serves inputs with a row for each example. A kind with padding or graphs overrides it."""

    stacks = True  # Whether the file's inputs all begin with the batch.
    largest = sys.maxsize  # The batch that an export is verified on, if its sample is no larger.

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        """Return the file's outputs for a block's `feeds`, with a row for each row of the block."""
        return run_in_parts(feeds, run, _BATCH)

    def pack(self, feeds: Feeds) -> Feeds:
        """Return a few decoded examples as the file takes them."""
        return feeds

    def runner(
        self, model: bytes, metadata: Mapping[str, Any], run: Runner, threads: int
    ) -> Runner:
        """Return what is to stand for `run`, which runs the file `model` whole, on the CPU."""
        return run

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        """Return some examples of a batch as a batch, with no more padding than it needs."""
        return {name: values[positions] for name, values in feeds.items()}

    def unpad(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        """Return the outputs for a batch with a row for each answer."""
        return outputs

    def answer_counts(self, sample: Feeds) -> Array:
        """Return how many rows of the file's outputs each example of a sample has."""
        return np.ones(len(next(iter(sample.values()))), int)


def run_in_parts(feeds: Feeds, run: Runner, rows: int) -> Feeds:
    if (count := len(next(iter(feeds.values())))) <= (rows := max(1, rows)):
        return run(feeds)
    starts = range(0, count, rows)
    return concatenate([run({name: v[i : i + rows] for name, v in feeds.items()}) for i in starts])
