"""Pascal VOC's format: an XML file a photo."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from mltk.plugins import error_summary
from mltk.plugins.kinds.image.annotations.inventory import Inventory, holds
from mltk.plugins.kinds.image.annotations.regions import Annotation, Faults, Region

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def files(inventory: Inventory) -> list[Path]:
    return [path for path in inventory.ending(".xml") if holds(path, rb"<annotation[ >]")]


def read(inventory: Inventory, paths: list[Path], faults: Faults) -> Iterator[Annotation]:
    for photo, path in inventory.paired(paths, faults):
        try:
            root = ElementTree.parse(path)
            regions = [
                Region(_text(each, "name"), tuple(_number(each, f"bndbox/{c}") for c in _CORNERS))
                for each in root.iterfind("object")
            ]
            stated = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
            width, height = (int(float(side or 0)) for side in stated)
        except (ElementTree.ParseError, ValueError) as error:
            cause = f"{path} ({error_summary(error)})"
            faults.add("Label files that cannot be read", "Their photos are left out.", cause)
            yield Annotation(photo, path, usable=False)
        else:
            yield Annotation(photo, path, regions, (width, height) if width and height else None)


def _text(element: ElementTree.Element, tag: str) -> str:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"an object has no {tag}")
    return text


def _number(element: ElementTree.Element, tag: str) -> float:
    if not math.isfinite(value := float(_text(element, tag).replace(",", "."))):
        raise ValueError(f"{tag} is {value}")
    return value
