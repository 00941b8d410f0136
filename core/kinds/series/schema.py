"""The schema of series: their channels, and the way from a long table to padded tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.kinds.schema import Block, Examples, Runner, Schema, spaced, with_layout
from mltk.core.kinds.sequences.ragged import (
    Ragged,
    by_position,
    in_batches,
    through_front,
    with_extremes,
    within,
)
from mltk.core.kinds.sequences.shape import Lengths, SeriesShape
from mltk.core.kinds.series import steps
from mltk.core.kinds.series.options import SeriesOptions
from mltk.core.kinds.table.fields import NumberField
from mltk.core.kinds.table.inference import learn_fields
from mltk.core.kinds.table.options import TableOptions
from mltk.core.readers.tables import Data, read_table
from mltk.core.sessions import Session
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    import onnx

    from mltk.core.training.data import Dataset

LIMIT = 4096  # Steps, by default.
_SAMPLE = 47


@dataclass(frozen=True)
class SeriesSchema(Schema):
    channels: tuple[NumberField, ...]
    id: str | None
    time: str | None
    each_step: bool  # Whether every step has an answer.
    lengths: Lengths
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None

    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.series.examples import waves

        return waves(task)

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: SeriesOptions, expected: Collection[str]
    ) -> Examples:
        return Examples(
            read_table(data, reading, [*expected, *filter(None, (options.id, options.time))])
        )

    @classmethod
    def arrange(
        cls, examples: Examples, options: SeriesOptions, problem: Problem, settled: bool
    ) -> Examples:
        return steps.arrange(examples, options, problem, settled)

    @classmethod
    def learn(
        cls, examples: Examples, rows: Array, options: SeriesOptions, problem: Problem
    ) -> Self:
        context, each_step = examples.context, examples.groups is not None
        items, table = examples.take(rows).items, context.table
        for flag, named, found in (
            ("--id", options.id, context.id),
            ("--time", options.time, context.time),
        ):
            if found and not named:
                notice(f"Taking {quoted(found)} as {flag}.")
        sequences = context.rows.take(np.unique(context.rows.owners[items]) if each_step else items)
        training = context.rows.values[items] if each_step else sequences.values
        drop = (*options.drop, *filter(None, (context.id, context.time)))
        fields = learn_fields(table, training, TableOptions(drop), problem, numbers_only=True)
        channels = tuple(field for field in fields if isinstance(field, NumberField))
        if not channels:
            raise MltkError(f"{table.source} has no column of numbers to make a series of.")
        # A few long sequences are trained on in pieces, or an epoch would be a step or two.
        usual = min(LIMIT, max(64, len(training) // 200)) if each_step else LIMIT
        lengths = Lengths.of(sequences.lengths, options.max_length or usual)
        return cls(
            channels,
            context.id,
            context.time,
            each_step,
            lengths,
            tuple(table.cells),
            problem.target,
        )

    def review(self, train: Dataset) -> None:
        inform(f"Channels: {listing((channel.name for channel in self.channels), 20)}")
        inform(f"Steps: {self.lengths.usual:,} on average, and {self.lengths.longest:,} at most.")

    @property
    def inputs(self) -> list[Port]:
        values = Port("values", "float32", ("batch", "length", len(self.channels)))
        return [values, Port("lengths", "int64", ("batch",))]

    @property
    def shape(self) -> SeriesShape:
        gaps = (f"{channel.name} is missing" for channel in self.channels if channel.spread.gaps)
        return SeriesShape(self.lengths, (*(channel.name for channel in self.channels), *gaps))

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.series import front

        return front.build(self)

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        """One block, since a sequence's rows may lie anywhere in the file."""
        table = read_table(data, reading, {*expected, *self.layout})
        table = with_layout(table, self.layout, self.target)
        id_, time = (name and table.find(name) for name in (self.id, self.time))
        if self.id and not id_:
            notice(
                f"{table.source} has no column {quoted(self.id)}, so it is read as one sequence."
            )
        if self.time and not time:
            notice(
                f"{table.source} has no column {quoted(self.time)}, so its rows are taken in order."
            )
        found = steps.gather(table, id_, time)
        values = self._decode(found)
        feeds = {"values": values.values, "lengths": values.lengths}
        if self.each_step:
            back = np.argsort(found.rows.values)
            shown = {name: table[name].texts() for name in (id_, time) if name}
            yield Block(table, feeds | {"order": back}, shown, found.rows.owners[back])
            return
        self._say_cut(values)
        table = table.take(
            steps.answering(found, next(filter(None, map(table.find, expected)), None))
        )
        yield Block(table, feeds, {id_: table[id_].texts()} if id_ else {})

    def answer(self, feeds: Feeds, run: Runner) -> Feeds:
        values = Ragged(feeds["values"], feeds["lengths"])
        if not self.each_step:
            return in_batches(values.lengths, lambda rows: run(_feeds(values.take(rows))))
        answers = by_position(values, lambda batch: run(_feeds(batch)))
        return {name: rows[feeds["order"]] for name, rows in answers.items()}

    def dataset(self, examples: Examples, target: Array, options: SeriesOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import SequenceDataset

        assert examples.items is not None
        values = self._decode(examples.context)
        values = (
            values.pieces(self.lengths.limit) if self.each_step else values.take(examples.items)
        )
        self._say_cut(values)
        front = Session(self.front().SerializeToString(), threads=1)
        scaled = through_front(values.lengths, lambda rows: front.run(_feeds(values.take(rows))))
        if self.each_step:
            return SequenceDataset.tagged(scaled, examples.items, target)
        return SequenceDataset(scaled, target)

    def sample(self, examples: Examples) -> Feeds:
        values, rows = self._decode(examples.context), examples.items
        assert rows is not None
        if self.each_step:
            values = values.pieces(self.lengths.limit)
            rows = np.unique(values.owners[rows])
        count = max(3, min(_SAMPLE, 4096 // self.lengths.usual))
        some = values.take(rows[spaced(len(rows), count)])
        return _feeds(with_extremes(some, self.lengths.usual))

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        lengths = feeds["lengths"][positions]
        return {"values": feeds["values"][positions, : lengths.max()], "lengths": lengths}

    def unpadded(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        real = within(feeds["lengths"], feeds["values"].shape[1]) if self.each_step else slice(None)
        return {name: values[real] for name, values in outputs.items()}

    def explain(self) -> dict[str, str]:
        names = listing(channel.name for channel in self.channels)
        return {"values": f"{names}; NaN if missing", "lengths": "the steps before the padding"}

    def shown(self, examples: Examples) -> list[str | None]:
        return [self.id, self.time if self.each_step else None]

    def typical(self) -> dict[str, object]:
        step = [float(f"{channel.spread.centre:.4g}") for channel in self.channels]
        return {"values": [step, step], "lengths": 2}

    def _decode(self, found: steps.Steps) -> Ragged:
        columns = [channel.decode(found.table[channel.name]) for channel in self.channels]
        return Ragged(np.stack(columns, axis=1)[found.rows.values], found.rows.lengths)

    def _say_cut(self, values: Ragged) -> None:
        if count := int((values.lengths > self.lengths.limit).sum()):
            notice(
                f"Cut {counted(count, 'sequence')} to the last {self.lengths.limit:,} steps, "
                "the --max-length of training."
            )


def _feeds(values: Ragged) -> Feeds:
    return {"values": values.padded(), "lengths": values.lengths.astype(np.int64)}
