"""Cuts the inputs of an exported file into batches, and joins the outputs."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from mltk.core.onnx.ports import Array, Feeds, concatenate

Runner = Callable[[Feeds], Feeds]  # An exported file.
_BATCH = 2048  # A network's hidden layers for more examples would only fill the memory.
Part = TypeVar("Part")
_pool: ContextVar[Executor | None] = ContextVar("pool", default=None)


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
    parts = ({name: v[i : i + rows] for name, v in feeds.items()} for i in range(0, count, rows))
    return concatenate(run_each(run, parts))


def run_each(run: Callable[[Part], Feeds], batches: Iterable[Part]) -> list[Feeds]:
    """Return the outputs for each batch, in order. Within `side_by_side`, they run at once."""
    if (pool := _pool.get()) is None or len(batches := list(batches)) < 2:
        return list(map(run, batches))
    with side_by_side(None):  # A batch that waited for parts of its own could hold every thread.
        running = [pool.submit(copy_context().run, run, batch) for batch in batches]
    return [batch.result() for batch in running]


@contextmanager
def side_by_side(pool: Executor | None) -> Iterator[None]:
    """Have `run_each` use these threads, within the block."""
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)
