"""Sorts a folder's files into photos, masks and label files, and finds its parts."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mltk.plugins import MltkError, error_summary, files_in, is_data
from mltk.plugins.kinds.image.annotations.regions import Faults
from mltk.plugins.kinds.image.folders import images_in, is_image, part_named, subfolders

_PHOTOS = re.compile(
    r"(jpe?g|png|(train|val|valid|test)[_ -]?)?(images?|imgs?|photos|frames)(_dir)?|leftimg8bit"
    r"|inputs?|originals?",
    re.IGNORECASE,
)
_LABELS = re.compile(
    r"(.*[_ -])?(masks?|labels?|annotations?|ann_dir|segmentation.*|segs?|gt|gtfine|trimaps"
    r"|ground.?truths?|anns?|targets?|xmls?|imagesets)",
    re.IGNORECASE,
)
_MASK_FILE = re.compile(r"(.+)[_ .-](mask|seg|segmentation|gt|label)", re.IGNORECASE)
_ROLE = re.compile(  # Words by which a photo's name may differ from its label's.
    r"(?<![a-z])(mask|seg|segmentation|gt|label|annotation|image|img|leftimg8bit|gtfine_labelids)"
    r"(?![a-z])|[_ .-]"
)
GOOD = re.compile(r"good|normal|ok|okay|pass|nominal|no[_ -]?defects?|defect[_ -]?free", re.I)
YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Inventory:
    """A folder's photos, with the files in it and beside it that may hold their labels."""

    folder: Path
    root: Path  # The folder above it that holds all those.
    photos: list[Path]
    masks: list[Path]
    others: list[Path]

    @staticmethod
    def of(folder: Path) -> "Inventory":
        root, files = folder, list(files_in(folder))
        for root, beside in _surroundings(folder):  # noqa: B007
            files += beside
        images = [path for path in files if is_image(path)]
        masks = _masks_among(images, root)
        return Inventory(
            folder,
            root,
            [path for path in images if path not in masks and folder in path.parents],
            sorted(path for path in masks if "segmentationobject" not in str(path.parent).lower()),
            sorted(set(files) - set(images)),
        )

    @property
    def classes(self) -> set[str]:
        """The names of the photos' folders that may be classes."""
        names = {path.parent.name for path in self.photos if path.parent != self.folder}
        return {name for name in names if not (_PHOTOS.fullmatch(name) or part_named(name))}

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.others if path.suffix.lower() in suffixes]

    def named(self, pattern: str) -> Path | None:
        """Return the file of such a name that is nearest to the photos."""
        found = (path for path in self.others if re.fullmatch(pattern, path.name, re.IGNORECASE))
        return max(found, key=lambda path: len(path.parts), default=None)

    def paired(self, labels: Iterable[Path], faults: Faults) -> Iterator[tuple[Path, Path]]:
        """Yield each photo with the label file of its name."""
        taken = set()
        for label in labels:
            if (photo := self.photo_for(label)) is None or photo in taken:
                faults.add("Label files with no photo", "They are left out.", label)
            else:
                taken.add(photo)
                yield photo, label

    def photo_for(self, named: Path) -> Path | None:
        """Return the photo that a path names, but for its suffix and its folders."""
        stem = named.stem.casefold()
        keys = (stem, named.name.casefold(), f"/{_ROLE.sub('', stem)}")
        photos = next((self._by_stem[key] for key in keys if key in self._by_stem), [])
        if len(photos) < 2:
            return photos[0] if photos else None
        context = _context(named)
        likeness = [(len(context & _context(p)), p.name == named.name) for p in photos]
        best = max(likeness)
        return photos[likeness.index(best)] if likeness.count(best) == 1 else None

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.photos:
            stem = path.stem.casefold()
            index[stem].append(path)
            index[f"/{_ROLE.sub('', stem)}"].append(path)
        return dict(index)

    def listed_splits(self) -> dict[Path, str]:
        """Return the split of each photo that a list such as `ImageSets/Main/val.txt` names."""
        splits = {}
        for path in self.ending(".txt"):
            if re.fullmatch(r"train|val|valid|test", path.stem.lower()) and not self.photo_for(
                path
            ):
                for line in filter(None, map(str.strip, read_text(path).splitlines())):
                    if photo := self.photo_for(Path(line.replace("\\", "/"))):
                        splits[photo] = split_named(path.stem)
        return splits


def split_named(name: str) -> str:
    """Return "train", "valid", "test" or "" for the name of a file or a folder."""
    return (part_named(name) or "").replace("data", "train")


def _context(path: Path) -> set[str]:
    return {part_named(name) or name.casefold() for name in path.parent.parts}


def _surroundings(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder above one such as `train/images`, with its files that may be labels."""
    part, inner = None, folder
    for _ in range(3):
        names = (own := inner.absolute().resolve()).name, own.parent.name
        if not (part_named(names[0]) or any(map(_PHOTOS.fullmatch, names))):
            return
        part, above = part or part_named(names[0]), inner.parent if inner.name else own.parent
        files = []
        for entry in filter(is_data, sorted(above.iterdir())):
            if not entry.is_dir():
                files += [] if is_image(entry) else [entry]
            elif entry != inner and _LABELS.fullmatch(entry.name):
                files += files_in(entry)
        yield above, [path for path in files if _is_for(part, path.relative_to(above))]
        inner = above


def _is_for(part: str | None, path: Path) -> bool:
    """Say whether a file beside a part's folder may be about that part, and not another."""
    whole_set = path.suffix.lower() in (".json", ".csv")
    names = path.parts if whole_set else path.parts[:-1]
    return part is None or {*map(part_named, names)} <= {part, None}


def _masks_among(images: list[Path], root: Path) -> set[Path]:
    """Return those in a folder beside `images`, or that are named after other images."""
    folders = {
        above for path in {path.parent for path in images} for above in (path, *path.parents)
    }
    folders = {folder for folder in folders if root in folder.parents}
    holding = {f.parent for f in folders if _PHOTOS.fullmatch(f.name) or part_named(f.name)}
    of_masks = {f for f in folders if f.parent in holding and _LABELS.fullmatch(f.name)}
    masks = {path for path in images if not of_masks.isdisjoint(path.parents)}
    # Among classes `mask` and `no_mask`, a file 7_mask.png has no 7.png.
    stems = {path.stem for path in images}
    named = {p for p in images if (match := _MASK_FILE.fullmatch(p.stem)) and match[1] in stems}
    return masks or (named if 3 * len(named) > len(images) else set())


def home_of(path: Path) -> Path:
    """Return the folder of the set that a folder, a `data.yaml` or a COCO file stands for."""
    if not path.is_dir():
        return path.parent.parent if _LABELS.fullmatch(path.parent.name) else path.parent
    # Unpacking an archive leaves a wrapper.
    while len(inner := list(filter(is_data, path.iterdir()))) == 1 and inner[0].is_dir():
        if part_named(inner[0].name) or GOOD.fullmatch(inner[0].name):
            break
        path = inner[0]
    return path


def parts_of(path: Path) -> dict[str, Path]:
    """Return the folders of photos under "data", "valid" and "test", if the set has such."""
    if not (path.is_dir() or path.suffix.lower() in YAML):
        return {}
    root = home_of(path)
    described = sorted(root.glob("data*.y*ml")) if path.is_dir() else [path]
    if described and "data" in (parts := _described_parts(described[0])):
        return parts
    inner = subfolders(root)
    inner += [own for f in inner if _PHOTOS.fullmatch(f.name) for own in subfolders(f)]
    named = [(part_named(f.name), f) for f in reversed(inner) if not _LABELS.fullmatch(f.name)]
    parts = {part: folder for part, folder in named if part}
    if "data" in parts:
        return dict(sorted(parts.items()))
    return {} if path.is_dir() else {"data": root}


def _described_parts(path: Path) -> dict[str, Path]:
    """Return the parts that a YOLO `data.yaml` names. Its paths are often another machine's."""
    described, parts = read_yaml(path), dict[str, Path]()
    for part, key in (("data", "train"), ("valid", "val"), ("test", "test")):
        words = Path(str(described.get(key) or "").replace("\\", "/")).parts
        words = tuple(word for word in words if word not in ("..", "/"))
        tails = (path.parent.joinpath(*words[start:]) for start in range(len(words)))
        folder = next((f for f in tails if f.is_dir() and any(images_in(f))), None)
        if folder and folder not in parts.values():
            parts[part] = folder
    return parts


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise MltkError(f"{path} is not UTF-8 text. Save it as that.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:  # This loader keeps every value as text, so that a class called `no` stays one.
        described = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise MltkError(f"{path} is not valid YAML ({error_summary(error)}).") from error
    return described if isinstance(described, dict) else {}


def holds(path: Path, pattern: bytes) -> bool:
    """Say whether a pattern is in the first or the last 64 kB of a file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**16)
        file.seek(max(len(start), file.seek(0, 2) - 2**16))
        return bool(re.search(pattern, start + file.read()))
