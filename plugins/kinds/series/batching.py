"""Batches of series of like length."""

from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, Batching, Feeds, Ragged, Runner, length_mask
from mltk.plugins.kinds.sequences.batching import by_position, in_batches


@dataclass
class SeriesBatching(Batching):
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
        real = (
            length_mask(feeds["lengths"], feeds["values"].shape[1])
            if self.each_step
            else slice(None)
        )
        return {name: values[real] for name, values in outputs.items()}


def padded_feeds(values: Ragged) -> Feeds:
    return {"values": values.padded(), "lengths": values.lengths.astype(np.int64)}
