"""A kind's reader and its fitted preprocessor, and the examples that pass between them."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from mltk.core.contract.settings import ReadOptions
from mltk.core.contract.task import Level, TargetType, Task
from mltk.core.data.kinds.batching import Batching
from mltk.core.data.kinds.fingerprints import first_equal
from mltk.core.data.readers.large import LargeTable
from mltk.core.data.readers.table import Table
from mltk.core.data.readers.tables import Data
from mltk.core.data.supervision import Supervision
from mltk.core.errors import MltkError, counted
from mltk.core.onnx.ports import Array, Feeds, Port

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.core.contract.types import Example
    from mltk.core.data.dataset import Dataset
    from mltk.core.onnx.builder import GraphBuilder
    from mltk.core.pretrained.hub import Origin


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
    earlier: Array | None = None  # With `--from`: whether that run learnt each, or held it out.

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Array) -> Examples:
        names = ("items", "groups", "split", "truth", "twins", "earlier")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: values[positions] for name, values in arrays.items() if values is not None}
        return replace(self, table=self.table.take(positions), **taken)


@dataclass(frozen=True)
class Block:
    """Some consecutive examples, with a row of `table` for each answer."""

    table: Table
    feeds: Feeds  # Decoded, for `Batching.run`. Empty if they cannot be read, and get no answer.
    columns: Feeds = field(default_factory=dict)  # What `predict` shows beside the answers.
    groups: Array | None = None  # These three are as in Examples.
    split: Array | None = None
    truth: Array | None = None


@dataclass(frozen=True)
class Reader(ABC):
    """Reads a kind's data for training, before anything is known about it."""

    options: Any  # The kind's.
    reading: ReadOptions

    @abstractmethod
    def example(self, task: Task) -> Example:
        """Return a small built-in data set for the task's level and type of target."""

    @abstractmethod
    def read(self, data: Data, expected: Collection[str]) -> Examples:
        """Read all examples. `expected` names columns that are likely to be there."""

    def read_or_sample(self, data: Data, expected: Collection[str], task: Task) -> Examples:
        """Read the data to train on. If it is too large to hold, give a sample and its `rest`."""
        return self.read(data, expected)

    def for_model(self, preprocessor: Preprocessor) -> Self:
        """Return the reader of further data for a model, which reads it as that model does."""
        return self

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        """Return the parts "data", "valid" and "test", if the data is laid out in such parts."""
        return {}

    def recognise(self, data: Data) -> Level | None:
        """Return the level of the answers, if a quick look shows that the data is of this kind."""
        return None

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        """Give the examples a row for each answer. `settled` says that the level cannot change."""
        return examples

    def check_unread(self, examples: Examples, task: Task) -> None:
        """Before a new model is fitted: refuse, or tell of, inputs that it would pass over."""
        return

    def arrange_other(self, other: Examples, earlier: Examples, task: Task) -> Examples:
        """Arrange validation or test data, which comes after the `earlier` examples."""
        return self.arrange(other, task, settled=True)

    def sketch(self, examples: Examples, task: Task) -> Sketch | None:
        """Return what finds twins among such examples, and gives a quick model their features."""
        return None

    def divide(
        self, examples: Examples, task: Task, validate: bool, fold: tuple[int, int] | None
    ) -> tuple[Examples, dict[str, Array]] | None:
        """If the kind holds examples out in its own way: return them, and each part's positions."""
        return None


class Preprocessor(ABC):
    """All that was fitted to the inputs, as a frozen dataclass that is stored as JSON.

    Decoding (`stream`) needs neither torch nor onnx; methods that do need them import them.
    """

    follows_rows: ClassVar[bool] = True  # Or else answers are new rows, named by a block's columns.

    @classmethod
    @abstractmethod
    def fit(cls, examples: Examples, rows: Array, options: Any, task: Task) -> Self:
        """Take types from all the examples, and statistics from the training `rows` alone."""

    @property
    @abstractmethod
    def inputs(self) -> list[Port]:
        """The inputs of the exported file."""

    @property
    @abstractmethod
    def shape(self) -> Any:
        """What a family needs to know to size its network."""

    @abstractmethod
    def to_onnx(self) -> onnx.ModelProto:
        """Return the graph from `inputs` to the network's tensors, whose names have the PREFIX."""

    @abstractmethod
    def transform(self, examples: Examples, target: Array, options: Any) -> Dataset:
        """Run that graph on examples for training, and pair them with their encoded targets."""

    @abstractmethod
    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Decode data for prediction, in order and in bounded memory."""

    @abstractmethod
    def sample(self, examples: Examples) -> Feeds:
        """Return a few of the examples as one batch, to verify exports on."""

    def stream_scored(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Decode data for scoring. `expected` begins with the columns of the true answers."""
        return self.stream(data, reading, expected)

    @property
    def batching(self) -> Batching:
        return Batching()

    @property
    def origin(self) -> Origin | None:
        """The published model whose inputs it makes, if there is one."""
        return None

    def verify(self, sample: Feeds) -> None:
        """At export, hold the graph to whatever library it stands in for."""
        return

    def fit_transform(
        self, examples: Examples, supervision: Supervision, options: Any
    ) -> tuple[Self, Dataset]:
        """Learn what needs the targets, and transform the training examples out of fold."""
        return self, self.transform(examples, supervision.target, options)

    def continued(self, examples: Examples) -> Self:
        """Return the preprocessor for a run that goes on from its own with these examples."""
        return self

    def retransform(self, examples: Examples, supervision: Supervision, options: Any) -> Dataset:
        """Transform training examples with nothing learnt anew: out of fold, if they were seen."""
        return self.transform(examples, supervision.target, options)

    def transformer(self, options: Any) -> Callable[[Examples, Array], Dataset]:
        """Return `transform` as a function for many blocks, with its graph loaded just once."""
        return functools.partial(self.transform, options=options)

    def for_metadata(self) -> Self:
        """Return the preprocessor without the large parts that only its graph needs."""
        return self

    def stored_values(self) -> list[str]:
        """Return phrases for what it keeps of the training data, such as "12 categories"."""
        return []

    def reserve(self, outputs: Collection[str]) -> Self:
        """Return the preprocessor with no input named as one of the file's `outputs`."""
        return self

    def load(self, examples: Examples) -> Examples:
        """Return the readable examples, in the form that `transform` and `sample` take."""
        return examples

    def initialize(self, model: nn.Module, options: Any, task: Task) -> None:
        """Put into an untrained network whatever the data brought for it."""
        return


class Sketch(ABC):
    """A rough reading of examples' inputs, made before they are split, to choose the split by.

    It tells which are twins: those with the same input, but for how it was spelt or saved.
    """

    @abstractmethod
    def fingerprints(self, examples: Examples) -> Array:
        """Return a uint64 for each example, which is the same for equal inputs in any file."""

    @abstractmethod
    def features(self, examples: Examples) -> Array:
        """Return float32 `[examples, up to a few hundred]`, which may hold NaN."""

    def twins(self, parts: Sequence[Examples]) -> Array:
        """Return, for the examples of all the parts end to end, the position of its first twin."""
        return first_equal(np.concatenate([self.fingerprints(part) for part in parts]))

    def for_model(self, preprocessor: Preprocessor) -> Sketch:
        """Return the sketch of what a model reads, so that fingerprints compare between runs."""
        return self

    def with_keys(self, examples: Examples) -> Examples:
        """Add derived columns by which the examples may be grouped, as a molecule's scaffold."""
        return examples


class Invertible(ABC):
    """A preprocessor that can turn what a sampler draws back into the user's terms."""

    @abstractmethod
    def inverse_to_onnx(self, graph: GraphBuilder, drawn: str) -> None:
        """Add the nodes that follow a sampler's network."""

    @abstractmethod
    def inverse_transform(self, drawn: Feeds) -> Feeds:
        """Return the outputs of those nodes as the columns of a table."""

    def to_frame(self, columns: Feeds) -> pd.DataFrame:
        return pd.DataFrame(columns)

    def check_prompt(self, prompt: str) -> None:
        """Tell the user of whatever in a prompt is passed over."""
        return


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
