"""CVAT's own format, "CVAT for images": one XML file for many photos."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mltk.plugins import MltkError, error_summary
from mltk.plugins.kinds.image.annotations.inventory import Inventory, holds, split_named
from mltk.plugins.kinds.image.annotations.regions import Annotation, Faults, Region, Size, bounds_of
from mltk.plugins.kinds.image.decoding import MAX_PIXELS


def files(inventory: Inventory) -> list[Path]:
    return [path for path in inventory.ending(".xml") if holds(path, rb"<annotations>\s*<")]


def read(inventory: Inventory, paths: list[Path], faults: Faults) -> Iterator[Annotation]:
    for path in paths:
        try:
            yield from _read(inventory, path, faults)
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise MltkError(f"{path} is not a whole CVAT file ({error_summary(error)}).") from error


def _read(inventory: Inventory, path: Path, faults: Faults) -> Iterator[Annotation]:
    root = ElementTree.parse(path)
    if root.find("track") is not None:
        raise MltkError(f"{path} is in CVAT's format for video. Export as 'CVAT for images'.")
    # A project's photos lie in a folder for each subset, and these may be only one of those.
    folders = {name for photo in inventory.photos for name in photo.parent.parts}
    subsets = folders & {image.get("subset") for image in root.iterfind("image")}
    for image in root.iterfind("image"):
        name, subset = Path(image.attrib["name"]), image.get("subset", "")
        if subsets and subset not in subsets:
            continue
        shapes = [shape for shape in image if shape.tag != "tag"]
        photo = inventory.photo_for(Path(subset) / name.relative_to(name.anchor))
        if not photo or (subsets and subset not in photo.parts):
            faults.add("Labels with no photo", "They are left out.", path, name.name)
        elif any(shape.tag not in ("box", "polygon", "mask") for shape in shapes):
            what = "Photos with shapes other than boxes, polygons and masks"
            faults.add(what, "They are left out.", path, name.name)
            yield Annotation(photo, path, usable=False)
        else:
            size = int(image.attrib["width"]), int(image.attrib["height"])
            regions = [_region(shape, size) for shape in shapes]
            yield Annotation(photo, path, regions, size, split=split_named(subset))


def _brushed(name: str, shape: ElementTree.Element, size: Size) -> Region:
    """CVAT's runs go along the rows of the object's box, and COCO's down the photo's columns."""
    left, top, width, height = (int(shape.attrib[n]) for n in ("left", "top", "width", "height"))
    runs = np.array(shape.attrib["rle"].split(","), int)
    if runs.sum() != width * height or width * height > MAX_PIXELS:
        raise ValueError("a mask's run lengths do not fill its box")
    x, y = np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(height, width).T.nonzero()
    places = (x + left) * size[1] + y + top
    changes = np.setxor1d(places, places + 1)
    counts = np.diff(changes, prepend=0, append=math.prod(size)).tolist()
    return Region(name, (left, top, left + width, top + height), {"counts": counts})


def _region(shape: ElementTree.Element, size: Size) -> Region:
    name = shape.attrib["label"].strip()
    if shape.tag == "mask":
        return _brushed(name, shape, size)
    if shape.tag == "polygon":
        outline = [list(map(float, shape.attrib["points"].replace(";", ",").split(",")))]
        return Region(name, bounds_of(outline), outline)
    start, end = np.array([[shape.attrib[a + c] for a in "xy"] for c in ("tl", "br")], float)
    angle = math.radians(float(shape.get("rotation", 0)))  # About its centre.
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    centre, reach = (start + end) / 2, np.array([[cos, sin], [sin, cos]]) @ (end - start) / 2
    return Region(name, (*(centre - reach).tolist(), *(centre + reach).tolist()))
