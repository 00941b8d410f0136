"""Reads photos for training: with boxes, with masks, or good ones alone."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from mltk.plugins import (
    FILE,
    LABEL,
    NORMAL,
    Data,
    Example,
    Examples,
    Finder,
    MltkError,
    Sketch,
    Task,
    as_examples,
    counted,
    file_types,
    files_in,
    listing,
    notice,
    path_of,
    printable,
    read_table,
    text_array,
)
from mltk.plugins.kinds.image.annotations import inventory
from mltk.plugins.kinds.image.annotations.reading import has_labels, is_set, read_labelled
from mltk.plugins.kinds.image.decoding import IMAGES
from mltk.plugins.kinds.image.dense.example import shapes
from mltk.plugins.kinds.image.dense.frames import FrameSketch
from mltk.plugins.kinds.image.reader import (
    ImageReader,
    find_file_column,
    find_pixel_columns,
    with_files,
)

_MOST_HELD_OUT = 150  # Photos, unless that is under 3% of them. Each takes the encoder's time.


class DenseReader(ImageReader):
    level: ClassVar[str]
    valid_share: ClassVar[float] = 0.15

    def example(self, task: Task) -> Example:
        return shapes(self.level)

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        parts = inventory.parts_of(path) if (path := path_of(data)) else {}
        if "test" in parts and not has_labels(parts["test"]):
            notice(f"Passed over {parts.pop('test')}, which has no labels.")
        return parts

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        target = self.task.target
        examples = read_labelled(data, self.level, self.reading, self.options, target)
        if target:  # The labels take the place of the table's column that they came from.
            labels = examples.table.cells[str(examples.target)]
            examples.table.cells[examples.table.find(target) or target] = labels
        return examples

    def read_or_sample(self, data: Data, expected: Collection[str], task: Task) -> Examples:
        examples = self.to_learn(self.read(data, expected))
        share = min(self.valid_share, max(0.03, _MOST_HELD_OUT / len(examples)))
        return replace(examples, valid_share=share)

    def to_learn(self, examples: Examples) -> Examples:
        return examples

    def check_unread(self, examples: Examples, task: Task) -> None:
        return

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        return FrameSketch(find_pixel_columns(examples, self.options, task))


class BoxReader(DenseReader):
    level = "box"


class MaskReader(DenseReader):
    level = "pixel"


class GoodReader(DenseReader):
    """A photo's label is its folder's name. Training takes only the good ones."""

    level, valid_share = "density", 0.2

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        return inventory.parts_of(path) if (path := path_of(data)) else {}

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        path, column = path_of(data), self.task.target or LABEL
        if path and is_set(path):
            found = inventory.Inventory.of(path)
            if not found.photos:
                raise MltkError(
                    f"{path} holds no image files, such as .jpg or .png. "
                    f"It has {file_types(files_in(path))}."
                )
            names = (printable(found.label_of(photo)) for photo in found.photos)
            columns = {FILE: map(printable, found.photos), column: names}
            return as_examples(path, found.photos, columns, column)
        table = read_table(data, self.reading, expected)
        examples = with_files(table, find_file_column(table, self.options), Finder(path, IMAGES))
        return replace(examples, target=table.find(column))

    def to_learn(self, examples: Examples) -> Examples:
        table = examples.table
        column = table[self.task.target].name if self.task.target else examples.target
        names = table[column].texts() if column else np.full(len(examples), "good")
        if (good := np.array([is_good(name) for name in names])).any() and not good.all():
            notice(
                f"Learning from the good photos, and not from {counted(sum(~good), 'other')}: "
                f"{listing(dict.fromkeys(names[~good]), 3)}."
            )
            examples = examples.take(np.flatnonzero(good))
        elif len(set(names)) > 1:
            notice(f"Taking all the photos as good: {listing(dict.fromkeys(names), 3)}.")
        examples.table.cells[column or LABEL] = text_array(["good"] * len(examples))
        return replace(examples, target=column or LABEL)


def is_good(label: str) -> bool:
    return bool(NORMAL.fullmatch(label.strip())) or label.lower() in ("0", "false", "no")
