"""The examples that pass between a kind's reader, its preprocessor and the engine."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mltk.core.data.task import TargetType
from mltk.core.errors import MltkError, counted
from mltk.core.io.large import LargeTable
from mltk.core.io.table import Table
from mltk.core.onnx.ports import Array, Feeds


@dataclass(frozen=True)
class Examples:
    """Examples as they were read, with a row of `table` for each answer."""

    table: Table
    items: Array | None = None  # What each has besides text, such as pixels.
    target: str | None = None  # The column to predict, where the format says,
    target_type: TargetType | None = None  # and its type: folders named 1 to 40 are classes.
    groups: Array | None = None  # With an answer for each position: the sequence of each.
    context: Any = None  # What `items` point into. It stays whole when some are taken.
    split: Array | None = None  # Where the data says: "train", "valid", "test" or "" for each.
    linked: bool = False  # Whether the model sees the others too, as a graph's other nodes.
    truth: Array | None = None  # The true answers, if they are not in the examples' own rows.
    rest: LargeTable | None = None  # If they are only a sample: the other rows.
    twins: Array | None = None  # If some are twins: a number for each, which its twins share.
    # Whether the run of `--from` learnt each, or held it out. One that `--to-label` chose counts as
    # learnt, since it must not validate either.
    earlier: Array | None = None
    valid_share: float | None = None  # To hold out by default, if not the usual share.

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Array) -> Examples:
        names = ("items", "groups", "split", "truth", "twins", "earlier")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: values[positions] for name, values in arrays.items() if values is not None}
        return replace(self, table=self.table.take(positions), **taken)

    def joined(self, other: Examples) -> Examples:
        """Return the inputs of these examples and then of `other`, which are of the same file."""
        sides = [part.items for part in (self, other) if part.items is not None]
        items, table = (
            np.concatenate(sides) if sides else None,
            Table.join([self.table, other.table]),
        )
        return Examples(table, items, self.target, self.target_type, context=self.context)


@dataclass(frozen=True)
class Block:
    """Some consecutive examples, with a row of `table` for each answer."""

    table: Table
    feeds: Feeds  # Decoded, for `Batching.run`. Empty if they cannot be read, and get no answer.
    columns: Feeds = field(default_factory=dict)  # What `predict` shows beside the answers.
    groups: Array | None = None  # These three are as in Examples.
    split: Array | None = None
    truth: Array | None = None


def evenly_spaced(count: int, most: int) -> Array:
    """Return up to `most` positions, from all over a set that may be sorted."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def with_layout(table: Table, layout: tuple[str, ...], target: str | None) -> Table:
    """Give a table with no header the training file's columns, with the target or without."""
    if not table.source.reading.no_header:
        return table
    # An empty last column is a trailing separator in a long file, and a missing value in a short.
    readings = (table.trimmed(), table) if len(table) >= 10 else (table, table.trimmed())
    unlabelled = [name for name in layout if name != target]
    for reading, names in itertools.product(readings, (layout, unlabelled)):
        if len(names) == len(reading.cells):
            named = dict(zip(names, reading.cells.values(), strict=True))
            by_number = {} if layout[0] == "1" else table.cells  # For --keep.
            return Table(table.source, by_number | named, table.rows)
    raise MltkError(
        f"{table.source} has {counted(len(table.cells), 'column')}. With --no-header it needs "
        f"the training file's {len(layout)}, or all of them but the target."
    )
