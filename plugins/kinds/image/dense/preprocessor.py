"""The way from a photo of any size to the canvas that the network takes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from PIL import Image

from mltk.plugins import (
    FILE,
    PREFIX,
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Port,
    PretrainedPreprocessor,
    ReadOptions,
    Runner,
    Session,
    Task,
    Unreadable,
    as_examples,
    evenly_spaced,
    in_parallel,
    notice,
    path_of,
    printable,
    readable,
    run_in_parts,
)
from mltk.plugins.kinds.image import KIND, ImageOptions, statistics
from mltk.plugins.kinds.image.annotations.inventory import Inventory
from mltk.plugins.kinds.image.annotations.reading import is_set
from mltk.plugins.kinds.image.decoding import read_header, thumbnail
from mltk.plugins.kinds.image.dense import canvas
from mltk.plugins.kinds.image.dense.shape import GREY, DenseShape
from mltk.plugins.kinds.image.pixels import pictures_of
from mltk.plugins.kinds.image.preprocessor import ImagePreprocessor
from mltk.plugins.kinds.image.reader import find_pixel_columns

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_SAMPLE_SIDE = 800


class FewAtOnce(Batching):
    largest = 3

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        return run_in_parts(feeds, run, 2)


@dataclass(frozen=True, kw_only=True)
class DensePreprocessor(ImagePreprocessor):
    SAMPLE: ClassVar[int] = 5
    leading, timed = ("file", "row"), True

    image: DenseShape
    level: str
    background: bool = False  # Whether a photo with no label file shows nothing.

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: ImageOptions, task: Task) -> Self:
        assert task.target and task.level
        if len(options.image_size) > 2:
            raise MltkError("--image-size takes one side, such as 640, or two, such as 480x640.")
        pixels = find_pixel_columns(examples, options, task)
        some = examples.take(rows[evenly_spaced(len(rows), 1000)])
        pictures = pictures_of(some, pixels)
        headers = list(in_parallel(read_header, pictures))
        if not (kept := [n for n, own in enumerate(headers) if not isinstance(own, Unreadable)]):
            raise MltkError(f"None of the photos can be used. {pictures[0]}: {headers[0]}.")
        sizes = np.array([own.upright[::-1] for own in headers if not isinstance(own, Unreadable)])
        wanted = canvas.Wanted.of(task.level, sizes, some.table[task.target].texts()[kept])
        levels = None if examples.items is None else statistics.measure_levels(examples.items, rows)
        if task.pretrained:
            shape = canvas.for_encoder(wanted, len(examples), options.image_size, task)
        else:
            few = pictures[evenly_spaced(len(pictures), 32)]
            scale = statistics.measure(few, replace(options, channels=3), levels)
            shape = canvas.from_scratch(wanted, scale, options.image_size, task)
        return cls(
            image=shape,
            target=task.target,
            layout=tuple(examples.table.cells),
            column=options.image_column,
            pixels=pixels,
            levels=levels,
            level=task.level,
            background=options.unlabelled == "background",
        )

    @property
    def batching(self) -> Batching:
        return FewAtOnce()

    def to_onnx(self) -> onnx.ModelProto:
        return self._graph(scaled=True)

    def _graph(self, *, scaled: bool) -> onnx.ModelProto:
        from mltk.plugins import GraphBuilder, ints, op
        from mltk.plugins.kinds.image import onnx_graph

        graph, shape = GraphBuilder("front"), self.image
        pixels = onnx_graph.with_channels(graph.input(self.inputs[0]), 3)
        whole = np.array([shape.height, shape.width], "f")
        batch, size = pixels.op("Shape", end=1), pixels.op("Shape", start=1, end=3).cast("float32")
        fitted = (size * op("Div", whole, size).op("ReduceMin")).op("Round").op("Max", 1.0)
        sizes = batch.op("Concat", fitted.cast("int64"), ints(3), axis=0)
        resized = pixels.op("Resize", "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
        after = op("Concat", ints(0, 0, 0, 0, 0), (whole - fitted).cast("int64"), ints(0), axis=0)
        padded = resized.op("Pad", after, np.uint8(GREY))
        port = Port(f"{PREFIX}canvas", "uint8", ("batch", shape.height, shape.width, 3))
        graph.output(*(onnx_graph.scale(padded, shape) if scaled else (padded, port)))
        extent = size.op("Concat", fitted, axis=0).op("Expand", batch.op("Concat", ints(4), axis=0))
        graph.output(extent, Port(f"{PREFIX}extent", "float32", ("batch", 4)))
        return graph.model()

    def load(self, examples: Examples) -> Examples:
        """Leave out the photos that cannot be read. The others are decoded when they are needed."""
        pictures = pictures_of(examples, self.pixels)
        tried = readable(lambda picture: thumbnail(picture, 8), pictures, examples.table, "image")
        kept = np.array([position for position, _ in tried])
        return replace(examples.take(kept), items=pictures[kept])

    def transform(self, examples: Examples, target: Array, options: ImageOptions) -> Dataset:
        from mltk.plugins.kinds.image.dense.dataset import DenseDataset

        assert examples.items is not None
        fitting = Session(self._graph(scaled=False).SerializeToString(), threads=1)
        return DenseDataset(examples.items, target, self.image, self.decode, fitting, options)

    def sample(self, examples: Examples) -> Feeds:
        """Return some photos, all at the first one's size, since they are one batch."""
        assert examples.items is not None
        chosen = examples.items[evenly_spaced(len(examples), self.SAMPLE)]
        photos = [Image.fromarray(self.decode(picture)) for picture in chosen]
        photos[0].thumbnail((_SAMPLE_SIDE, _SAMPLE_SIDE))
        return {"image": np.array([np.asarray(photo.resize(photos[0].size)) for photo in photos])}

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Yield the photos and not their masks. Each has a `file` or a `row` to know it by."""
        path, seen = path_of(data), set[Path]()
        parts = self._examples(data, reading, expected)
        if path and is_set(path) and (photos := Inventory.of(path).photos):
            parts = iter([as_examples(path, photos, {FILE: map(printable, photos)})])
        for examples in parts:
            pictures = pictures_of(examples, self.pixels)
            # A table of boxes names a photo once for each.
            if self.level == "box" and all(isinstance(own, Path) for own in pictures):
                first = sorted(
                    {own: n for n, own in enumerate(pictures) if own not in seen}.values()
                )
                seen.update(pictures)
                examples, pictures = examples.take(np.array(first, int)), pictures[first]
            for block in self._blocks(examples.table, pictures):
                yield replace(block, columns=block.columns or {"row": block.table.rows})

    def stream_scored(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        options = ImageOptions(
            image_column=self.column, unlabelled="background" if self.background else "skip"
        )
        task = Task(target=next(iter(expected)))
        examples = KIND.load("reader", self.level)(options, reading, task=task).read(data, expected)
        splits = () if examples.split is None else examples.split
        if part := next((name for name in ("test", "valid") if name in splits), None):
            notice(f"Scoring the photos whose split is '{part}'.")
            examples = examples.take(np.flatnonzero(examples.split == part))
        yield from self._blocks(examples.table, pictures_of(examples, self.pixels))


@dataclass(frozen=True, kw_only=True)
class PretrainedDensePreprocessor(PretrainedPreprocessor, DensePreprocessor):
    pass
