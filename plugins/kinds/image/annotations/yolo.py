"""YOLO's format: a text file a photo, with a class number and shares of the size on each line."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mltk.plugins import MltkError, files_in, notice
from mltk.plugins.kinds.image.annotations.inventory import (
    YAML,
    Inventory,
    holds,
    read_text,
    read_yaml,
)
from mltk.plugins.kinds.image.annotations.regions import Annotation, Faults, Region, bounds_of

_LINE = rb"\A(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t,;]+-?[\d.]+(e-?\d+)?){4}"
_NAMES = r"(_?classes|labels|class_names|_darknet)\.(txt|labels)|.*\.names"
_SNIFFED = 50


def files(inventory: Inventory) -> list[Path]:
    texts = inventory.ending(".txt")
    named = [path for path in texts if inventory.photo_for(path)]
    some = [path for path in named if path.stat().st_size][:_SNIFFED]
    if not (any(holds(path, _LINE) for path in some) or (named and not some)):
        return []
    own = set(named)
    return [path for path in texts if path in own or holds(path, _LINE)]


def read(inventory: Inventory, paths: list[Path], faults: Faults) -> Iterator[Annotation]:
    lines = {pair: _lines(pair[1]) for pair in inventory.paired(paths, faults)}
    names = _names(inventory, {int(line[0]) for own in lines.values() for line in own})
    poses = any("kpt_shape" in read_yaml(path) for path in inventory.ending(*YAML))
    for (photo, path), own in lines.items():
        if not names or all(int(line[0]) in names for line in own):
            regions = [_region(names.get(int(n), str(int(n))), rest, poses) for n, *rest in own]
            yield Annotation(photo, path, regions, relative=True)
        else:
            what = f"Label files with a class beyond the {len(names):,} that have names"
            faults.add(what, "Their photos are left out.", path)
            yield Annotation(photo, path, usable=False)


def _lines(path: Path) -> list[list[float]]:
    lines = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        # Between spaces, a comma is a decimal mark.
        spaced = line.replace(",", ".") if re.search(r"\d\s+\d", line) else line
        if not (words := re.findall(r"[^\s,;]+", spaced.partition("#")[0])):
            continue
        try:
            values = list(map(float, words))
        except ValueError:
            values = []
        if len(values) < 5 or not (values[0].is_integer() and math.isfinite(sum(values))):
            raise MltkError(
                f"{path}, line {number}: expected a class number, and then the centre and the "
                "size of a box, as in `0 0.5 0.5 0.2 0.3`, or the corners of a polygon."
            )
        lines.append(values)
    return lines


def _region(name: str, values: list[float], poses: bool) -> Region:
    if len(values) >= 6 and not (len(values) % 2 or poses or 2 in values):  # 2 is a visible joint.
        return Region(name, bounds_of([values]), [values])
    x, y, width, height = values[:4]  # Any more are a score or a pose.
    return Region(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _names(inventory: Inventory, used: set[int]) -> dict[int, str]:
    """Return each class's name by its number, or nothing if no file names them."""
    path, names = listed_names(inventory)
    if names and 0 not in used and inventory.root != inventory.folder:
        # This part may just lack the first class and the last.
        others = [p for p in files_in(inventory.root) if p.suffix == ".txt" and holds(p, _LINE)]
        used = used | {int(line[0]) for other in others for line in _lines(other)}
    if names and min(names) == 0 and 0 not in used and max(used, default=0) == len(names):
        notice(f"The classes are numbered from 1, so 1 is read as the first name in {path}.")
        return {number + 1: name for number, name in names.items()}
    return names


def listed_names(inventory: Inventory) -> tuple[Path | None, dict[int, str]]:
    """Return the file that names the classes, and each name by its number."""
    for path in sorted(inventory.ending(*YAML), key=lambda own: not own.name.startswith("data")):
        if isinstance(names := read_yaml(path).get("names"), list):
            return path, dict(enumerate(map(str, names)))
        if isinstance(names, dict) and all(map(str.isdigit, names)):
            return path, {int(number): str(name) for number, name in names.items()}
    if (listed := inventory.named(_NAMES)) is None:
        return None, {}
    return listed, dict(enumerate(filter(None, map(str.strip, read_text(listed).splitlines()))))
