"""Photos that are decoded when they are needed: whole, or as augmented views with their labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Session, Tensors
from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.decoding import Picture
from mltk.plugins.kinds.image.dense.shape import GREY, DenseShape

_USUAL = {"shift": 0.1, "rotate": 0.0, "scale": 0.25, "colour": 0.2, "flip": True}
_VISIBLE = 0.3  # The share of a box that must stay on the canvas.
_TWINNED = 0.25  # The share of views in which an object may meet its mirror image.


@dataclass(frozen=True)
class View:
    """A photo on the canvas, with its labels in the canvas's pixels."""

    pixels: Array  # uint8 [H, W, 3]
    boxes: Array  # float32 [n, 4]
    classes: Array  # int64 [n]
    mask: Array | None  # int16 [H, W], with -1 where a pixel does not count.


class DenseDataset(Dataset):
    """A target is `records` of "boxes" and "classes", a function that loads a mask, or a number."""

    static_shapes = False

    def __init__(
        self,
        pictures: Array,
        target: Array,
        shape: DenseShape,
        decode: Callable[[Picture], Array],
        fitting: Session,
        options: ImageOptions,
    ) -> None:
        self._masks = target if target.dtype == object else None
        super().__init__({}, target if self._masks is None else np.zeros(len(target)))
        self._pictures, self._decode, self._fitting = pictures, decode, fitting
        self.shape = shape
        given = {name: getattr(options, name) for name in _USUAL}
        # A box grows when it is turned, and a mask does not.
        usual = _USUAL | ({} if self._masks is None else {"rotate": 20.0})
        self._amounts = usual | {name: value for name, value in given.items() if value is not None}

    @property
    def flips(self) -> bool:
        return bool(self._amounts["flip"])

    def subset(self, rows: Tensor | Array) -> "DenseDataset":
        part, places = super().subset(rows), torch.as_tensor(rows).numpy(force=True)
        part._pictures = self._pictures[places]
        part._masks = None if self._masks is None else self._masks[places]
        return part

    def split_to_fit(self, rows: Tensor) -> Sequence[Tensor]:
        return list(rows.split(1))

    def steps(self, size: int) -> int:
        return len(self)  # A batch is one photo, whose mask has a size of its own.

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        places = torch.as_tensor(rows).tolist()
        canvases, extents = map(np.concatenate, zip(*map(self._fitted, places), strict=True))
        inputs = self.inputs(torch.from_numpy(canvases), torch.from_numpy(extents))
        return Batch(inputs, self.target_of(places))

    def target_of(self, places: list[int]) -> Any:
        if self._masks is None:
            return self.as_batch(Tensors({}), self.target[places]).target
        masks = np.stack([self._masks[place]() for place in places])
        return torch.from_numpy(masks).to(self.target.device)

    def inputs(self, canvases: Tensor, extents: Tensor) -> Tensors:
        """Scale canvases `[B, H, W, 3]` as the preprocessing graph does, on the device."""
        pixels = canvases.to(self.target.device).float()
        mean, std = (255 * pixels.new_tensor(own) for own in (self.shape.mean, self.shape.std))
        image = pixels.sub_(mean).mul_(1 / std).permute(0, 3, 1, 2)
        return Tensors({"image": image, "extent": extents.to(image.device)})

    def _fitted(self, place: int) -> tuple[Array, ...]:
        photo = self._decode(self._pictures[place])
        return tuple(self._fitting.run({"image": photo[None]}).values())

    def view(self, place: int, random: np.random.Generator | None) -> View:
        """Return a photo as the file would see it or, given a generator, changed at random."""
        pixels = self._decode(self._pictures[place])
        boxes, classes = np.zeros((0, 4)), np.zeros(0, np.int64)
        if self.named_target is not None:
            own = self.named_target[int(self.target[place, 0])]
            real = (own["classes"] >= 0) & (own["crowds"] < 1)
            boxes, classes = own["boxes"][real], own["classes"][real]
        if random and self.flips and len(boxes) and random.random() < _TWINNED:
            pixels, boxes, classes = _twinned(pixels, boxes, classes, random)
        photo = Image.fromarray(pixels)
        canvas, size = np.array([self.shape.width, self.shape.height]), np.array(photo.size)
        zoom = 1 + self._amounts["scale"] * random.uniform(-1, 1) if random else 1
        fitted = np.maximum(1, (size * (canvas / size).min() * zoom).round()).astype(int)
        matrix = self._placement(fitted, canvas, random) if random else np.eye(3)

        def placed(image: Image.Image, resample: Image.Resampling, fill: Any) -> Array:
            inverse = np.linalg.inv(matrix)[:2].ravel().tolist()
            resized = image.resize(fitted.tolist(), resample)
            how = Image.Transform.AFFINE, inverse, resample
            return np.array(resized.transform(tuple(canvas.tolist()), *how, fillcolor=fill))

        if random:
            photo = photo.resize(fitted.tolist(), Image.Resampling.BILINEAR)
            for change in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
                photo = change(photo).enhance(1 + self._amounts["colour"] * random.uniform(-1, 1))
        pixels, mask = placed(photo, Image.Resampling.BILINEAR, (GREY,) * 3), None
        if self._masks is not None:
            whole = Image.fromarray(self._masks[place]().astype(np.int32))
            mask = placed(whole, Image.Resampling.NEAREST, -1).astype(np.int16)
        boxes, kept = _cut(_moved(boxes * np.tile(fitted / size, 2), matrix), canvas)
        return View(pixels, boxes.astype(np.float32), classes[kept], mask)

    def _placement(self, fitted: Array, canvas: Array, random: np.random.Generator) -> Array:
        """Return the 3x3 map from the resized photo to the canvas.

        Unless it turns the photo, it moves whole pixels, and so blurs nothing.
        """
        angle = math.radians(self._amounts["rotate"]) * random.uniform(-1, 1)
        mirror = -1 if self._amounts["flip"] and random.random() < 0.5 else 1
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos * mirror, -sin], [sin * mirror, cos]])
        slack = np.abs(canvas - fitted) / 2 + self._amounts["shift"] * canvas / 2
        centre = canvas / 2 + slack * random.uniform(-1, 1, 2)
        return np.vstack([np.c_[turn, (centre - turn @ (fitted / 2)).round()], [0, 0, 1]])


def _twinned(
    pixels: Array, boxes: Array, classes: Array, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Stand a mirror at an object's side, so that it touches a twin. Few sets show enough of that.

    The photo stays as it is if the mirror would halve another object, and so make one of the two.
    """
    (height, width), (starts, ends) = pixels.shape[:2], boxes[:, ::2].T
    start, end = boxes[random.integers(len(boxes)), ::2]
    seam = math.ceil(end - (end - start) * random.uniform(0, 0.25))
    if ((starts < seam) & (ends - seam > 0.3 * (ends - starts))).any():
        return pixels, boxes, classes
    left = max(0, min(int(start), seam - width // 2))
    half = pixels[:, left:seam]
    boxes, kept = _cut(boxes - [left, 0, left, 0], np.array([seam - left, height]))
    twins = _moved(boxes, np.array([[-1, 0, 2 * (seam - left)], [0, 1, 0]]))
    return np.hstack([half, half[:, ::-1]]), np.vstack([boxes, twins]), np.tile(classes[kept], 2)


def _cut(boxes: Array, size: Array) -> tuple[Array, Array]:
    """Return the boxes that show enough within a width and a height, and which those are."""
    inside = boxes.clip(0, np.tile(size, 2))
    kept = _areas(inside) > _VISIBLE * _areas(boxes)
    return inside[kept], kept


def _moved(boxes: Array, matrix: Array) -> Array:
    """Return the boxes around the moved corners of boxes."""
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.hstack([corners.min(1), corners.max(1)])


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(1))
