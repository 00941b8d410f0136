"""Adds the rest of a large table to the training examples that were made from its sample."""

import contextlib
import functools
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.core.contract.head import Supervised
from mltk.core.contract.reader import Sketch
from mltk.core.data.cache import CachedDataset, write_cache
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import NO_TWINS
from mltk.core.data.task import Task
from mltk.core.errors import counted, inform, notice, silenced
from mltk.core.io.large import LargeTable
from mltk.core.io.table import Table, fold_text
from mltk.core.onnx.ports import Array
from mltk.core.runs.spec import ModelSpec
from mltk.core.training.distributed import World
from mltk.core.training.split import times_of
from mltk.core.training.weighted import pack, read_weights


@dataclass(frozen=True)
class Remainder:
    """The rows that were not sampled, and all that is needed to make tensors of them."""

    table: LargeTable
    held_out: Examples  # The rows of the sample that judge the model.
    task: Task
    spec: ModelSpec
    options: Any  # The kind's.
    sketch: Sketch | None  # If the sample had twins.

    def cached(self, sample: Dataset, world: World) -> Dataset:
        """Return all the training examples. Each process decodes and keeps only its own share."""
        with contextlib.closing(self._parts(sample, world)) as parts:
            arrays = write_cache(parts)
        stored = sample.from_arrays(arrays)
        stored.weighted = sample.weighted
        count, size = world.all_reduce(len(stored), sum(v.nbytes for v in arrays.values()))
        inform(
            f"Training on {round(count):,} rows, from a temporary cache of {size / 1e6:,.0f} MB."
        )
        return CachedDataset(stored, round(count), sample.target)

    def _parts(self, sample: Dataset, world: World) -> Generator[Dataset, None, None]:
        """Yield this process's examples: its share of the sample, and then of each block."""
        yield sample.subset(np.arange(world.rank, len(sample), world.size))
        transform = self.spec.preprocessor.transformer(self.options)
        skipped = 0
        with silenced():  # The sample gave the same notices, which each block would repeat.
            for table in self.table.blocks(world.rank, world.size):
                kept, (usable, target) = self._apart_from_held_out(table), self._targets(table)
                skipped += int((kept & ~usable).sum())
                if len(rows := np.flatnonzero(kept & usable)):
                    part = table if len(rows) == len(table) else table.take(rows)
                    yield transform(Examples(part), target[kept[usable]])
        if skipped := round(world.all_reduce(skipped)[0]):
            notice(
                f"Skipped {counted(skipped, 'more row')} with no target, the weight 0, or a class "
                "so rare that the sample lacks it."
            )

    def _apart_from_held_out(self, table: Table) -> Array:
        """Mask the rows that come before those held out, and share no group or twin with them."""
        kept = np.ones(len(table), bool)
        if not len(self.held_out):
            return kept
        if self._held_out_groups:
            texts, codes = table[str(self.task.group)].distinct
            kept &= np.array([fold_text(text) not in self._held_out_groups for text in texts])[
                codes
            ]
        if self.task.order:
            times, start = times_of(table, self.task), self._held_out_start
            kept &= (times < start) & (times + self.task.gap_size <= start)
        if self.sketch:
            kept &= ~np.isin(self.sketch.fingerprints(Examples(table)), self._held_out_twins)
        return kept

    def _targets(self, table: Table) -> tuple[Array, Array]:
        """Return which rows can be learnt from, and the encoded targets of those."""
        if not isinstance(head := self.spec.head, Supervised):
            return np.ones(len(table), bool), np.zeros(len(table), np.int64)
        truth, usable = head.read_table(table)
        usable = usable & ~head.unknown(truth)
        if not self.task.weight:
            return usable, head.encode(truth[usable])
        weights = np.zeros(len(table))
        weights[usable] = read_weights(table.take(np.flatnonzero(usable))[self.task.weight])
        usable &= weights > 0
        return usable, pack(head.encode(truth[usable]), weights[usable])

    @functools.cached_property
    def _held_out_groups(self) -> set[str]:
        group = self.task.group
        return set(map(fold_text, self.held_out.table[group].distinct[0])) if group else set()

    @functools.cached_property
    def _held_out_start(self) -> float:
        return float(times_of(self.held_out.table, self.task).min())

    @functools.cached_property
    def _held_out_twins(self) -> Array:
        assert self.sketch
        return np.setdiff1d(self.sketch.fingerprints(self.held_out), np.uint64(NO_TWINS))
