"""The way from files to the network's tensor."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, Self

import numpy as np

from mltk.plugins import (
    DISCRETE,
    Array,
    Block,
    Data,
    Examples,
    Feeds,
    Finder,
    MltkError,
    Port,
    Preprocessor,
    ReadOptions,
    Session,
    Table,
    Task,
    Unreadable,
    evenly_spaced,
    file_column,
    in_parallel,
    notice,
    path_of,
    printable,
    read_blocks,
    readable,
    with_layout,
)
from mltk.plugins.kinds.image import ImageOptions, sources, statistics
from mltk.plugins.kinds.image.decoding import IMAGES, MAX_PIXELS, Levels, Picture, decode
from mltk.plugins.kinds.image.pixels import PixelColumns, pictures_of
from mltk.plugins.kinds.image.reader import find_file_column, find_pixel_columns, with_files
from mltk.plugins.kinds.image.shape import ImageShape

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset
    from mltk.plugins.kinds.image.onnx_graph import Stage

IN_MEMORY = 2**29  # Bytes. A larger cache is a temporary file, mapped into memory.
_BLOCK = 64  # Images of one size that are answered together,
_BLOCK_BYTES = 2**25  # if they are no larger than this in all.


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    SAMPLE: ClassVar[int] = 48  # Images that an export is verified on.

    image: ImageShape
    target: str
    layout: tuple[str, ...]  # The columns of the training data.
    column: str | None = None  # The one among them that names files,
    pixels: PixelColumns | None = None  # or those that hold pixels.
    levels: Levels | None = None  # Black and white, if training had images of over 8 bits.

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: ImageOptions, task: Task) -> Self:
        assert task.target
        pixels = find_pixel_columns(examples, options, task)
        if pixels is None and options.image_shape:
            raise MltkError("--image-shape is for a table of pixels. For files, use --image-size.")
        some = examples.take(rows[evenly_spaced(len(rows), statistics.SAMPLE)])
        levels = None if examples.items is None else statistics.measure_levels(examples.items, rows)
        shape = cls.measure(pictures_of(some, pixels), options, task, levels)
        column = None if pixels else find_file_column(examples.table, options)
        return cls(shape, task.target, tuple(examples.table.cells), column, pixels, levels)

    @classmethod
    def measure(
        cls, pictures: Array, options: ImageOptions, task: Task, levels: Levels | None
    ) -> ImageShape:
        return statistics.measure(pictures, options, levels)

    @property
    def resize(self) -> Stage:
        from mltk.plugins.kinds.image import onnx_graph

        return onnx_graph.resize

    @property
    def inputs(self) -> list[Port]:
        return [Port("image", "uint8", ("batch", "height", "width", "channels"))]

    @property
    def shape(self) -> ImageShape:
        return self.image

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.image import onnx_graph

        stages = onnx_graph.to_colours, self.resize, onnx_graph.scale
        return onnx_graph.build(self.inputs[0], self.image, *stages)

    def _session(self, stage: Stage) -> Session:
        from mltk.plugins.kinds.image import onnx_graph

        graph = onnx_graph.build(self.inputs[0], self.image, stage)
        return Session(graph.SerializeToString(), threads=1)

    def decode(self, picture: Picture | BinaryIO, most: int = MAX_PIXELS) -> Array:
        """Return one image as the exported file takes it, if it has no more than `most` pixels."""
        return decode(picture, self.image.channels, most, self.levels)

    def load(self, examples: Examples) -> Examples:
        """Decode and resize each image once. The items of the result are the cache."""
        shape, pictures = self.image, pictures_of(examples, self.pixels)
        resizing = self._session(self.resize)

        def resized(picture: Picture) -> Array:
            [pixels] = resizing.run({"image": self.decode(picture)[None]}).values()
            return pixels

        cache = _allocate((len(examples), shape.height, shape.width, shape.channels))
        kept: list[int] = []
        for position, pixels in readable(resized, pictures, examples.table, "image"):
            cache[len(kept)] = pixels
            kept.append(position)
        return replace(examples.take(np.array(kept)), items=cache[: len(kept)])

    def transform(self, examples: Examples, target: Array, options: ImageOptions) -> Dataset:
        from mltk.plugins.kinds.image import onnx_graph
        from mltk.plugins.kinds.image.augment import Augmentation
        from mltk.plugins.kinds.image.dataset import ImageDataset

        assert examples.items is not None
        augment = Augmentation.of(self.image, options, classes=examples.target_type in DISCRETE)
        return ImageDataset(examples.items, target, self._session(onnx_graph.scale), augment)

    def sample(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        return {"image": np.array(examples.items[evenly_spaced(len(examples), self.SAMPLE)])}

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        for examples in self._examples(data, reading, expected):
            yield from self._blocks(examples.table, pictures_of(examples, self.pixels))

    def _examples(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Examples]:
        if (examples := sources.read_untabled(data, self.target)) is not None:
            yield examples
            return
        finder = Finder(path_of(data), IMAGES)
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            if len(table.cells) > 1:
                table = with_layout(table, self.layout, self.target)
            column = (self.column and table.find(self.column)) or file_column(table, IMAGES)
            yield with_files(table, column, finder)

    def _blocks(self, table: Table, pictures: Array) -> Iterator[Block]:
        """Yield runs of images of one size. An unreadable one is a block alone, with no inputs."""
        has_files = pictures.dtype == object and any(isinstance(p, Path) for p in pictures)

        def block(start: int, count: int, feeds: Feeds, error: str = "") -> Block:
            positions, extra = np.arange(start, start + count), {}
            if has_files:
                names = [printable(p) if isinstance(p, Path) else "" for p in pictures[positions]]
                extra = {"file": np.array(names, object), "error": np.full(count, error, object)}
            return Block(table.take(positions), feeds, extra)

        start = 0
        held: list[Array] = []
        for result in in_parallel(self.decode, pictures):
            full = len(held) == _BLOCK or sum(pixels.size for pixels in held) > _BLOCK_BYTES
            if held and (full or isinstance(result, Unreadable) or result.shape != held[0].shape):
                yield block(start, len(held), {"image": np.stack(held)})
                start, held = start + len(held), []
            if isinstance(result, Unreadable):
                picture = pictures[start]
                name = printable(picture) if isinstance(picture, Path) else f"image {start}"
                notice(f"No answer for {name}: {result}.")
                yield block(start, 1, {}, str(result))
                start += 1
            else:
                held.append(result)
        if held:
            yield block(start, len(held), {"image": np.stack(held)})


def _allocate(shape: tuple[int, ...]) -> Array:
    if math.prod(shape) <= IN_MEMORY:
        return np.empty(shape, np.uint8)
    with tempfile.TemporaryFile() as file:  # It has no name, so even a kill leaves nothing behind.
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < math.prod(shape):
            raise MltkError(
                f"The resized images need {math.prod(shape) / 1e9:.1f} GB in {folder}. Set TMPDIR "
                "to a disk with more room, or lower --image-size."
            )
        return np.memmap(file, np.uint8, "w+", shape=shape)
