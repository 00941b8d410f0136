"""A table's further inputs: its columns that hold another kind of data, such as text."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from mltk.plugins import (
    KINDS,
    Array,
    Batching,
    Column,
    Featurizer,
    Feeds,
    Runner,
    Source,
    Table,
    text_array,
)
from mltk.plugins.kinds.table.shape import Number


@dataclass(frozen=True)
class InputField:
    """One such column."""

    name: str
    kind: str
    featurizer: Featurizer

    def decode(self, column: Column) -> Array:
        return self.featurizer.decode(column)

    @property
    def description(self) -> str:
        return self.featurizer.description

    @functools.cached_property
    def missing(self) -> Any:
        """What the file takes for an empty cell."""
        empty = Table(Source(Path()), {self.name: text_array([""])}, np.arange(1))
        return self.decode(empty[self.name])[0]


@dataclass(frozen=True)
class FurtherInputs:
    """All the columns of one kind, as they are stored. They have no `numbers` until fitted."""

    kind: str
    columns: tuple[str, ...]
    state: dict[str, Any] = field(default_factory=dict)  # The fields of the kind's featurizer.
    numbers: tuple[Number, ...] = ()

    @functools.cached_property
    def featurizer(self) -> Featurizer:
        kind = KINDS[self.kind]
        fitted: Featurizer = msgspec.convert(self.state, kind.resolve(kind.featurizer or ""))
        return fitted

    @functools.cached_property
    def fields(self) -> tuple[InputField, ...]:
        return tuple(InputField(name, self.kind, self.featurizer) for name in self.columns)

    def holding(self, featurizer: Featurizer, numbers: tuple[Number, ...] = ()) -> Self:
        changed = replace(self, state=msgspec.to_builtins(featurizer), numbers=numbers)
        vars(changed)["featurizer"] = featurizer
        return changed


@dataclass(frozen=True)
class NestedBatching(Batching):
    """Cuts batches as small as each of several inputs needs them."""

    each: Sequence[Batching]

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        for batching in self.each:
            run = functools.partial(batching.run, run=run)
        return super().run(feeds, run)
