"""Pairs of columns as a further input: what is stored of them, and how their cells decode."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    Array,
    Column,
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
from mltk.plugins.kinds.pair import columns
from mltk.plugins.kinds.table.adapter import control, typical
from mltk.plugins.kinds.table.fields import DateField, NumberField
from mltk.plugins.kinds.text.in_table.featurizer import TextFeaturizer, text_batches, text_lengths
from mltk.plugins.kinds.text.published import PublishedEncoder

if TYPE_CHECKING:
    from mltk.plugins import Value


@dataclass(frozen=True)
class PairFeaturizer(Featurizer):
    """A compared column is read only against its partner, so that the sides can be swapped."""

    decodes_requests = True
    order = 2

    pairs: tuple[columns.Pair, ...] = ()
    numbering: tuple[str, ...] = ()
    symmetric: bool = True
    letters: str = ""  # The alphabet of the texts.
    frequencies: bytes = b""  # As `overlap.py` has them.
    published: PublishedEncoder | None = None
    weights: bytes = b""  # The encoder's, in safetensors' format.

    @classmethod
    def claim(
        cls, table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
    ) -> Self | None:
        if not (found := columns.find(table, names, rows, options, task)):
            return None
        own = tuple(name for pair in found.pairs for name in pair.names)
        return cls(found.pairs, found.numbering, found.alike, columns=own)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.numbering

    @functools.cached_property
    def _fields(self) -> dict[str, NumberField | DateField]:
        return {field.name: field for pair in self.pairs for field in pair.fields}

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name not in self._fields)

    def port(self, name: str) -> Port:
        field = self._fields.get(name)
        dtype = field.dtype if isinstance(field, NumberField) else "float64"
        return Port(name, dtype if field else "string", ("batch",))

    def decode(self, column: Column) -> Array:
        return (self._fields.get(column.name) or TextFeaturizer()).decode(column)

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        return text_batches(inputs)

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.pair import fitting  # It imports onnx.

        return fitting.fit_transform(self, inputs, supervision, options)

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.pair import fitting

        return fitting.to_onnx(self, inputs)

    def for_metadata(self) -> Self:
        return replace(self, letters="", frequencies=b"", published=None, weights=b"")

    def stored_values(self) -> list[str]:
        return ["how common the compared words and letters are, by hash"] if self.texts else []

    def fingerprints(self, inputs: Feeds) -> Array:
        """A pair is the twin of itself with the sides swapped."""
        hashes = {n: (hashed if n in self._fields else hash_texts)(v) for n, v in inputs.items()}
        left, right = (
            functools.reduce(chained, [hashes[pair.names[side]] for pair in self.pairs])
            for side in (0, 1)
        )
        return (
            chained(left, right) if not self.symmetric else np.asarray(hashed(left) + hashed(right))
        )

    def rough_features(self, inputs: Feeds) -> Array:
        pairs = [pair.names for pair in self.pairs if not pair.fields]
        overlaps = [list(map(columns.overlap, inputs[a], inputs[b])) for a, b in pairs]
        return np.reshape(overlaps, (len(pairs), len(inputs[self.columns[0]]))).T

    def summary(self, kind: str) -> str:
        return (
            f"Compared: {', '.join(f'{quoted(p.left)} with {quoted(p.right)}' for p in self.pairs)}"
        )

    def describe(self, name: str) -> str:
        return (self._fields.get(name) or TextFeaturizer()).description

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        return {pair.title: pair.names for pair in self.pairs}

    def profiled(self, inputs: Feeds) -> Feeds:
        """Numbers and dates themselves, the lengths of texts, and how much two texts overlap."""
        values = {n: v if n in self._fields else text_lengths(v) for n, v in inputs.items()}
        titles = (pair.title for pair in self.pairs if not pair.fields)
        return values | dict(zip(titles, self.rough_features(inputs).T, strict=True))

    def controls(self, name: str) -> list[Json]:
        field = self._fields.get(name)
        return [control(field) | {"example": typical(field)}] if field else super().controls(name)
