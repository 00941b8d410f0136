"""COCO's format: one JSON file for many photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from mltk.plugins import MltkError
from mltk.plugins.kinds.image.annotations.inventory import Inventory, holds, read_text, split_named
from mltk.plugins.kinds.image.annotations.regions import Annotation, Faults, Region, bounds_of


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | dict[str, Any] | None = None
    iscrowd: bool | int | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []


def is_coco(path: Path) -> bool:
    """A table in JSON may have a `category_id` too, but is not one object with COCO's lists."""
    lists = rb'"(images|annotations|categories)"\s*:\s*\[\s*\{'
    marks = rb"\A(\xef\xbb\xbf)?\s*\{", rb'"(category_id|supercategory)"', lists
    return path.suffix.lower() == ".json" and all(holds(path, mark) for mark in marks)


def files(inventory: Inventory) -> list[Path]:
    """Return the files, those of a split first. COCO's own keypoints repeat its boxes."""
    found = list(filter(is_coco, inventory.ending(".json")))
    found = [path for path in found if "keypoints" not in path.name] or found
    return sorted(found, key=lambda path: not split_named(path.stem))


def read(inventory: Inventory, paths: list[Path], faults: Faults) -> Iterator[Annotation]:
    for path in paths:
        try:
            listed = msgspec.json.decode(read_text(path), type=_File, strict=False)
        except msgspec.DecodeError as error:
            raise MltkError(f"{path} is not a whole COCO file: {error}.") from error
        names = _names(listed, path, faults)
        regions: dict[str, list[Region]] = {str(image.id): [] for image in listed.images}
        for each in listed.annotations:
            if str(each.image_id) not in regions:
                faults.add("Objects of an image that is not listed", "They are left out.", path)
            elif region := _region(each, names[each.category_id]):
                regions[str(each.image_id)].append(region)
            else:
                faults.add("Objects with no box", "They are left out.", path)
        for image in listed.images:
            name = Path(image.file_name.replace("\\", "/"))
            # Its own folders and name tell which of several photos of one name is meant.
            if photo := inventory.photo_for(path.with_suffix("") / name.relative_to(name.anchor)):
                size = (
                    (int(image.width), int(image.height)) if image.width and image.height else None
                )
                split = split_named(path.stem) if len(paths) > 1 else ""
                yield Annotation(photo, path, regions[str(image.id)], size, split=split)
            else:
                faults.add("Labels with no photo", "They are left out.", path, name.name)


def _names(listed: _File, path: Path, faults: Faults) -> dict[int, str]:
    """Return each category's name, by the id that its objects have."""
    names = {own.id: str(own.name).strip() or str(own.id) for own in listed.categories}
    used = {each.category_id for each in listed.annotations}
    if used <= names.keys():
        return names
    for shift in (1, -1):
        if {number + shift for number in used} <= names.keys():
            what = "Files whose objects and categories count from different numbers"
            faults.add(what, f"The objects' ids are read with {shift:+}.", path)
            return {number - shift: name for number, name in names.items()}
    raise MltkError(
        f"{path} has objects of the category {min(used - names.keys())}, which it does not list. "
        'Add it to "categories".'
    )


def _region(each: _Object, name: str) -> Region | None:
    outline: Any = each.segmentation or None
    if isinstance(outline, list):
        polygons: Any = outline if isinstance(outline[0], list) else [outline]
        outline = [own for own in polygons if len(own) >= 6 and not len(own) % 2] or None
    if each.bbox and len(each.bbox) >= 4:
        x, y, width, height = each.bbox[:4]
        return Region(name, (x, y, x + width, y + height), outline, bool(each.iscrowd))
    if isinstance(outline, list):
        return Region(name, bounds_of(outline), outline, bool(each.iscrowd))
    return None
