"""A table with a row for each box."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mltk.plugins import Array, Finder, MltkError, Table, read_numbers
from mltk.plugins.kinds.image.annotations.inventory import Inventory, holds, split_named
from mltk.plugins.kinds.image.annotations.regions import Annotation, Region
from mltk.plugins.kinds.image.decoding import IMAGES

_FORMS = {  # The names of the four columns, less any spaces, underscores and "bbox".
    "corners": (
        "xmin|x1|x0|left|minx",
        "ymin|y1|y0|top|miny",
        "xmax|x2|right|maxx",
        "ymax|y2|bottom|maxy",
    ),
    "centre": (
        "xcent(er|re)|cent(er|re)x|cx|xc",
        "ycent(er|re)|cent(er|re)y|cy|yc",
        "w|width",
        "h|height",
    ),
    "corner": ("x|xmin|x1|left", "y|ymin|y1|top", "w|width", "h|height"),
}
_CLASS = "(class|label|category)(name)? name prediction object (class|label|category)id"  # In turn.
_FILE = "(file|image|img|photo)(name|id|path)?|path"


def files(inventory: Inventory) -> list[Path]:
    heading = rb"(?im)^(?=.*\b(x[_ ]?(min|cent|1)|bbox_x))(?=.*\b(y[_ ]?(min|cent|1)|bbox_y))"
    return [path for path in inventory.ending(".csv", ".tsv") if holds(path, heading)]


def _find(table: Table, pattern: str) -> str | None:
    keys = {name: _key(name) for name in table.cells}
    # `bbox_width` is the box's, where `width` beside it is the photo's.
    for prefix in ("b?box", ""):
        for name, key in keys.items():
            if re.fullmatch(f"{prefix}({pattern})", key):
                return name
    return None


def _box_columns(table: Table) -> tuple[str, list[str]] | None:
    for form, patterns in _FORMS.items():
        if len(names := [*{_find(table, p): 0 for p in patterns if _find(table, p)}]) == 4:
            return form, list(map(str, names))
    return None


def has_boxes(table: Table) -> bool:
    """Say whether the columns' names leave no doubt. An x and a width may be a photo's own."""
    found = _box_columns(table)
    return bool(found and (found[0] != "corner" or re.search("(?i)box|min", found[1][0])))


def is_class_column(name: str) -> bool:
    return bool(re.fullmatch(_CLASS.replace(" ", "|"), _key(name)))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def photo_column(table: Table, found: str | None) -> str:
    if (name := found or _find(table, _FILE)) is None:
        raise MltkError(f"{table.source} names no photos. Name their column with --image-column.")
    return name


def read(table: Table, photos: str, path: Path | None, target: str | None) -> Iterator[Annotation]:
    """Yield each photo's boxes. A row with no box says that its photo has none."""
    if (found := _box_columns(table)) is None:
        raise MltkError(
            f"{table.source} has no columns of boxes. Name them xmin, ymin, xmax and ymax; or x, "
            "y, width and height."
        )
    boxes = _corners(found[0], np.stack([read_numbers(table[n]).checked() for n in found[1]], 1))
    given = np.asarray(~np.isnan(boxes).all(1))
    if len(partial := np.flatnonzero(given & np.isnan(boxes).any(1))):
        raise table[photos].fault(partial[0], "has a box that lacks some of its four numbers.")
    named = (_find(table, pattern) for pattern in _CLASS.split(" "))
    classes = (target and table.find(target)) or next((n for n in named if n and n != photos), None)
    names = table[classes].texts() if classes else np.full(len(table), "object")
    if classes and len(unnamed := np.flatnonzero(given & (names == ""))):
        raise table[classes].fault(unnamed[0], "is missing, and every box needs a class.")
    sides = [_find(table, f"(image|img)?{side}") for side in ("width", "height")]
    stated = [read_numbers(table[n]).values for n in sides if n and n not in found[1]]
    splits = table["split"].texts() if table.find("split") else np.full(len(table), "")
    relative = bool(given.any() and np.abs(boxes[given]).max() <= 1.01)

    finder, cells, annotations = (
        Finder(path, IMAGES),
        table[photos].texts(),
        dict[str, Annotation](),
    )
    for row, cell in enumerate(cells):
        if cell not in annotations:
            known = len(stated) == 2 and all(side[row] > 0 for side in stated)
            size = (int(stated[0][row]), int(stated[1][row])) if known else None
            source, split = path or Path("the data"), split_named(splits[row])
            annotations[cell] = Annotation(finder.find(cell), source, [], size, relative, split)
        if given[row]:
            annotations[cell].regions.append(Region(str(names[row]), tuple(boxes[row].tolist())))
    yield from annotations.values()


def _corners(form: str, numbers: Array) -> Array:
    first, second = numbers[:, :2], numbers[:, 2:]
    if form == "centre":
        return np.hstack([first - second / 2, first + second / 2])
    return numbers if form == "corners" else np.hstack([first, first + second])
