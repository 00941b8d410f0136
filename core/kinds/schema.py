"""What a kind of data provides: reading, learning a schema, the front graph, and batching."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.core.errors import MltkError, counted
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds, Port, joined

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.core.contract import Example
    from mltk.core.graphs import GraphBuilder
    from mltk.core.heads import Head
    from mltk.core.training.data import Dataset

Runner = Callable[[Feeds], Feeds]  # An exported file.
_BATCH = 2048  # A network's hidden layers for more examples would only fill the memory.


@dataclass(frozen=True)
class Examples:
    """Examples as they were read, with a row of `table` for each answer."""

    table: Table
    items: Array | None = None  # What each has besides text, such as pixels.
    target: str | None = None  # The column to predict, where the format says,
    task: str | None = None  # and the task: folders named 1 to 40 are classes.
    groups: Array | None = None  # With an answer for each position: the sequence of each.
    context: Any = None  # What `items` point into. It stays whole when some are taken.
    split: Array | None = None  # Where the data says: "train", "valid", "test" or "" for each.
    linked: bool = False  # Whether the model sees the others too, as a graph's other nodes.

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Array) -> Examples:
        arrays = {name: getattr(self, name) for name in ("items", "groups", "split")}
        taken = {name: values[positions] for name, values in arrays.items() if values is not None}
        return replace(self, table=self.table.take(positions), **taken)


@dataclass(frozen=True)
class Block:
    """Some consecutive examples, with a row of `table` for each answer."""

    table: Table
    feeds: Feeds  # Decoded, for `Schema.answer`. Empty if they cannot be read, and get no answer.
    columns: Feeds = field(default_factory=dict)  # What `predict` shows beside the answers.
    groups: Array | None = None  # These two are as in Examples.
    split: Array | None = None


class Schema(ABC):
    """All that was learnt about the inputs. A frozen dataclass that is stored as JSON.

    Decoding (`stream`) needs neither torch nor onnx; methods that do need them import them.
    """

    @classmethod
    @abstractmethod
    def example(cls, task: str) -> Example:
        """A small built-in data set."""

    @classmethod
    @abstractmethod
    def read(
        cls, data: Data, reading: Reading, options: Any, expected: Collection[str]
    ) -> Examples:
        """All examples, for training. `expected` names columns that are likely to be there."""

    @classmethod
    @abstractmethod
    def learn(cls, examples: Examples, rows: Array, options: Any, problem: Problem) -> Self:
        """Types may come from all the examples; statistics come from the training `rows` alone."""

    @abstractmethod
    def review(self, train: Dataset) -> None:
        """Tell the user how the data was understood, and of anything suspicious in it."""

    @property
    @abstractmethod
    def inputs(self) -> list[Port]:
        """The inputs of the exported file."""

    @property
    @abstractmethod
    def shape(self) -> Any:
        """What a family needs to know to size its network."""

    @abstractmethod
    def front(self) -> onnx.ModelProto:
        """The graph from `inputs` to the network's tensors, whose names begin with INNER."""

    @abstractmethod
    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        """Examples for prediction, in order and in bounded memory."""

    @abstractmethod
    def dataset(self, examples: Examples, target: Array, options: Any) -> Dataset:
        """The front graph's tensors for these examples, with their encoded targets."""

    @abstractmethod
    def sample(self, examples: Examples) -> Feeds:
        """A few of the examples as one batch, to verify exports on."""

    @abstractmethod
    def explain(self) -> dict[str, str]:
        """For each input, a line on what it holds."""

    @classmethod
    def example_for(cls, task: str, options: Any) -> Example:
        """The built-in data set that suits the kind's options."""
        return cls.example(task)

    @classmethod
    def parts(cls, data: Data) -> dict[str, Path]:
        """Where data is laid out as "data" to train on, "valid" and "test": those parts."""
        return {}

    @classmethod
    def arrange(cls, examples: Examples, options: Any, problem: Problem, settled: bool) -> Examples:
        """What was read, with a row for each answer. `settled` if the task cannot change."""
        return examples

    def own_head(self, examples: Examples, options: Any) -> Head | None:
        """The head, if it is learnt from the training examples as the schema is."""
        return None

    def prime(self, model: nn.Module, options: Any) -> None:
        """Put into an untrained network whatever the data brought for it."""
        return

    def answer(self, feeds: Feeds, run: Runner) -> Feeds:
        """The file's outputs for a block's `feeds`, with a row for each row of the block."""
        if (count := len(next(iter(feeds.values())))) <= _BATCH:
            return run(feeds)
        rows = np.arange(count)
        return joined([run(self.take(feeds, rows[i : i + _BATCH])) for i in rows[::_BATCH]])

    def unpadded(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        """The outputs for a batch, with a row for each answer."""
        return outputs

    def usable(self, examples: Examples) -> Examples:
        """The examples that can be read, in the form that `dataset` and `sample` take."""
        return examples

    def drawn_back(self, graph: GraphBuilder, drawn: str) -> None:
        """Where examples can be drawn: add the nodes that follow a sampler's network."""
        raise NotImplementedError

    def drawn_columns(self, drawn: Feeds) -> Feeds:
        """The outputs of those nodes, as the columns of a table."""
        raise NotImplementedError

    def shown(self, examples: Examples) -> list[str | None]:
        """The columns that a report shows of an example. None that the user left out."""
        return []

    def typical(self) -> dict[str, object]:
        """A likely value for those inputs that have one, for an example program."""
        return {}

    def answer_counts(self, sample: Feeds) -> Array:
        """For each example of a sample, how many rows of the file's outputs are its own."""
        return np.ones(len(next(iter(sample.values()))), int)

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        """Some examples of a batch, as a batch of their own with no more padding than it needs."""
        return {name: values[positions] for name, values in feeds.items()}


def spaced(count: int, most: int) -> Array:
    """Up to `most` positions, from all over a set that may be sorted."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def with_layout(table: Table, layout: tuple[str, ...], target: str | None) -> Table:
    """A table with no header has the training file's columns, with the target or without."""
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
