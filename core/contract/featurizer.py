"""How a kind of data stands as a further input beside the columns of a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from mltk.core.contract.batching import Batching
from mltk.core.data.fingerprints import hashed
from mltk.core.data.supervision import Supervision
from mltk.core.data.task import Task
from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array, Feeds, Port

if TYPE_CHECKING:
    from mltk.core.contract.published import Origin
    from mltk.core.onnx.builder import Value


class Features(NamedTuple):
    """Numbers that were made of one column: `values` is `[rows, len(titles)]`."""

    column: str
    titles: list[str]
    values: Array


@dataclass(frozen=True)
class Featurizer(ABC):
    """Makes numbers of all the columns that hold one kind, so that they can share an encoder.

    Each such column is an input of the exported file, under its own name. The numbers of all the
    kinds are scaled and joined side by side with the table's, as by scikit-learn's
    `ColumnTransformer`. Fields are what was fitted, and are stored as JSON. Each needs a default,
    since the unfitted featurizer decodes the data that it is then fitted on.
    """

    flag: ClassVar[str]  # The one of the kind's `input_options` that names its columns.
    description: ClassVar[str]  # Of an input, for `mltk inspect`.
    # Whether the server may give `decode` a client's strings: only if it opens no file by them.
    # Otherwise a request holds the input's own values.
    decodes_requests: ClassVar[bool] = False
    batching: ClassVar[Batching] = Batching()

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        """Say whether a column of strings holds this kind, or give a reason to leave it out."""
        return False

    @abstractmethod
    def port(self, name: str) -> Port:
        """Return the file's input of this name."""

    @abstractmethod
    def decode(self, column: Column) -> Array:
        """Return that input's values, with a row for each cell. An empty cell is a missing one."""

    @abstractmethod
    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        """Fit on decoded columns. What is learnt from the target must be given out of fold."""

    @abstractmethod
    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        """Add the nodes from each column's input to those features, end to end, in float32."""

    def fingerprints(self, values: Array) -> Array:
        """Return a uint64 for each decoded value, which is the same for twins."""
        return hashed(np.array([repr(np.ravel(row).tolist()) for row in values], object))

    def rough_features(self, values: Array) -> Array:
        """Return a few numbers for each, for the quick model by which the split is chosen."""
        return np.zeros((len(values), 0))

    @property
    def origin(self) -> Origin | None:
        """The published model that it holds, if any."""
        return None

    def for_metadata(self) -> Self:
        """Return the featurizer without what only its graph needs."""
        return type(self)()

    def stored_values(self) -> list[str]:
        """Return phrases for what it keeps of the training data."""
        return []
