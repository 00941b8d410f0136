"""CVAT's own format, "CVAT for images": one XML file for many photos."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mltk.plugins import MltkError, error_summary
from mltk.plugins.kinds.image.annotations.inventory import Inventory, holds, split_named
from mltk.plugins.kinds.image.annotations.regions import Annotation, Faults, Region, bounds_of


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
    for image in root.iterfind("image"):
        name, split = Path(image.attrib["name"]), split_named(image.get("subset", ""))
        shapes = [shape for shape in image if shape.tag != "tag"]
        if not (photo := inventory.photo_for(Path(split) / name.relative_to(name.anchor))):
            faults.add("Labels with no photo", "They are left out.", path, name.name)
        elif any(shape.tag not in ("box", "polygon") for shape in shapes):
            done = "They are left out; as COCO, CVAT exports its masks too."
            faults.add("Photos with shapes other than boxes and polygons", done, path, name.name)
            yield Annotation(photo, path, usable=False)
        else:
            size = int(image.attrib["width"]), int(image.attrib["height"])
            yield Annotation(photo, path, list(map(_region, shapes)), size, split=split)


def _region(shape: ElementTree.Element) -> Region:
    name = shape.attrib["label"].strip()
    if shape.tag == "polygon":
        outline = [list(map(float, shape.attrib["points"].replace(";", ",").split(",")))]
        return Region(name, bounds_of(outline), outline)
    start, end = np.array([[shape.attrib[a + c] for a in "xy"] for c in ("tl", "br")], float)
    angle = math.radians(float(shape.get("rotation", 0)))  # About its centre.
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    centre, reach = (start + end) / 2, np.array([[cos, sin], [sin, cos]]) @ (end - start) / 2
    return Region(name, (*(centre - reach).tolist(), *(centre + reach).tolist()))
