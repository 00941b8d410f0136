"""What every format's labels are read into, and the faults that are found on the way."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import listing, notice, printable
from mltk.plugins.kinds.image.decoding import Header, turned_points

Size = tuple[int, int]  # The width and the height.
_SLACK = 1.5  # Pixels by which rounding may put a box past an edge.


@dataclass(frozen=True)
class Region:
    """One object."""

    name: str
    box: tuple[float, ...]  # x1, y1, x2, y2
    outline: Any = None  # As COCO has it: polygons `[x, y, x, y, ...]`, or run lengths.
    crowd: bool = False  # Whether it is many objects, which count neither way.


@dataclass(frozen=True)
class Annotation:
    """One photo's labels."""

    photo: Path
    source: Path  # The file that holds them.
    regions: list[Region] = field(default_factory=list)
    size: Size | None = None  # Of the photo that they were drawn on, if the file says.
    relative: bool = False  # Whether coordinates run from 0 to 1.
    split: str = ""
    usable: bool = True  # Or else its label file is at fault, as has been said.


class Faults:
    """Gathers what is wrong with a set's labels, to count each fault and name its first files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, what: str, done: str, *files: Path | str) -> None:
        """Note one case of a fault: a plural phrase, and a sentence on what was `done` about it."""
        short = (
            file.relative_to(self._root) if self._root in Path(file).parents else file
            for file in map(Path, dict.fromkeys(files))
        )
        self._files[what, done].append(": ".join(map(printable, short)))

    def report(self) -> None:
        for (what, done), files in self._files.items():
            notice(f"{what}: {len(files):,}, in {listing(dict.fromkeys(files), 5)}. {done}")

    def about(self, annotation: Annotation, what: str, done: str) -> None:
        source, photo = annotation.source, annotation.photo
        self.add(what, done, source, *([] if source.stem == photo.stem else [photo.name]))


def orientation_of(annotation: Annotation, header: Header, faults: Faults) -> int | None:
    """Return the EXIF turn that the labels still need, or None if they are of another photo."""
    size, upright = annotation.size or header.upright, header.upright
    if header.orientation > 1:
        what = "Photos that EXIF turns"
        corners = np.array([region.box[2:] for region in annotation.regions]).reshape(-1, 2)
        fits_stored, fits_upright = (
            (corners <= np.add(own, _SLACK)).all() for own in (header.stored, upright)
        )
        if annotation.size and not _in_proportion(size, upright):
            # Some tools state the stored size, and yet show the photo upright.
            if _in_proportion(size, header.stored) and (fits_stored or not fits_upright):
                faults.about(annotation, what, "Their labels were made unturned, and now turn too.")
                return header.orientation
            size = upright if size == header.stored else size
        elif not annotation.size or _in_proportion(header.stored, upright):
            if not (annotation.relative or fits_upright) and fits_stored:
                faults.about(annotation, what, "Their labels were made unturned, and now turn too.")
                return header.orientation
            done = "Their labels do not say which way up they are, and are taken as upright."
            faults.about(annotation, what, done)
    if not _in_proportion(size, upright):
        what = "Photos of other proportions than their labels"
        faults.about(annotation, what, "They are left out.")
        return None
    if size != upright:
        faults.about(annotation, "Photos of another size than their labels", "Those are scaled.")
    return 1


def _in_proportion(size: Size, other: Size) -> bool:
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(size) + max(other)


def drawn_size(annotation: Annotation, header: Header, orientation: int) -> Size:
    """Return the size of the picture in whose pixels the labels are."""
    own = header.upright if orientation == 1 else header.stored
    return annotation.size if annotation.size and _in_proportion(annotation.size, own) else own


def upright_boxes(annotation: Annotation, header: Header, faults: Faults) -> list[Region] | None:
    """Return the boxes in the upright photo's pixels, or None if the photo cannot be used."""
    if (orientation := orientation_of(annotation, header, faults)) is None:
        return None
    scale = (1, 1) if annotation.relative else drawn_size(annotation, header, orientation)
    regions = {}
    for region in annotation.regions:
        shares = turned_points(np.reshape(region.box, (2, 2)) / scale, orientation)
        corners = np.sort(shares * header.upright, axis=0)
        inside = corners.clip(0, header.upright).round(2)
        if not (np.diff(corners, axis=0) > 0).all():
            faults.about(annotation, "Boxes with no area", "They are left out.")
        elif not (np.diff(inside, axis=0) > 0).all():
            # The object is somewhere else in the photo, and would be learnt as background.
            faults.about(annotation, "Boxes outside their photo", "Those photos are left out.")
            return None
        else:
            if np.abs(inside - corners).max() > _SLACK:
                faults.about(annotation, "Boxes past their photo's edge", "They are cut to it.")
            if (key := (region.name, tuple(inside.ravel().tolist()))) in regions:
                faults.about(annotation, "Boxes that are listed twice", "Each counts once.")
            regions[key] = replace(region, box=key[1])
    return [regions[key] for key in sorted(regions)]


def bounds_of(polygons: list[list[float]]) -> tuple[float, ...]:
    points = np.concatenate(polygons).reshape(-1, 2)
    return (*points.min(0).tolist(), *points.max(0).tolist())


def is_shaped(outline: Any) -> bool:
    """Say whether an outline tells more than its box does."""
    if not isinstance(outline, list):
        return bool(outline)
    return any(len(set(polygon[::2])) > 2 or len(set(polygon[1::2])) > 2 for polygon in outline)
