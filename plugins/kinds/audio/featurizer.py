"""Columns that name clips, as further inputs of a table."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    Array,
    Column,
    Features,
    Featurizer,
    Feeds,
    FileCell,
    FileCells,
    Grouping,
    Json,
    Port,
    Supervision,
    Table,
    Task,
    Unreadable,
    hashed,
    listing,
    member,
)
from mltk.plugins.kinds.audio.adapter import FILE_SCHEMA, SCRIPT, decode_sent
from mltk.plugins.kinds.audio.decoding import (
    CLIPS,
    INPUTS,
    INSTALL,
    MISSING,
    as_feeds,
    decode,
    fitting_runs,
    has_extra,
    padded_size,
    read_header,
)
from mltk.plugins.kinds.audio.groups import find_grouping
from mltk.plugins.kinds.audio.sketch import BLANK, Outline, outline

if TYPE_CHECKING:
    from mltk.plugins import Value

_CELLS = FileCells(CLIPS, "clip")


@dataclass(frozen=True)
class AudioFeaturizer(Featurizer):
    """One frozen encoder reads every column. `embedding.py` fits it and writes its graph.

    The column `call` is the file's inputs `call`, `call.lengths` and `call.rate`.
    """

    flag = "audio_column"
    order = 1
    sample_size = 6
    script = SCRIPT

    encoder: bytes = b""  # The graph from samples to a vector.
    scaling: bytes = b""  # These two are in safetensors' format.
    projection: bytes = b""

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        found = _CELLS.recognise(column)
        return f"sound, which needs an extra ({INSTALL})" if found and not has_extra() else found

    def port(self, name: str) -> Port:
        return Port(name, "float32", ("batch", f"{name}_samples"))

    @property
    def more_ports(self) -> list[Port]:
        return [
            Port(own, "int64", ("batch",)) for name in self.columns for own in _inputs(name)[1:]
        ]

    def decode(self, column: Column) -> Array:
        return _CELLS.decode(column)

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        if (first := inputs[self.columns[0]]).dtype != object:
            return fitting_runs([first.shape[1]] * len(first))
        sizes = [list(map(_size, inputs[name])) for name in self.columns]
        return fitting_runs(np.sum(sizes, 0).tolist())

    def pack(self, inputs: Feeds) -> Feeds:
        packed: Feeds = {}
        for name in self.columns:
            feeds = as_feeds(_CELLS.opened(inputs[name], decode, MISSING))
            packed |= dict(zip(_inputs(name), feeds.values(), strict=True))
        return packed

    def blank(self, name: str) -> Feeds:
        return dict(zip(_inputs(name), as_feeds([MISSING]).values(), strict=True))

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins import featurizer_runner, fit_embeddings
        from mltk.plugins.kinds.audio import embedding

        files = {c.content for own in inputs.values() for c in own if c.content is not None}
        origin, encoder = embedding.convert(sorted(files), options, supervision.deadline)
        frozen = replace(self, origin=origin, encoder=encoder)
        run = featurizer_runner(
            frozen, lambda own: [frozen._vectors(own, n) for n in self.columns], 0
        )
        scaling, vectors = embedding.standardised(dict(zip(self.columns, run(inputs), strict=True)))
        columns, projection, features = fit_embeddings(vectors, supervision, "clips")
        return replace(frozen, columns=columns, scaling=scaling, projection=projection), features

    def _vectors(self, inputs: Mapping[str, Value], name: str) -> Value:
        from mltk.plugins.kinds.audio import embedding

        scope = f"clip_{self.columns.index(name)}"
        return embedding.add_vectors(self.encoder, scope, *(inputs[own] for own in _inputs(name)))

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins import add_projection
        from mltk.plugins.kinds.audio import embedding

        vectors = [
            embedding.add_scaling(self._vectors(inputs, n), self.scaling) for n in self.columns
        ]
        return add_projection(vectors, self.projection)

    def fingerprints(self, inputs: Feeds) -> Array:
        columns = ([str(own.fingerprint) for own in _outlines(cells)] for cells in inputs.values())
        return hashed(np.array(list(map(" ".join, zip(*columns, strict=True))), object))

    def rough_features(self, inputs: Feeds) -> Array:
        return np.hstack([[own.spectrum for own in _outlines(cells)] for cells in inputs.values()])

    def grouping(self, table: Table, task: Task) -> Grouping | None:
        return find_grouping(table, task)

    def summary(self, kind: str) -> str:
        return f"Clips: {listing(self.columns, 20)}"

    def describe(self, name: str) -> str:
        if name in self.columns:
            return "one channel's samples, at any scale"
        return "its samples a second" if name.endswith(".rate") else "its samples; 0 if missing"

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        return {name: _inputs(name) for name in self.columns}

    def profiled(self, inputs: Feeds) -> Feeds:
        """Each column's seconds, which are missing where its clip is."""
        return {
            name: np.array([_seconds(cell) or np.nan for cell in inputs[name]])
            for name in self.columns
        }

    def controls(self, name: str) -> list[Json]:
        schema = FILE_SCHEMA | {"type": ["string", "null"]}
        return [{"name": name, "type": "clip", "example": None, "schema": schema}]

    def from_json(self, name: str, examples: list[Json]) -> Array:
        sent = [member(example, [name]) for example in examples]
        return np.array([FileCell(clip) for clip in decode_sent(sent, name, optional=True)])


def _inputs(column: str) -> tuple[str, ...]:
    return (column, *(f"{column}.{port.name}" for port in INPUTS[1:]))


def _header(cell: FileCell) -> tuple[int, float]:
    try:
        return (0, 0) if cell.content is None else read_header(cell.content)
    except Unreadable:  # It is named when it is decoded.
        return 0, 0


def _seconds(cell: FileCell) -> float:
    return _header(cell)[1]


def _size(cell: FileCell) -> int:
    return padded_size(*_header(cell))


def _outlines(cells: Array) -> list[Outline]:
    return _CELLS.opened(cells, outline, BLANK)
