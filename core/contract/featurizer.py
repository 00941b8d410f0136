"""How a kind of data stands as a further input beside the columns of a table."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from mltk.core.contract.adapter import Json, input_of
from mltk.core.contract.published import Origin
from mltk.core.data.fingerprints import hashed
from mltk.core.data.supervision import Supervision
from mltk.core.data.task import Task
from mltk.core.errors import listing
from mltk.core.io.iso_dates import DateInput
from mltk.core.io.source import Source
from mltk.core.io.table import Column, Table, text_array
from mltk.core.onnx.ports import Array, Feeds, Port

if TYPE_CHECKING:
    from mltk.core.onnx.builder import Value


class Features(NamedTuple):
    """Numbers that were made of one column, or of several: `values` is `[rows, len(titles)]`."""

    column: str
    titles: list[str]  # A name for each column of `values`.
    values: Array


class Timeline(NamedTuple):
    """The columns that say when each row holds, and which thing it is about."""

    time: str
    key: str


class Grouping(NamedTuple):
    """A column whose rows must stay on one side of every split, and a sentence that says why."""

    column: str
    reason: str


@dataclass(frozen=True)
class Featurizer(ABC):
    """Makes numbers of all the columns that hold one kind, so that they can share an encoder.

    Each such column is an input of the exported file, under its own name. The numbers of all the
    kinds are scaled and joined side by side with the table's, as by scikit-learn's
    `ColumnTransformer`. Fields are what was fitted, and are stored as JSON. Each needs a default,
    since the unfitted featurizer decodes the data that it is then fitted on.

    Where a method takes `inputs`, they are the decoded values by column.
    """

    flag: ClassVar[str] = ""  # The one of the kind's `input_options` that names its columns.
    description: ClassVar[str] = ""  # Of an input, for `mltk inspect`.
    # Whether the server may give `decode` a client's strings: only if it opens no file by them.
    decodes_requests: ClassVar[bool] = False
    order: ClassVar[int] = 0  # Featurizers are asked for columns, and fitted, lowest first.
    sample_size: ClassVar[int] = sys.maxsize  # The most rows that an export is verified on.
    script: ClassVar[Path | None] = None  # A module of controls for the served page.

    columns: tuple[str, ...] = field(default=(), kw_only=True)  # The names of those that it takes.
    origin: Origin | None = field(default=None, kw_only=True)  # Of a published model that it holds.

    # Finding its columns.

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        """Say whether a column of strings holds this kind, or give a reason to leave it out."""
        return False

    @classmethod
    def claim(
        cls, table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
    ) -> Self | None:
        """Return a featurizer of those of the columns `names` that go together, if any do."""
        return None

    @property
    def keys(self) -> tuple[str, ...]:
        """Other columns that it has claimed, and that are no inputs."""
        return ()

    @classmethod
    def laid_out(cls, folder: Path) -> dict[str, Path]:
        """Return the parts of a folder that holds a table with such an input, as a reader does."""
        return {}

    # From cells to the file's inputs.

    @abstractmethod
    def port(self, name: str) -> Port:
        """Return the file's input for this column."""

    @property
    def more_ports(self) -> list[Port]:
        """The file's inputs that are no column's."""
        return []

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        """Those of its columns and `more_ports` that are days since 1970."""
        return {}

    @property
    def units(self) -> dict[str, str]:
        """The unit of each of those that was written with one."""
        return {}

    @abstractmethod
    def decode(self, column: Column) -> Array:
        """Return that input's row for each cell, or an object for each that `pack` takes."""

    def batches(self, inputs: Feeds) -> Iterable[slice]:
        """Yield the runs of rows that fit in memory together. They may have been packed."""
        return [slice(None)]

    def pack(self, inputs: Feeds) -> Feeds:
        """Return the file's inputs for one batch of the objects that `decode` gave."""
        return inputs

    def blank(self, name: str) -> Feeds:
        """Return the file's inputs for one empty cell of this column."""
        empty = Table(Source(Path()), {name: text_array([""])}, np.arange(1))
        return {name: self.decode(empty[name])}

    def finish(self, source: Source) -> None:
        """Tell the user what shows only once all the rows to predict have been decoded."""
        return

    # From those to numbers.

    @abstractmethod
    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        """Fit, perhaps to fewer `columns`. What is learnt from the target is given out of fold."""

    @abstractmethod
    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        """Add the nodes from the file's inputs to those features, end to end, in float32."""

    def for_metadata(self) -> Self:
        """Return the featurizer without what only its graph needs."""
        return type(self)(columns=self.columns, origin=self.origin)

    def stored_values(self) -> list[str]:
        """Return phrases for what it keeps of the training data."""
        return []

    # For choosing the split.

    def fingerprints(self, inputs: Feeds) -> Array:
        """Return a uint64 for each row, which is the same for twins."""
        rows = zip(*inputs.values(), strict=True)
        return hashed(np.array([repr([np.ravel(v).tolist() for v in row]) for row in rows], object))

    def rough_features(self, inputs: Feeds) -> Array:
        """Return a few numbers for each row, for the quick model by which the split is chosen."""
        return np.zeros((len(inputs[self.columns[0]]), 0))

    @property
    def timeline(self) -> Timeline | None:
        """If its rows are the same things at later and later times: the columns that say so."""
        return None

    def grouping(self, table: Table, task: Task) -> Grouping | None:
        """If a column says where its examples come from, as a clip's speaker: that column."""
        return None

    # What is shown of it, and how a client sends it.

    def summary(self, kind: str) -> str:
        """Return a line for training's log on what was found."""
        return f"{kind.capitalize()}: {listing(self.columns, 20)}"

    def describe(self, name: str) -> str:
        """Return a line on one of the file's inputs."""
        return self.description

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        """The inputs that count as one in an explanation, under the name that it gives them."""
        return {name: (name,) for name in self.columns}

    def profiled(self, inputs: Feeds) -> Feeds:
        """Return named numbers, one of each a row, in which `mltk drift` looks for a change."""
        return {}

    def controls(self, name: str) -> list[Json]:
        """Return this column's controls in the page's form, with an "example" and any "schema"."""
        return [{"name": name, "type": "text", "example": ""}]

    def from_json(self, name: str, examples: list[Json]) -> Array:
        """Unless it `decodes_requests`: return what `decode` does, from a client's examples."""
        port, blank = self.port(name), self.blank(name)[name]
        given = (name not in each or each[name] not in (None, "") for each in examples)
        return np.concatenate(
            [
                input_of(each, port) if has else blank
                for each, has in zip(examples, given, strict=True)
            ]
        )
