"""Training batches of small crops, cut from views whose feature maps were worked out once.

A frozen encoder costs ten times what a decoder does, so its maps are used many times over (data
echoing; Choi et al., 2019). And most of a photo is background, so a batch of crops around objects,
from many photos, teaches more than a few whole photos do.
"""

import math
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mltk.plugins import Array, Batch, Dataset, Progress, Tensors
from mltk.plugins.kinds.image.dense.dataset import DenseDataset, View
from mltk.plugins.kinds.image.dense.network import photo_a_core

Encode = Callable[[Tensor], list[Tensor]]  # From images to their maps `[B, C, h, w]`.
_MOST_BYTES = 2**34
_ANYWHERE = 0.25  # The share of crops that are not around an object.
_ANCHORS = 8  # Of each class in a mask.


class Shelf:
    """Records of equal shapes in a temporary file, so that memory does not grow with them."""

    def __init__(self, share: float = 1) -> None:
        # It has no name, so even a kill leaves nothing behind.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._room = share * min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 3)
        self._dtype: Any = np.dtype(np.uint8)
        self.count = 0

    @property
    def is_full(self) -> bool:
        return bool(self.count * self._dtype.itemsize > self._room)

    def add(self, arrays: dict[str, Array]) -> None:
        self._dtype = np.dtype([(name, own.dtype, own.shape) for name, own in arrays.items()])
        self._file.seek(self.count * self._dtype.itemsize)
        self._file.writelines(np.ascontiguousarray(own).data for own in arrays.values())
        self._file.flush()
        self.count += 1

    def __getitem__(self, number: int) -> dict[str, Array]:
        """Return a record's arrays, of which only the parts that are looked at are read."""
        record: Any = np.memmap(self._file, self._dtype, "r", number * self._dtype.itemsize, 1)
        return {name: np.asarray(record[name])[0] for name in self._dtype.names or ()}


def _stored_maps(maps: Sequence[Tensor]) -> dict[str, Array]:
    """Return one image's maps as `[h, w, C]`, in half precision."""
    halves = (own[0].permute(1, 2, 0).clamp(-6e4, 6e4).half() for own in maps)
    return {f"map{number}": own.numpy(force=True) for number, own in enumerate(halves)}


def _loaded_maps(records: Sequence[dict[str, Array]], device: torch.device) -> dict[str, Tensor]:
    """Return the maps of some records as batches `[B, C, h, w]`."""
    names = (name for name in records[0] if name.startswith("map"))
    stacked = {name: torch.from_numpy(np.stack([own[name] for own in records])) for name in names}
    return {name: own.to(device).float().permute(0, 3, 1, 2) for name, own in stacked.items()}


class Crops(Dataset):
    """With no `encode`, the crops have pixels alone, and each epoch has views of its own."""

    static_shapes = False

    def __init__(
        self, photos: DenseDataset, places: Array, encode: Encode | None, count: int, share: float
    ) -> None:
        super().__init__({}, np.zeros(count))
        self._photos, self._places, self._encode = photos, places, encode
        self._shelf, self._made, self._stale = Shelf(share), 0, encode is None
        self._seconds, self.deadline = 0.0, math.inf  # What filling took, and when all must end.
        self._labels: list[tuple[Array, Array]] = []  # The boxes and classes of each view.
        self._anchors = np.zeros((0, 4))  # A view's number, x, y and a class.

    def shard(self, rank: int, size: int) -> Self:
        self.share = slice(rank, None, size)  # It has only this process's photos already.
        return self

    def fill(self, views: int, random: np.random.Generator, *deadlines: float) -> int:
        """Make so many views, or as many as time and room allow. Return how many there are.

        One deadline is for each photo's first view, and the other for any more.
        """
        first_by, more_by = deadlines or (math.inf, math.inf)
        self._shelf.count, self._labels, anchors = 0, [], []
        began = time.monotonic()
        first, seeds = self._made, random.integers(2**63, size=views)

        def made(number: int) -> tuple[View, dict[str, Array]]:
            changes = np.random.default_rng(seeds[number])
            turn, place = divmod(first + number, len(self._places))
            view = self._photos.view(self._places[place], changes if turn else None)
            return view, self._arrays(view)

        with (
            Progress(views, 1, "encoding") if self._encode else nullcontext() as progress,
            photo_a_core(made, range(views)) as results,
        ):
            for view, arrays in results:
                anchors.append(np.insert(_anchors(view, random), 0, len(self._labels), axis=1))
                self._shelf.add(arrays)
                self._labels.append((view.boxes, view.classes))
                if progress:
                    progress.step(len(self._labels))
                deadline = first_by if len(self._labels) < len(self._places) else more_by
                if self._shelf.is_full or time.monotonic() > deadline:
                    break
        self._made, self._seconds = self._made + len(self._labels), time.monotonic() - began
        self._anchors = np.concatenate(anchors)
        self._stale |= self._shelf.is_full and len(self._labels) < len(self._places)
        return len(self._labels)

    def _arrays(self, view: View) -> dict[str, Array]:
        arrays = {"pixels": view.pixels} | ({} if view.mask is None else {"mask": view.mask})
        if self._encode:
            image = self._photos.inputs(torch.from_numpy(view.pixels[None]), torch.zeros(1, 4))[0]
            arrays |= _stored_maps(self._encode(image))
        return arrays

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        random = np.random.default_rng([int(torch.randint(2**31, ())), self.share.start or 0])
        in_time = time.monotonic() + 2 * self._seconds < self.deadline
        if self._stale and (in_time or not self._labels):
            self.fill(max(len(self._labels), len(self) // 8), random)
        views, x, y, classes = self._anchors.T
        # Rare classes, and objects in photos that have few, are drawn more often.
        weights = _frequency(classes) ** -0.5 * _frequency(views) ** -0.3
        shape, count = self._photos.shape, len(range(size)[self.share])
        canvas = np.array([shape.width, shape.height])
        for _ in range(self.steps(size)):
            numbers = random.integers(len(self._labels), size=count)
            centres = random.random((count, 2)) * canvas
            if len(weights):
                near = np.flatnonzero(random.random(count) > _ANYWHERE)
                chosen = random.choice(len(weights), len(near), p=weights / weights.sum())
                numbers[near], centres[near] = views[chosen], np.c_[x, y][chosen]
            sides = np.minimum(shape.crop, canvas)
            corners = centres + random.normal(size=(count, 2)) * sides / 5 - sides / 2
            corners = ((corners / shape.cell).round() * shape.cell).clip(0, canvas - sides)
            yield self._cut(numbers, corners.astype(int), sides, canvas, random)

    def _cut(
        self,
        numbers: Array,
        corners: Array,
        sides: Array,
        canvas: Array,
        random: np.random.Generator,
    ) -> Batch:
        crops, boxes, classes = [], [], []
        for number, corner in zip(numbers, corners, strict=True):
            crop = {}
            for name, values in self._shelf[number].items():
                x, y = corner * values.shape[1::-1] // canvas
                width, height = np.maximum(1, sides * values.shape[1::-1] // canvas)
                crop[name] = values[y : y + height, x : x + width]
            # The maps keep what the encoder saw upright, so any turn of a mask's crop is fair.
            turnable = "mask" in crop and self._photos.flips
            crops.append(_turned(crop, random) if turnable else crop)
            moved = self._labels[number][0] - np.tile(corner, 2).astype(np.float32)
            seen = ((moved[:, 2:] > 0) & (moved[:, :2] < sides)).all(1)
            boxes.append(torch.from_numpy(moved[seen]))
            classes.append(torch.from_numpy(self._labels[number][1][seen]))

        def stacked(name: str) -> Tensor:
            return torch.from_numpy(np.stack([crop[name] for crop in crops]))

        extents = torch.tensor([*sides[::-1]] * 2, dtype=torch.float32).expand(len(crops), 4)
        inputs = self._photos.inputs(stacked("pixels"), extents)
        device = inputs[0].device
        target: Any = stacked("mask") if "mask" in crops[0] else _padded(boxes, classes)
        return Batch(Tensors(inputs.as_dict() | _loaded_maps(crops, device)), target.to(device))


def _turned(crop: dict[str, Array], random: np.random.Generator) -> dict[str, Array]:
    down, across, swap = random.choice([1, -1], 3)
    axes = (1, 0) if swap < 0 and len(set(crop["mask"].shape)) == 1 else (0, 1)
    return {name: np.moveaxis(own[::down, ::across], (0, 1), axes) for name, own in crop.items()}


def _padded(boxes: list[Tensor], classes: list[Tensor]) -> Tensors:
    """Pad as `records` does, to one box or more."""
    named = {"boxes": (boxes, torch.nan), "classes": (classes, -1)}
    return Tensors(
        {
            name: pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], True, fill)[:-1]
            for name, (rows, fill) in named.items()
        }
    )


def _anchors(view: View, random: np.random.Generator) -> Array:
    """Return x, y and a class for each place that is worth a crop."""
    if view.mask is None:
        return np.column_stack([(view.boxes[:, :2] + view.boxes[:, 2:]) / 2, view.classes])
    sparse, rows = view.mask[::2, ::2], [np.zeros((0, 3))]
    for number in np.unique(sparse[sparse >= 0]):
        places = random.choice(np.argwhere(sparse == number), _ANCHORS)
        rows.append(np.c_[2 * places[:, ::-1], np.full(_ANCHORS, number)])
    return np.concatenate(rows)


def _frequency(values: Array) -> Array:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[places], float)
