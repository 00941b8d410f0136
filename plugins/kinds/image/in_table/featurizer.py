"""Columns that name photos: which they are, and the way from a cell or a request to pixels."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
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
    Json,
    MltkError,
    Port,
    Session,
    Supervision,
    Task,
    check_limit,
    counted,
    inform,
    listing,
    notice,
)
from mltk.plugins.encoders.hub import INSTALL, has_extra
from mltk.plugins.kinds.hashing import chained, hash_rows
from mltk.plugins.kinds.image.adapter import decode_sent
from mltk.plugins.kinds.image.decoding import IMAGES, decode, thumbnail
from mltk.plugins.kinds.records import member
from mltk.plugins.kinds.table.inputs import featurizer_runner

if TYPE_CHECKING:
    from mltk.plugins import Value

MAX_SENT = 256  # Photos in a request, of which each takes about a tenth of a second.
_PHOTOS, _ROWS = 32, 128  # In a batch: different photos, and rows that may share them.
_CELLS = FileCells(IMAGES, "photo")
_SIDE = 8  # Of a thumbnail.


@dataclass(frozen=True)
class PhotoFeaturizer(Featurizer):
    """One frozen encoder reads every column. `vectors.py` fits it and writes its graph."""

    flag = "image_column"
    description = "grey, RGB or RGBA pixels of any size; black if missing"
    order = 1
    sample_size = 6  # The encoder reads each several times over.
    script = Path(__file__).parents[1] / "page.js"

    side: tuple[int, int] = (0, 0)  # The height and the width that the encoder takes.
    resizing: bytes = b""  # The graph from any pixels to those, with which the file begins too.
    encoder: bytes = b""  # The graph from them to a vector.
    projection: bytes = b""  # In safetensors' format.

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        if (found := _CELLS.recognise(column)) is not True:
            return found
        repeated = 2 * len(column.distinct[0]) <= column.present().sum()
        if repeated and (options.try_pretrained is False or not has_extra()):
            return False  # They will do as categories.
        if not has_extra():
            return f"photos, which need an extra ({INSTALL})"
        if options.try_pretrained is False and not options.pretrained:
            return (
                "photos, which only a pretrained encoder reads (--image-column names one to keep)"
            )
        return True

    def port(self, name: str) -> Port:
        return Port(name, "uint8", ("batch", f"{name}_height", f"{name}_width", f"{name}_channels"))

    def decode(self, column: Column) -> Array:
        return _CELLS.decode(column)

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        """The graph encodes a photo once, however many rows in turn have it."""
        start, held = 0, set[tuple[int, int]]()
        keys = [list(map(_identity, values)) for values in inputs.values()]
        for row, own in enumerate(zip(*keys, strict=True)):
            held.update(enumerate(own))
            if row > start and (len(held) > _PHOTOS or row - start == _ROWS):
                yield slice(start, row)
                start, held = row, set(enumerate(own))
        yield slice(start, None)

    def pack(self, inputs: Feeds) -> Feeds:
        """Photos of several sizes cannot be stacked, so each is resized as the file would."""
        photos = [photo for values in inputs.values() for photo in values]
        pixels = np.stack(_CELLS.opened(photos, self._resized, np.zeros((*self.side, 3), np.uint8)))
        return dict(zip(inputs, np.split(pixels, len(inputs)), strict=True))

    def _resized(self, picture: Any) -> Array:
        [resized] = self._session.run({"image": decode(picture, 3)[None]}).values()
        pixels: Array = resized[0]
        return pixels

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.resizing, threads=1)

    def blank(self, name: str) -> Feeds:
        return {name: np.zeros((1, 1, 1, 3), np.uint8)}

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins import fit_embeddings
        from mltk.plugins.kinds.image.in_table import vectors

        count = len({p for values in inputs.values() for p in values if p.content is not None})
        try:
            found = vectors.convert(options.pretrained, count, supervision.deadline)
        except MltkError as error:
            assert supervision.beside is not None
            if options.pretrained or options.image_column or not supervision.beside.size:
                raise
            notice(f"Left out the photos of {listing(self.columns)}. {error}")
            return replace(self, columns=()), []
        frozen = replace(self, **found._asdict())
        inform(f"Reading {counted(count, 'photo')} with {found.origin}.")

        def build(values: Mapping[str, Value]) -> list[Value]:
            return vectors.add_vectors(found.resizing, found.encoder, [*values.values()])

        encoded = dict(
            zip(inputs, featurizer_runner(frozen, build, threads=0)(inputs), strict=True)
        )
        columns, projection, features = fit_embeddings(encoded, supervision, "photos")
        return replace(frozen, columns=columns, projection=projection), features

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins import add_projection
        from mltk.plugins.kinds.image.in_table import vectors

        own = vectors.add_vectors(self.resizing, self.encoder, [*inputs.values()])
        return add_projection(own, self.projection)

    def for_metadata(self) -> Self:
        return replace(self, encoder=b"", projection=b"")

    def fingerprints(self, inputs: Feeds) -> Array:
        hashes = (hash_rows(_thumbnails(values).view(np.uint64)) for values in inputs.values())
        return functools.reduce(chained, hashes)

    def rough_features(self, inputs: Feeds) -> Array:
        return np.hstack(
            [
                _thumbnails(v).reshape(len(v), 4, -1, 3).mean(2).reshape(len(v), -1)
                for v in inputs.values()
            ]
        )

    def summary(self, kind: str) -> str:
        return f"Photos: {listing(self.columns, 20)}"

    def profiled(self, inputs: Feeds) -> Feeds:
        """Each column's brightness, which is missing where its photo is."""
        means = {name: _thumbnails(values).mean(1) for name, values in inputs.items()}
        return {name: np.where(own > 0, own, np.nan) for name, own in means.items()}

    def controls(self, name: str) -> list[Json]:
        schema = {"type": ["string", "null"], "contentEncoding": "base64"}
        return [{"name": name, "type": "photo", "example": None, "schema": schema}]

    def from_json(self, name: str, examples: list[Json]) -> Array:
        check_limit((len(examples) - 1) * len(self.columns) + 1, MAX_SENT, "photos or more")
        sent = [member(example, [name]) for example in examples]
        pixels = decode_sent(sent, name, lambda file, room: decode(file, 3, room), optional=True)
        return np.array([FileCell(None if own is None else self._resized(own)) for own in pixels])


def _identity(photo: FileCell | Array) -> int:
    """Return a number that copies of a photo share, and that other photos seldom have."""
    return id(photo) if isinstance(photo, FileCell) else hash(photo[::16, ::16].tobytes())


def _thumbnails(photos: Array) -> Array:  # -> uint8 [rows, 3 * _SIDE**2]
    blank = np.zeros(3 * _SIDE**2, np.uint8)
    return np.stack(_CELLS.opened(photos, lambda path: thumbnail(path, _SIDE).ravel(), blank))
