"""A kind's fitted preprocessor, and the further abilities that one may declare."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import pandas as pd

from mltk.core.contract.batching import Batching
from mltk.core.data.examples import Block, Examples
from mltk.core.data.supervision import Supervision
from mltk.core.data.task import Task
from mltk.core.io.iso_dates import DateInput
from mltk.core.io.source import Source
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Array, Feeds, Port
from mltk.core.settings import ReadOptions

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.core.contract.published import Origin
    from mltk.core.data.dataset import Dataset
    from mltk.core.onnx.builder import GraphBuilder, Value


class Preprocessor(ABC):
    """All that was fitted to the inputs, as a frozen dataclass that is stored as JSON.

    Decoding (`stream`) needs neither torch nor onnx; methods that do need them import them.
    """

    follows_rows: ClassVar[bool] = True  # Or else answers are new rows, named by a block's columns.
    leading: ClassVar[tuple[str, ...]] = ()  # Those of a block's columns that `predict` puts first.
    timed: ClassVar[bool] = False  # Whether `fit` goes by the clock, so that --resume skips it.

    @classmethod
    @abstractmethod
    def fit(cls, examples: Examples, rows: Array, options: Any, task: Task) -> Self:
        """Take types from all the examples, and statistics from the training `rows` alone."""

    @classmethod
    def prefetch(cls, task: Task) -> None:
        """Before any data is read, fail if something else that `fit` needs cannot be had."""
        return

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
        """How examples are batched: by default, a row for each."""
        return Batching()

    @property
    def origin(self) -> Origin | None:
        """The published model whose inputs it makes, if there is one."""
        return None

    @property
    def further_kinds(self) -> list[str]:
        """The other kinds that decode some of its inputs."""
        return []

    @property
    def takes_events(self) -> bool:
        """Whether it reads the second table of `--events`."""
        return False

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        """Those of the `inputs` that are days since 1970, which `--dates iso` makes strings."""
        return {}

    @property
    def units(self) -> dict[str, str]:
        """The unit of each input, or of each column of one, that was written with one."""
        return {}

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

    def from_phrases(self, phrases: Sequence[str], source: Source) -> Examples | None:
        """Return examples that are these phrases, such as classes' names, if any can be."""
        return None

    def pupils(self, examples: Examples, task: Task) -> list[list[Pupil]]:
        """Return series of faster models that this one could teach, each with its best first."""
        return []


class Pupil(NamedTuple):
    """A preprocessor of the same class and inputs as the teacher's, for a smaller encoder."""

    name: str  # A phrase, for the user.
    preprocessor: Preprocessor


class Invertible(ABC):
    """A preprocessor that can turn what a sampler draws back into the user's terms."""

    @abstractmethod
    def inverse_to_onnx(self, graph: GraphBuilder, drawn: Value) -> None:
        """Add the nodes that follow a sampler's network."""

    @abstractmethod
    def inverse_transform(self, drawn: Feeds) -> Feeds:
        """Return the outputs of those nodes as the columns of a table."""

    def to_frame(self, columns: Feeds) -> pd.DataFrame:
        return pd.DataFrame(columns)

    def check_prompt(self, prompt: str) -> None:
        """Tell the user of whatever in a prompt is passed over."""
        return


class Lexicon(ABC):
    """A preprocessor of single words, for a model whose answers are their vectors."""

    @property
    @abstractmethod
    def words(self) -> Sequence[str]:
        """The words that it knows, commonest first."""

    @abstractmethod
    def position(self, word: str) -> int:
        """Return the place in `words` of a word as a user spells it, or -1."""
