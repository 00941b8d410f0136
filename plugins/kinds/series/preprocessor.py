"""The channels of series, and the way from a long table to padded tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import (
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Port,
    Preprocessor,
    Ragged,
    ReadOptions,
    Runner,
    Session,
    Task,
    counted,
    evenly_spaced,
    length_mask,
    notice,
    quoted,
    read_table,
    with_layout,
)
from mltk.plugins.kinds.sequences.batching import (
    by_position,
    in_batches,
    preprocess_in_batches,
    with_extremes,
)
from mltk.plugins.kinds.sequences.shape import Lengths, SeriesShape
from mltk.plugins.kinds.series import SeriesOptions, steps
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.fields import NumberField, matrix_type, units_of, warn_far
from mltk.plugins.kinds.table.inference import fit_fields

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

LIMIT = 4096  # Steps, by default.
_SAMPLE = 47


@dataclass(frozen=True)
class SeriesPreprocessor(Preprocessor):
    channels: tuple[NumberField, ...]
    id: str | None
    time: str | None
    each_step: bool  # Whether every step has an answer.
    lengths: Lengths
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: SeriesOptions, task: Task) -> Self:
        context, each_step = examples.context, examples.groups is not None
        items, table = examples.take(rows).items, context.table
        if context.id and not options.id:
            notice(f"Taking {quoted(context.id)} as --id.")
        if context.time and not options.time:
            notice(f"Taking {quoted(context.time)} as --time.")
        sequences = context.rows.take(np.unique(context.rows.owners[items]) if each_step else items)
        training = context.rows.values[items] if each_step else sequences.values
        drop = (*options.drop, *filter(None, (context.id, context.time)))
        fields = fit_fields(table, training, ColumnOptions(drop), task, numbers_only=True)
        channels = tuple(
            replace(field, spread=field.spread.with_range_alone())
            for field in fields
            if isinstance(field, NumberField)
        )
        if not channels:
            raise MltkError(f"{table.source} has no column of numbers to make a series of.")
        # A few long sequences are trained on in pieces, or an epoch would be a step or two.
        usual = min(LIMIT, max(64, len(training) // 200)) if each_step else LIMIT
        lengths = Lengths.of(sequences.lengths, options.max_length or usual)
        layout = tuple(table.cells)
        return cls(channels, context.id, context.time, each_step, lengths, layout, task.target)

    @property
    def units(self) -> dict[str, str]:
        return units_of(self.channels)

    @property
    def inputs(self) -> list[Port]:
        values = Port("values", matrix_type(self.channels), ("batch", "length", len(self.channels)))
        return [values, Port("lengths", "int64", ("batch",))]

    @property
    def shape(self) -> SeriesShape:
        gaps = (f"{channel.name} is missing" for channel in self.channels if channel.spread.gaps)
        return SeriesShape(self.lengths, (*(channel.name for channel in self.channels), *gaps))

    @property
    def batching(self) -> SeriesBatching:
        return SeriesBatching(self.each_step)

    def stored_values(self) -> list[str]:
        return ["medians and ranges of numbers"]

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.series import onnx_graph

        keep = None if self.each_step else self.lengths.limit
        return onnx_graph.build(self.inputs, self.channels, keep)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Yield one block, since a sequence's rows may lie anywhere in the file."""
        table = read_table(data, reading, {*expected, *self.layout})
        table = with_layout(table, self.layout, self.target)
        id_, time = (name and table.find(name) for name in (self.id, self.time))
        lacks = f"{table.source} has no column"
        if self.id and not id_:
            notice(f"{lacks} {quoted(self.id)}, so it is read as one sequence.")
        if self.time and not time:
            notice(f"{lacks} {quoted(self.time)}, so its rows are taken in order.")
        gathered = steps.gather(table, id_, time)
        values = self._decode(gathered)
        warn_far(self.channels, values.values, "step")
        feeds = {"values": values.values, "lengths": values.lengths}
        if self.each_step:
            inverse = np.argsort(gathered.rows.values)
            shown = {name: table[name].texts() for name in (id_, time) if name}
            yield Block(table, feeds | {"order": inverse}, shown, gathered.rows.owners[inverse])
            return
        self._warn_truncated(values)
        target = next(filter(None, map(table.find, expected)), None)
        table = table.take(steps.answering(gathered, target))
        yield Block(table, feeds, {id_: table[id_].texts()} if id_ else {})

    def transform(self, examples: Examples, target: Array, options: SeriesOptions) -> Dataset:
        from mltk.plugins.kinds.sequences.dataset import SequenceDataset

        assert examples.items is not None
        whole = self._decode(examples.context)
        values = whole.pieces(self.lengths.limit) if self.each_step else whole.take(examples.items)
        self._warn_truncated(values)
        session = Session(self.to_onnx().SerializeToString(), threads=1)
        scaled = preprocess_in_batches(
            values.lengths, lambda rows: session.run(padded_feeds(values.take(rows)))
        )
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
        some = values.take(rows[evenly_spaced(len(rows), count)])
        return padded_feeds(with_extremes(some, self.lengths.usual))

    def _decode(self, gathered: steps.Steps) -> Ragged:
        columns = [channel.decode(gathered.table[channel.name]) for channel in self.channels]
        return Ragged(np.stack(columns, axis=1)[gathered.rows.values], gathered.rows.lengths)

    def _warn_truncated(self, values: Ragged) -> None:
        if count := int((values.lengths > self.lengths.limit).sum()):
            notice(
                f"Cut {counted(count, 'sequence')} to the last {self.lengths.limit:,} steps, "
                "the --max-length of training."
            )


@dataclass
class SeriesBatching(Batching):
    """Batches of series of like length."""

    each_step: bool

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        values = Ragged(feeds["values"], feeds["lengths"])
        if not self.each_step:
            return in_batches(values.lengths, lambda rows: run(padded_feeds(values.take(rows))))
        answers = by_position(values, lambda batch: run(padded_feeds(batch)))
        return {name: rows[feeds["order"]] for name, rows in answers.items()}

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        lengths = feeds["lengths"][positions]
        return {"values": feeds["values"][positions, : lengths.max()], "lengths": lengths}

    def unpad(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        if not self.each_step:
            return outputs
        real = length_mask(feeds["lengths"], feeds["values"].shape[1])
        return {name: values[real] for name, values in outputs.items()}


def padded_feeds(values: Ragged) -> Feeds:
    return {"values": values.padded(), "lengths": values.lengths.astype(np.int64)}
