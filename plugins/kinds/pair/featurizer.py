"""Pairs of columns as a further input: what is stored of them, and how their cells decode."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    Array,
    Column,
    DateInput,
    Features,
    Featurizer,
    Feeds,
    Json,
    Port,
    Supervision,
    Table,
    Task,
    hashed,
    quoted,
)
from mltk.plugins.kinds.hashing import chained, hash_texts
from mltk.plugins.kinds.pair.columns import Comparison, find, overlap
from mltk.plugins.kinds.table.adapter import control, typical
from mltk.plugins.kinds.table.fields import DateField, NumberField, units_of
from mltk.plugins.kinds.table.inputs import featurizer_runner
from mltk.plugins.kinds.text.in_table.featurizer import TextFeaturizer, text_batches, text_lengths

if TYPE_CHECKING:
    from mltk.plugins import Value


@dataclass(frozen=True)
class PairFeaturizer(Featurizer):
    """A compared column is read only against its partner, so that the sides can be swapped."""

    decodes_requests = True
    order = 2

    comparison: Comparison = field(default_factory=Comparison)

    @classmethod
    def claim(
        cls, table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
    ) -> Self | None:
        if not (found := find(table, names, rows, options, task)):
            return None
        own = tuple(name for pair in found.pairs for name in pair.names)
        return cls(found, columns=own)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.comparison.numbering

    @functools.cached_property
    def _fields(self) -> dict[str, NumberField | DateField]:
        return {own.name: own for pair in self.comparison.pairs for own in pair.fields}

    def port(self, name: str) -> Port:
        own = self._fields.get(name)
        dtype = own.dtype if isinstance(own, NumberField) else "float64"
        return Port(name, dtype if own else "string", ("batch",))

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        return {own.name: own.date_input for pair in self.comparison.pairs for own in pair.dates}

    @property
    def units(self) -> dict[str, str]:
        return units_of(self._fields.values())

    def decode(self, column: Column) -> Array:
        return (self._fields.get(column.name) or TextFeaturizer()).decode(column)

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        return text_batches(inputs)

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.pair import fitting  # It imports onnx.

        def run(build: fitting.Build) -> list[Array]:
            return featurizer_runner(self, build)(inputs)

        fitted, features = fitting.fit_transform(self.comparison, inputs, run, supervision, options)
        origin = fitted.published.origin if fitted.published else None
        return replace(self, comparison=fitted, origin=origin), features

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.pair import fitting

        return fitting.to_onnx(self.comparison, inputs)

    def for_metadata(self) -> Self:
        own = self.comparison
        return replace(self, comparison=Comparison(own.pairs, own.numbering, own.symmetric))

    def stored_values(self) -> list[str]:
        own = self.comparison
        alone = own.alone.stored_values() if own.alone else []
        return ["how common compared words and letters are, by hash", *alone] if own.texts else []

    def fingerprints(self, inputs: Feeds) -> Array:
        """A pair is the twin of itself with the sides swapped."""
        hashes = {n: (hashed if n in self._fields else hash_texts)(v) for n, v in inputs.items()}
        left, right = (
            functools.reduce(chained, [hashes[pair.names[side]] for pair in self.comparison.pairs])
            for side in (0, 1)
        )
        return (
            chained(left, right)
            if not self.comparison.symmetric
            else np.asarray(hashed(left) + hashed(right))
        )

    def rough_features(self, inputs: Feeds) -> Array:
        pairs = [pair.names for pair in self.comparison.pairs if not pair.fields]
        overlaps = [list(map(overlap, inputs[a], inputs[b])) for a, b in pairs]
        return np.reshape(overlaps, (len(pairs), len(inputs[self.columns[0]]))).T

    def summary(self, kind: str) -> str:
        pairs = (" with ".join(map(quoted, pair.names)) for pair in self.comparison.pairs)
        return f"Compared: {', '.join(pairs)}. --text reads a column by itself."

    def describe(self, name: str) -> str:
        return (self._fields.get(name) or TextFeaturizer()).description

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        return {pair.title: pair.names for pair in self.comparison.pairs}

    def profiled(self, inputs: Feeds) -> Feeds:
        """Numbers and dates themselves, the lengths of texts, and how much two texts overlap."""
        values = {n: v if n in self._fields else text_lengths(v) for n, v in inputs.items()}
        titles = (pair.title for pair in self.comparison.pairs if not pair.fields)
        return values | dict(zip(titles, self.rough_features(inputs).T, strict=True))

    def controls(self, name: str) -> list[Json]:
        own = self._fields.get(name)
        return [control(own) | {"example": typical(own)}] if own else super().controls(name)
