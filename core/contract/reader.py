"""How a kind reads data for training, before anything has been fitted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.core.contract.featurizer import Grouping, Timeline
from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import first_equal
from mltk.core.data.task import Level, Task
from mltk.core.io.tables import Data, read_table
from mltk.core.onnx.ports import Array
from mltk.core.settings import ReadOptions

if TYPE_CHECKING:
    from mltk.core.contract.types import Example


@dataclass(frozen=True)
class Reader(ABC):
    """Reads a kind's data for training, before anything is known about it."""

    validation: ClassVar[str] = ""  # If it has `divide`: which examples validate, in a few words.

    options: Any  # The kind's.
    reading: ReadOptions
    # The task as far as the options say it, for the methods that are given no other.
    task: Task = field(default=Task(), kw_only=True)

    @abstractmethod
    def example(self, task: Task) -> Example:
        """Return a small built-in data set for the task's level and type of target."""

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        """Read all examples. `expected` names columns that are likely to be there."""
        return Examples(read_table(data, self.reading, expected))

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

    def can_read(self, data: Data) -> bool:
        """Say whether the data holds this kind, if perhaps beside others."""
        return self.recognise(data) is not None

    def implied_level(self, data: Data) -> Level | None:
        """Return the level, if the data's layout settles it, as a folder of masks does."""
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


class Sketch(ABC):
    """A rough reading of examples' inputs, made before they are split, to choose the split by.

    It tells which are twins: those with the same input, but for how it was spelt or saved.
    """

    # With fewer different examples, equal ones are bound to come again, and are not kept together.
    fewest_distinct: ClassVar[int] = 10

    @abstractmethod
    def fingerprints(self, examples: Examples) -> Array:
        """Return a uint64 for each example, which is the same for equal inputs in any file."""

    @abstractmethod
    def features(self, examples: Examples) -> Array:
        """Return float32 `[examples, up to a few hundred]`, which may hold NaN."""

    @property
    def timeline(self) -> Timeline | None:
        """If examples are the same things at later and later times: the columns that say so."""
        return None

    def twins(self, parts: Sequence[Examples]) -> Array:
        """Return, for the examples of all the parts end to end, the position of its first twin."""
        return first_equal(np.concatenate([self.fingerprints(part) for part in parts]))

    def for_model(self, preprocessor: Preprocessor) -> Sketch:
        """Return the sketch of what a model reads, so that fingerprints compare between runs."""
        return self

    def with_keys(self, examples: Examples) -> Examples:
        """Add derived columns by which the examples may be grouped, as a molecule's scaffold."""
        return examples

    def grouping(self, examples: Examples) -> Grouping | None:
        """If the data says which examples belong together, so that no test need: the column."""
        return None
