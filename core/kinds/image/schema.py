"""The schema of images, and the way from files to the network's tensor."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, counted, inform, notice
from mltk.core.kinds.image import measuring, sources
from mltk.core.kinds.image.decoding import Picture, Unreadable, decode, in_parallel
from mltk.core.kinds.image.folders import printable
from mltk.core.kinds.image.listings import Finder, file_column
from mltk.core.kinds.image.options import ImageOptions
from mltk.core.kinds.image.pixels import PixelColumns
from mltk.core.kinds.image.shape import ImageShape
from mltk.core.kinds.schema import Block, Examples, Schema, spaced, with_layout
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data, path_of, read_blocks, read_table
from mltk.core.sessions import Session
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    import onnx

    from mltk.core.training.data import Dataset

IN_MEMORY = 2**29  # Bytes. A larger cache is a temporary file, mapped into memory.
_BLOCK = 64  # Images of one size that are answered together,
_BLOCK_BYTES = 2**25  # if they are no larger than this in all.
_NAMED = 10  # Unreadable images that are named, in training.


@dataclass(frozen=True)
class ImageSchema(Schema):
    image: ImageShape
    target: str
    layout: tuple[str, ...]  # The columns of the training data.
    column: str | None = None  # The one among them that names files,
    pixels: PixelColumns | None = None  # or those that hold pixels.

    @classmethod
    def example(cls, task: str) -> Example:
        """The 8x8 digits that scikit-learn ships (Alpaydin and Kaynak, 1998; CC BY 4.0)."""
        from sklearn.datasets import load_digits

        pixels, label = load_digits(return_X_y=True, as_frame=True)
        pixels = (pixels * 255 / 16).round().astype(int)
        if task == "regress":
            return Example("digits", pixels.assign(ink=pixels.mean(axis=1)), {"target": "ink"})
        return Example("digits", pixels.assign(digit=label), {"target": "digit"})

    @classmethod
    def parts(cls, data: Data) -> dict[str, Path]:
        return sources.parts_of(data)

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: ImageOptions, expected: Collection[str]
    ) -> Examples:
        if (examples := sources.read_untabled(data)) is not None:
            sources.check_classes(examples)
            return examples
        table = read_table(data, reading, expected)
        return _listed(table, _file_column(table, options), Finder(path_of(data)))

    @classmethod
    def learn(
        cls, examples: Examples, rows: Array, options: ImageOptions, problem: Problem
    ) -> Self:
        assert problem.target
        pixels = None
        if examples.items is None:
            aside = [name for name in (problem.target, problem.group, problem.order) if name]
            aside += [examples.table[name].name for name in options.drop]
            pixels = PixelColumns.find(examples.table, options.image_shape, aside)
        some = examples.take(rows[spaced(len(rows), measuring.SAMPLE)])
        shape = measuring.measure(_pictures(some, pixels), options)
        column = None if pixels else _file_column(examples.table, options)
        return cls(shape, problem.target, tuple(examples.table.cells), column, pixels)

    def review(self, train: Dataset) -> None:
        inform(f"Images: {self.explain()['image']}; --image-size changes that.")

    @property
    def inputs(self) -> list[Port]:
        return [Port("image", "uint8", ("batch", "height", "width", self.image.channels))]

    @property
    def shape(self) -> ImageShape:
        return self.image

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.image import front

        return front.build(self.inputs[0], self.image, front.resize, front.scale)

    def usable(self, examples: Examples) -> Examples:
        """Decodes and resizes each image once. The items of the result are the cache."""
        from mltk.core.kinds.image import front

        shape, pictures = self.image, _pictures(examples, self.pixels)
        resizing = Session(
            front.build(self.inputs[0], shape, front.resize).SerializeToString(), threads=1
        )

        def resized(picture: Picture) -> Array:
            [pixels] = resizing.run({"image": decode(picture, shape.channels)[None]}).values()
            return pixels

        cache = _allocate((len(examples), shape.height, shape.width, shape.channels))
        kept: list[int] = []
        for position, result in enumerate(in_parallel(resized, pictures)):
            if not isinstance(result, Unreadable):
                cache[len(kept)] = result
                kept.append(position)
            elif position - len(kept) < _NAMED:
                notice(f"Skipped {printable(pictures[position])}: {result}.")
            if position % 10_000 == 9_999 and isinstance(pictures[position], Path):
                inform(f"Decoded {position + 1:,} of {len(examples):,} images.")
        if not kept:
            raise MltkError(
                f"No image is left in a part of {examples.table.source}. Mend those named."
            )
        if (more := len(examples) - len(kept) - _NAMED) > 0:
            notice(f"Skipped {counted(more, 'more image')} that cannot be read.")
        return replace(
            examples, table=examples.table.take(np.array(kept)), items=cache[: len(kept)]
        )

    def dataset(self, examples: Examples, target: Array, options: ImageOptions) -> Dataset:
        from mltk.core.kinds.image import front
        from mltk.core.kinds.image.augment import Augmentation
        from mltk.core.kinds.image.dataset import ImageDataset

        assert examples.items is not None
        scaling = Session(
            front.build(self.inputs[0], self.image, front.scale).SerializeToString(), threads=1
        )
        augment = Augmentation.of(self.image, options, classes=target.dtype.kind == "i")
        return ImageDataset(examples.items, target, scaling, augment)

    def sample(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        return {"image": np.array(examples.items[spaced(len(examples), 48)])}

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        for examples in self._examples(data, reading, expected):
            yield from self._blocks(examples.table, _pictures(examples, self.pixels))

    def _examples(
        self, data: Data, reading: Reading, expected: Collection[str]
    ) -> Iterator[Examples]:
        if (examples := sources.read_untabled(data, self.target)) is not None:
            yield examples
            return
        finder = Finder(path_of(data))
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            if len(table.cells) > 1:
                table = with_layout(table, self.layout, self.target)
            yield _listed(
                table, (self.column and table.find(self.column)) or file_column(table), finder
            )

    def _blocks(self, table: Table, pictures: Array) -> Iterator[Block]:
        """Runs of images of one size. An unreadable image is a block of its own, with no inputs."""
        has_files = pictures.dtype == object and any(isinstance(p, Path) for p in pictures)

        def block(start: int, count: int, feeds: Feeds, error: str = "") -> Block:
            positions, extra = np.arange(start, start + count), {}
            if has_files:
                names = [printable(p) if isinstance(p, Path) else "" for p in pictures[positions]]
                extra = {
                    "file": np.array(names, object),
                    "error": np.array([error] * count, object),
                }
            return Block(table.take(positions), feeds, extra)

        start = 0
        held: list[Array] = []
        for result in in_parallel(lambda picture: decode(picture, self.image.channels), pictures):
            full = len(held) == _BLOCK or sum(pixels.size for pixels in held) > _BLOCK_BYTES
            if held and (full or isinstance(result, Unreadable) or result.shape != held[0].shape):
                yield block(start, len(held), {"image": np.stack(held)})
                start, held = start + len(held), []
            if isinstance(result, Unreadable):
                name = (
                    printable(pictures[start])
                    if isinstance(pictures[start], Path)
                    else f"image {start}"
                )
                notice(f"No answer for {name}: {result}.")
                yield block(start, 1, {}, str(result))
                start += 1
            else:
                held.append(result)
        if held:
            yield block(start, len(held), {"image": np.stack(held)})

    def shown(self, examples: Examples) -> list[str | None]:
        return [self.column or sources.FILE]

    def explain(self) -> dict[str, str]:
        colour = "grey" if self.image.channels == 1 else "RGB"
        size = f"{self.image.height}x{self.image.width}"
        return {"image": f"{colour} pixels of any size, resized to {size}"}


def _file_column(table: Table, options: ImageOptions) -> str | None:
    if options.image_column:
        return table[options.image_column].name
    return file_column(table, [table.find(name) or name for name in options.drop])


def _listed(table: Table, column: str | None, finder: Finder) -> Examples:
    """With the files that the table names as its items, or with none if it holds pixels."""
    if column is None:
        return Examples(table)
    others = [name for name in table.cells if name != column]
    files = sources.as_items([finder.find(cell) for cell in table[column].texts()])
    return Examples(table, files, others[0] if len(others) == 1 else None)


def _pictures(examples: Examples, pixels: PixelColumns | None) -> Array:
    if examples.items is not None:
        return examples.items
    if pixels is None:
        raise MltkError(
            f"{examples.table.source} has no column of image files, and the model was not trained "
            "on a table of pixels. Name a folder of images, or a table of their names."
        )
    return pixels.images(examples.table)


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
