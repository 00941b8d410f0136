"""Three ways to tell a network where in the sequence a vector stands."""

import copy
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding


def _angles(positions: Tensor, width: int) -> Tensor:  # [N] -> [N, width]: each frequency twice
    half = torch.arange(width, device=positions.device) % ((width + 1) // 2)
    return positions[:, None].float() * (10_000 ** (-2 * half.double() / width)).float()


def sinusoids(positions: Tensor, width: int) -> Tensor:  # [N] -> [N, width]
    """Return sin(p / 10000^(2i / width)) in the first half, and the cosines in the second."""
    angles = _angles(positions, width)
    first = torch.arange(width, device=positions.device) < (width + 1) // 2
    return torch.where(first, angles.sin(), angles.cos())


class Rotation:
    """Rotary embedding: rotates pairs of features by an angle that grows with the position.

    The product of two then depends only on how far apart they are (Su et al., 2021).
    """

    def __init__(self, positions: Tensor, size: int) -> None:
        angles, self.half = _angles(positions, size), size // 2
        signs = torch.where(torch.arange(size, device=positions.device) < self.half, -1.0, 1.0)
        self.cos, self.sin = angles.cos(), angles.sin() * signs

    def select(self, positions: Tensor) -> Self:
        """Return the rotation for vectors `[..., size]` that stand at some of its `positions`."""
        selected = copy.copy(self)
        selected.cos, selected.sin = embedding(positions, self.cos), embedding(positions, self.sin)
        return selected

    def __call__(self, x: Tensor) -> Tensor:  # [..., N, size]
        first, second = x.split(self.half, -1)
        return x * self.cos + torch.cat([second, first], -1) * self.sin
