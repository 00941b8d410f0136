"""Sorts a folder's files into photos, masks and label files, and finds its parts."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import NORMAL, MltkError, error_summary, files_in, is_data
from mltk.plugins.kinds.files.folders import part_named
from mltk.plugins.kinds.image.annotations.regions import Faults
from mltk.plugins.kinds.image.decoding import IMAGES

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
    r"(?![a-z])"
)
YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Inventory:
    """A folder's photos, with the files in it and beside it that may hold their labels."""

    folder: Path
    root: Path  # The folder above it that holds all those.
    photos: list[Path]
    masks: list[Path]
    others: list[Path]
    splits: dict[Path, str] = field(default_factory=dict)  # Of the photos, if a YAML file says.

    @staticmethod
    def of(path: Path) -> "Inventory":
        """Take stock of a folder, or of the set that a YAML file or a COCO file describes."""
        if described := _description_of(path):
            return Inventory._of_description(described)
        return Inventory._of_folder(home_of(path))

    @staticmethod
    def _of_description(path: Path) -> "Inventory":
        splits, folders = dict[Path, str](), dict[Path, Inventory]()
        for split, source in _described_sources(path):
            named = (
                [] if source.is_dir() else [_found(own, source.parent) for own in _lines(source)]
            )
            listed = list(filter(None, named))
            for folder in {source} if source.is_dir() else {photo.parent for photo in listed}:
                folders[folder] = folders.get(folder) or Inventory._of_folder(folder)
            splits = (
                dict.fromkeys(folders[source].photos if source.is_dir() else listed, split) | splits
            )
        if "train" not in splits.values():
            raise MltkError(
                f"The training photos that {path} names are not found. Correct its paths."
            )
        masks = {mask for own in folders.values() for mask in own.masks}
        others = {
            file for own in folders.values() for file in own.others if file.suffix not in YAML
        }
        home = path.parent
        return Inventory(home, home, sorted(splits), sorted(masks), [path, *sorted(others)], splits)

    @staticmethod
    def _of_folder(folder: Path) -> "Inventory":
        root, files = folder, list(files_in(folder))
        for root, beside in _surroundings(folder):  # noqa: B007
            files += beside
        images = [path for path in files if IMAGES.matches(path)]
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
        taken, homes = set(), {self._home(photo) for photo in self.photos}
        for label in labels:
            photo, home = self.photo_for(label), self._home(label)
            # labels/b/1.txt is not for images/a/1.jpg, even where images/b has no such photo.
            if photo is None or photo in taken or (home in homes and home != self._home(photo)):
                faults.add("Label files with no photo", "They are left out.", label)
            else:
                taken.add(photo)
                yield photo, label

    def photo_for(self, named: Path) -> Path | None:
        """Return the photo that a path names, but for its suffix and its folders."""
        names = (named.stem.casefold(), named.name.casefold(), _bare(named.stem))
        keys = [(home, name) for home in (self._home(named), None) for name in names]
        photos = next((self._index[key] for key in keys if key in self._index), [])
        if len(photos) < 2:
            return photos[0] if photos else None
        context = _context(named)
        likeness = [(len(context & _context(p)), p.name == named.name) for p in photos]
        best = max(likeness)
        return photos[likeness.index(best)] if likeness.count(best) == 1 else None

    def _home(self, path: Path) -> tuple[str, ...]:
        return _telling_folders(path.parent, self.root)

    @functools.cached_property
    def _index(self) -> dict[tuple[object, str], list[Path]]:
        index: dict[tuple[object, str], list[Path]] = defaultdict(list)
        for path in self.photos:
            for key in product((self._home(path), None), (path.stem.casefold(), _bare(path.stem))):
                index[key].append(path)
        return dict(index)

    def listed_splits(self) -> dict[Path, str]:
        """Return the split of each photo that a list such as `ImageSets/Main/val.txt` names."""
        splits = {}
        for path in () if self.splits else self.ending(".txt"):
            if re.fullmatch(r"train|val|valid|test", path.stem.lower()) and not self.photo_for(
                path
            ):
                for photo in filter(None, (self.photo_for(Path(own)) for own in _lines(path))):
                    splits[photo] = split_named(path.stem)
        return self.splits or splits

    def label_of(self, photo: Path) -> str:
        """Return the name of the folder that says that a photo is good, or else what it shows."""
        folder = photo.parent  # A YAML file may name photos that are far from it.
        top = self.folder if folder.is_relative_to(self.folder) else folder.parent
        names = [name for name in folder.relative_to(top).parts if not _PHOTOS.fullmatch(name)]
        if not names:
            own = top.resolve()
            names = [own.parent.name if _PHOTOS.fullmatch(own.name) else own.name]
        return next(filter(NORMAL.fullmatch, names), names[-1])


def _bare(stem: str) -> str:
    return "/" + "_".join(re.findall(r"[^_ .-]+", _ROLE.sub("_", stem.casefold())))


@functools.lru_cache(4096)
def _telling_folders(folder: Path, root: Path) -> tuple[str, ...]:
    """Return the folders below the root that a photo and its label file both lie in."""
    names = folder.relative_to(root).parts if folder.is_relative_to(root) else folder.parts
    plain = (name for name in names if not (_PHOTOS.fullmatch(name) or _LABELS.fullmatch(name)))
    return tuple(part_named(name) or name.casefold() for name in plain)


def _lines(path: Path) -> list[str]:
    return [
        line.strip().replace("\\", "/") for line in read_text(path).splitlines() if line.strip()
    ]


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
                files += [] if IMAGES.matches(entry) else [entry]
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
        if part_named(inner[0].name) or NORMAL.fullmatch(inner[0].name):
            break
        path = inner[0]
    return path


def parts_of(path: Path) -> dict[str, Path]:
    """Return the folders of photos under "data", "valid" and "test", if no YAML file says."""
    if not path.is_dir() or _description_of(path):
        return {}
    inner = IMAGES.subfolders(home_of(path))
    inner += [own for f in inner if _PHOTOS.fullmatch(f.name) for own in IMAGES.subfolders(f)]
    named = [(part_named(f.name), f) for f in reversed(inner) if not _LABELS.fullmatch(f.name)]
    parts = {part: folder for part, folder in named if part}
    return dict(sorted(parts.items())) if "data" in parts else {}


def _description_of(path: Path) -> Path | None:
    """Return the YAML file that is named, or that says where a folder's training photos are."""
    if not path.is_dir():
        return path if path.suffix.lower() in YAML else None
    files = sorted(home_of(path).glob("data*.y*ml"))
    return next((file for file in files if "train" in dict(_described_sources(file))), None)


def _described_sources(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield each split with a folder of its photos or a list of them, as YOLO's file has it."""
    described = read_yaml(path)
    base = _found(str(described.get("path", "")), path.parent) or path.parent
    for split, key in (("train", "train"), ("valid", "val"), ("valid", "valid"), ("test", "test")):
        for named in np.ravel(described.get(key, [])).tolist():
            if source := _found(str(named), base) or _found(str(named), path.parent):
                yield split, source


def _found(written: str, base: Path) -> Path | None:
    """Find a path, or the longest end of it, below a folder. It is often another machine's."""
    whole = Path(written.replace("\\", "/"))
    words = [word for word in whole.parts if word not in ("..", whole.anchor)]
    tails = [base.joinpath(*words[start:]) for start in range(len(words))]
    return next(
        (own for own in [*tails[:1], base / whole, *tails[1:]] if words and own.exists()), None
    )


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
