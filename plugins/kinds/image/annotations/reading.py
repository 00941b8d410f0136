"""From a labelled set, in any format, to examples with their labels in one column of JSON.

A cell of boxes is a list of `[class, x1, y1, x2, y2, is a crowd]`, in the upright photo's pixels.
A cell of a mask has that photo's "size", any EXIF "orientation" that the mask still needs, and
either a "file" with the "names" of its values, or "regions" and the size they were "drawn" at.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    FILE,
    NORMAL,
    Data,
    Examples,
    Finder,
    MltkError,
    ReadOptions,
    Table,
    Unreadable,
    as_examples,
    as_items,
    file_columns,
    in_parallel,
    path_of,
    printable,
    read_table,
    silenced,
    text_array,
)
from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.annotations import box_table, coco, cvat, voc, yolo
from mltk.plugins.kinds.image.annotations.inventory import (
    YAML,
    Inventory,
    parts_of,
    read_text,
    split_named,
)
from mltk.plugins.kinds.image.annotations.regions import (
    Annotation,
    Faults,
    drawn_size,
    is_shaped,
    orientation_of,
    upright_boxes,
)
from mltk.plugins.kinds.image.decoding import IMAGES, Header, read_header

COLUMNS = {"box": "boxes", "pixel": "mask"}  # Of the labels, at each level.
_FORMATS = (coco, voc, cvat, yolo)
Cell = Callable[[Annotation, Header, Faults], Any]  # None leaves the photo out.


def is_set(path: Path) -> bool:
    """Say whether a path stands for a folder of photos, and is not a table."""
    return path.is_dir() or path.suffix.lower() in YAML or coco.is_coco(path)


def level_of(path: Path) -> str | None:
    """Return "box", "pixel", or "density" for good photos alone, if a set is laid out so."""
    inventory = Inventory.of(parts_of(path).get("data", path))
    if not inventory.photos:
        return None
    if all(NORMAL.fullmatch(inventory.label_of(photo)) for photo in inventory.photos):
        return "density"
    if inventory.masks and not voc.files(inventory):
        return "pixel"
    # Class folders may come with boxes too, but not as YOLO and CVAT lay those out.
    as_yolo = inventory.splits or any("labels" in own.parts for own in inventory.ending(".txt"))
    if len(inventory.classes) > 1 and path.is_dir() and not (as_yolo or cvat.files(inventory)):
        return None
    outlines = _outlines(path, inventory)
    return None if not outlines else "pixel" if all(outlines) else "box"


def has_labels(path: Path) -> bool:
    inventory = Inventory.of(path)
    return any(map(inventory.photo_for, inventory.masks)) or bool(_outlines(path, inventory))


def _outlines(path: Path, inventory: Inventory) -> list[bool]:
    """Say of each of the first objects whether it has an outline that is more than its box."""
    with silenced():
        labelled = _annotations(path, inventory, Faults(path), ReadOptions(), None)
        return list(islice((is_shaped(own.outline) for a in labelled for own in a.regions), 500))


def read_labelled(
    data: Data, level: str, reading: ReadOptions, options: ImageOptions, target: str | None
) -> Examples:
    """Read photos with their labels. In a table, `target` names the classes or the masks."""
    path = path_of(data)
    cell: Cell = _boxes_cell if level == "box" else _regions_cell
    if path is None or not is_set(path):
        return _read_table(read_table(data, reading), path, level, target, options.image_column)
    inventory = Inventory.of(path)
    faults = Faults(inventory.root)
    if masked := level == "pixel" and inventory.masks:
        paired = inventory.paired(inventory.masks, faults)
        annotations: Iterable[Annotation] = (Annotation(*pair) for pair in paired)
        cell = _mask_cell(_value_names(inventory))
    else:
        annotations = _annotations(path, inventory, faults, reading, target)
    found: dict[Path, Annotation] = {}
    for annotation in annotations:
        found.setdefault(annotation.photo, annotation)
    if not found:
        faults.report()
        wanted = "COCO, YOLO, Pascal VOC or CVAT" if level == "box" else "masks, or COCO polygons"
        raise MltkError(
            f"{path} has no photo with labels. They are read as {wanted}, from the same folder or "
            "from one beside it, such as labels/, annotations/ or masks/."
        )
    for photo in () if coco.is_coco(path) else inventory.photos:
        if photo not in found and options.unlabelled == "background" and not masked:
            found[photo] = Annotation(photo, photo)
        elif photo not in found:
            mend = "" if masked else " If they show nothing, pass --unlabelled background."
            faults.add("Photos with no labels", f"They are left out.{mend}", photo)
    splits = inventory.listed_splits()
    listed = [replace(a, split=splits.get(photo, a.split)) for photo, a in found.items()]
    return _as_examples(path, listed, level, cell, faults)


def _annotations(
    path: Path, inventory: Inventory, faults: Faults, reading: ReadOptions, target: str | None
) -> Iterator[Annotation]:
    """Yield the labels in the first format that the set has."""
    if coco.is_coco(path):
        yield from coco.read(inventory, [path], faults)
        return
    for each in _FORMATS:
        if files := each.files(inventory):
            yield from each.read(inventory, files, faults)
            return
    files = box_table.files(inventory)
    own = {photo.resolve(): photo for photo in (inventory.photos if files else ())}
    for file in files:
        table, split = read_table(file, reading), split_named(file.stem) if files[1:] else ""
        for listed in box_table.read(table, _photo_column(table, None), file, target):
            if photo := own.get(listed.photo.resolve()):  # The table may list other parts too.
                yield replace(listed, photo=photo, split=listed.split or split)
            elif not listed.photo.exists():
                faults.add("Labels with no photo", "They are left out.", file, listed.photo.name)


def _photo_column(table: Table, named: str | None, aside: Collection[str] = ()) -> str:
    found = table[named].name if named else next(iter(file_columns(table, IMAGES, aside)), None)
    return box_table.photo_column(table, found)


def _read_table(
    table: Table, path: Path | None, level: str, target: str | None, image_column: str | None
) -> Examples:
    """Read a table of boxes, one of photos and their masks, or one that has the cells already."""
    column, faults = COLUMNS[level], Faults(path.parent if path else Path())
    finder = Finder(path, IMAGES)
    if table.find(column) and re.match(r'\[(\[\s*"|\])|\{', table[column].texts()[0]):
        names = file_columns(table, IMAGES, [column])
        items = [finder.find(cell) for cell in table[names[0]].texts()] if names else []
        return Examples(table, as_items(items) if items else None, column, "annotation")
    cell: Cell = _boxes_cell
    if level == "box":
        photos = _photo_column(table, image_column)
        annotations = list(box_table.read(table, photos, path, target))
    else:
        masks = [name for name in file_columns(table, IMAGES, ()) if name != image_column]
        masks.sort(key=lambda name: name == target or bool(re.search("(?i)mask|seg|label", name)))
        if len(masks) + bool(image_column) < 2:
            raise MltkError(f"{table.source} must name a photo and its mask in each row.")
        photos = _photo_column(table, image_column, masks[-1:])
        pairs = zip(table[photos].texts(), table[masks[-1]].texts(), strict=True)
        annotations = [Annotation(finder.find(photo), finder.find(mask)) for photo, mask in pairs]
        cell = _mask_cell(_value_names(Inventory.of(path.parent)) if path else {})
    examples = _as_examples(path or Path("the data"), annotations, level, cell, faults)
    # Other columns stay, as their photo's first row has them, for --group, --by and --keep.
    found = list(map(finder.find, table[photos].texts()))
    first = {photo: row for row, photo in reversed(list(enumerate(found)))}
    assert examples.items is not None
    own = table.take(np.array([first[photo] for photo in examples.items]))
    return replace(examples, table=Table(own.source, own.cells | examples.table.cells, own.rows))


def _as_examples(
    origin: Path, annotations: list[Annotation], level: str, cell: Cell, faults: Faults
) -> Examples:
    usable = (each for each in annotations if each.usable)
    ordered, kept, cells = sorted(usable, key=lambda a: (a.photo.name, a.photo)), [], []
    for each, header in zip(
        ordered, in_parallel(read_header, (a.photo for a in ordered)), strict=True
    ):
        if isinstance(header, Unreadable):
            what = "Photos that cannot be read" if each.photo.exists() else "Labels with no photo"
            faults.add(what, "They are left out.", each.photo)
        elif (value := cell(each, header, faults)) is not None:
            kept.append(each)
            cells.append(json.dumps(value, ensure_ascii=False))
    faults.report()
    if not kept:
        raise MltkError(f"No photo of {origin} is left. Mend what is named above.")
    photos, column = [each.photo for each in kept], COLUMNS[level]
    examples = as_examples(origin, photos, {FILE: map(printable, photos)})
    examples.table.cells[column] = text_array(cells)
    splits = np.array([each.split or "train" for each in kept], object)
    split = splits if "train" in splits and len(set(splits)) > 1 else None
    return replace(examples, target=column, target_type="annotation", split=split)


def _boxes_cell(annotation: Annotation, header: Header, faults: Faults) -> Any:
    regions = upright_boxes(annotation, header, faults)
    return regions and [[region.name, *region.box, int(region.crowd)] for region in regions]


def _regions_cell(annotation: Annotation, header: Header, faults: Faults) -> Any:
    if not all(region.outline for region in annotation.regions):
        faults.about(annotation, "Photos with a box that has no outline", "They are left out.")
        return None
    if (orientation := orientation_of(annotation, header, faults)) is None:
        return None
    drawn = drawn_size(annotation, header, orientation)
    regions = [(region.name, region.outline) for region in annotation.regions]
    if annotation.relative:
        regions = [
            (name, [(np.reshape(own, (-1, 2)) * drawn).ravel().tolist() for own in outline])
            for name, outline in regions
        ]
    return {"size": header.upright, "orientation": orientation, "drawn": drawn, "regions": regions}


def _mask_cell(names: dict[str, str]) -> Cell:
    def cell(annotation: Annotation, header: Header, faults: Faults) -> Any:
        try:
            size = read_header(annotation.source).upright
        except Unreadable:
            faults.add("Masks that cannot be read", "Their photos are left out.", annotation.source)
            return None
        if (orientation := orientation_of(replace(annotation, size=size), header, faults)) is None:
            return None
        file = printable(annotation.source.resolve())
        return {"size": header.upright, "orientation": orientation, "file": file, "names": names}

    return cell


def _value_names(inventory: Inventory) -> dict[str, str]:
    """Return the classes by their numbers, such as "2", or by their colours, such as "#00ff00"."""
    if path := inventory.named(r"label_?(map|colou?rs)\.txt"):
        names = {}
        for line in read_text(path).splitlines():
            if match := re.match(r"\s*([^#].*?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)", line):
                names["#{:02x}{:02x}{:02x}".format(*map(int, match.groups()[1:]))] = match[1]
        if names:
            return names
    if path := inventory.named(r"_classes\.csv"):  # Roboflow's: a heading, then "0, background".
        return dict(re.findall(r"(?m)^\s*(\d+)\s*,\s*(.*\S)", read_text(path)))
    return {str(number): name for number, name in yolo.listed_names(inventory)[1].items()}
