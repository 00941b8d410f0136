"""Reads images for training: folders, IDX files, listings and tables of pixels."""

from collections.abc import Collection
from pathlib import Path

from mltk.plugins import (
    Data,
    Example,
    Examples,
    Finder,
    Level,
    MltkError,
    Reader,
    Sketch,
    Table,
    Task,
    as_items,
    command_line,
    file_column,
    file_columns,
    listing,
    notice,
    path_of,
    quoted,
    read_blocks,
    read_table,
    unread_columns,
)
from mltk.plugins.kinds.image import ImageOptions, idx, sources
from mltk.plugins.kinds.image.annotations.box_table import has_boxes, is_class_column
from mltk.plugins.kinds.image.annotations.reading import is_set, level_of
from mltk.plugins.kinds.image.decoding import IMAGES
from mltk.plugins.kinds.image.pixels import PixelColumns
from mltk.plugins.kinds.image.sketch import ImageSketch

_LABELS = {"box": "boxes", "pixel": "masks"}


class ImageReader(Reader):
    def example(self, task: Task) -> Example:
        """Return the 8x8 digits that scikit-learn ships (Alpaydin and Kaynak, 1998; CC BY 4.0)."""
        from sklearn.datasets import load_digits

        pixels, label = load_digits(return_X_y=True, as_frame=True)
        pixels = (pixels * 255 / 16).round().astype(int)
        if task.target_type == "continuous":
            return Example("digits", pixels.assign(ink=pixels.mean(axis=1)), {"target": "ink"})
        return Example("digits", pixels.assign(digit=label), {"target": "digit"})

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        path = path_of(data)
        return (idx.parts_of(path) or IMAGES.parts(path)) if path and path.is_dir() else {}

    def implied_level(self, data: Data) -> Level | None:
        """Know boxes, masks, and good photos alone."""
        path = path_of(data)
        if path and is_set(path):
            return level_of(path)
        if (path and not path.is_file()) or sources.is_untabled(data):
            return None
        table = next(read_blocks(data, self.reading))
        target = self.task.target and table.find(self.task.target)
        boxed = has_boxes(table) and file_columns(table, IMAGES)
        return "box" if boxed and (not target or is_class_column(target)) else None

    def recognise(self, data: Data) -> Level | None:
        """Know folders of images, IDX files, and tables that name image files or pixels."""
        if level := self.implied_level(data):
            return level
        if (path := path_of(data)) and path.is_dir():
            return "example" if idx.parts_of(path) or any(IMAGES.files_in(path)) else None
        if path and idx.is_idx(path):
            return "example"
        table = next(read_blocks(data, self.reading))
        if sum(name.lower().startswith("pixel") for name in table.cells) >= 64:
            return "example"
        dropped = [table.find(name) or name for name in self.options.drop]
        if not (names := file_columns(table, IMAGES, dropped)):
            return None
        # With no --target, one of the others is that.
        others = unread_columns(
            table, [*names, *dropped, *self.task.aside, self.task.group, self.task.order]
        )
        if len(names) > 1 or len(others) > (not self.task.target):
            return None  # They are photos beside a table's columns.
        first = next(filter(None, table[names[0]].texts()))
        found = len(table.cells) == 2 or Finder(path, IMAGES).find(first).is_file()
        return "example" if found else None

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        path = path_of(data)
        if path and is_set(path) and (what := _LABELS.get(level_of(path) or "")):
            raise MltkError(
                f"{path} holds photos with {what}, which cnn and auto learn from, with no --task. "
                "For one answer an image, put the images in a folder for each class."
            )
        if (examples := sources.read_untabled(data)) is not None:
            otherwise = "To find defects, with good photos alone, pass --task score."
            IMAGES.check_classes(examples, otherwise)
            return examples
        table = read_table(data, self.reading, expected)
        return with_files(
            table, find_file_column(table, self.options), Finder(path_of(data), IMAGES)
        )

    def check_unread(self, examples: Examples, task: Task) -> None:
        table = examples.table
        files = None if examples.items is None else find_file_column(table, self.options)
        if files is None:
            return
        unread = unread_columns(
            table, [files, *task.aside, task.group, task.order, *self.options.drop]
        )
        if unread and not self.options.image_column:
            column = command_line(files)
            raise MltkError(
                f"{table.source} has images in {quoted(files)}, and also {listing(unread)}. To "
                "learn from both, train auto, trees or mlp on it as a table. For the images alone, "
                f"pass --image-column {column}."
            )
        if unread:
            notice(f"Learning from the images alone, and not from {listing(unread)}.")

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        return ImageSketch(find_pixel_columns(examples, self.options, task))


def find_pixel_columns(
    examples: Examples, options: ImageOptions, task: Task
) -> PixelColumns | None:
    """Return the columns that hold the images, or None if they are files."""
    if examples.items is not None:
        return None
    aside = [name for name in (*task.aside, task.group, task.order) if name]
    aside += [examples.table[name].name for name in options.drop]
    return PixelColumns.find(examples.table, options.image_shape, aside)


def find_file_column(table: Table, options: ImageOptions) -> str | None:
    if options.image_column:
        return table[options.image_column].name
    return file_column(table, IMAGES, [table.find(name) or name for name in options.drop])


def with_files(table: Table, column: str | None, finder: Finder) -> Examples:
    """Return examples whose items are the files that the table names, if it names any."""
    if column is None:
        return Examples(table)
    others = [name for name in table.cells if name != column]
    files = as_items([finder.find(cell) for cell in table[column].texts()])
    return Examples(table, files, others[0] if len(others) == 1 else None)
