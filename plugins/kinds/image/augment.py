"""Random changes that keep an image's meaning, made to a whole batch at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.shape import ImageShape

_FOR_CLASSES = {"shift": 0.1, "rotate": 10.0, "scale": 0.1, "colour": 0.1}
# Turning and scaling blur an image. The network must also see sharp ones, as it will in use.
_WARPED = 0.5


@dataclass(frozen=True)
class Augmentation:
    shape: ImageShape
    shift: float = 0
    rotate: float = 0
    scale: float = 0
    colour: float = 0
    flip: bool = False

    @staticmethod
    def of(shape: ImageShape, options: ImageOptions, *, classes: bool) -> "Augmentation":
        amounts = dict(_FOR_CLASSES) if classes else {}
        amounts |= {n: given for n in _FOR_CLASSES if (given := getattr(options, n)) is not None}
        return Augmentation(shape, flip=bool(options.flip), **amounts)

    def __call__(self, images: Tensor) -> Tensor:  # [B, C, H, W] -> the same
        if self.shift or self.rotate or self.scale or self.flip:
            maps = self._maps(len(images)).to(images)
            grid = affine_grid(maps, list(images.shape), align_corners=False)
            images = grid_sample(images, grid, padding_mode="border", align_corners=False)
        return self._recoloured(images) if self.colour else images

    def _maps(self, count: int) -> Tensor:  # -> [B, 2, 3], from an output's place to its input's
        height, width = self.shape.height, self.shape.width
        warped = torch.rand(count) < _WARPED
        angle = math.radians(self.rotate) * _either_way(count) * warped
        zoom = 1 + self.scale * _either_way(count) * warped
        mirror = torch.where(torch.rand(count) < 0.5 * self.flip, -1, 1)
        across = (self.shift * width * _either_way(count)).round() * 2 / width
        down = (self.shift * height * _either_way(count)).round() * 2 / height
        cos, sin = angle.cos() / zoom, angle.sin() / zoom
        # Both axes run from -1 to 1, so a true turn of an oblong image needs its proportions.
        x = [cos * mirror, -sin * height / width, across]
        y = [sin * mirror * width / height, cos, down]
        return torch.stack([*x, *y], dim=1).reshape(count, 2, 3)

    def _recoloured(self, images: Tensor) -> Tensor:
        mean, std = (images.new_tensor(v)[:, None, None] for v in (self.shape.mean, self.shape.std))
        factors = 1 + self.colour * _either_way(3, len(images), 1, 1, 1).to(images)
        brightness, contrast, saturation = factors.unbind()
        pixels = images * std + mean
        pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, saturation)
        pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, contrast)
        return ((pixels * brightness).clamp(0, 1) - mean) / std


def _either_way(*sizes: int) -> Tensor:
    return 2 * torch.rand(sizes) - 1
