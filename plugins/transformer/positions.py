"""Three ways to tell a network where in the sequence a vector stands."""

import torch
from torch import Tensor


def _angles(places: Tensor, width: int) -> Tensor:  # [N] -> [N, width]: each frequency twice
    half = torch.arange(width, device=places.device) % ((width + 1) // 2)
    return places[:, None].float() * (10_000 ** (-2 * half.double() / width)).float()


def sinusoids(places: Tensor, width: int) -> Tensor:  # [N] -> [N, width]
    """sin(p / 10000^(2i / width)) in the first half, and the cosines in the second."""
    angles = _angles(places, width)
    first = torch.arange(width, device=places.device) < (width + 1) // 2
    return torch.where(first, angles.sin(), angles.cos())


class Rotation:
    """Turns pairs of a query's or a key's numbers by an angle that grows with its position.

    The product of two then depends only on how far apart they are (Su et al., 2021).
    """

    def __init__(self, places: Tensor, size: int) -> None:
        angles, self.half = _angles(places, size), size // 2
        signs = torch.where(torch.arange(size, device=places.device) < self.half, -1.0, 1.0)
        self.cos, self.sin = angles.cos(), angles.sin() * signs

    def __call__(self, x: Tensor) -> Tensor:  # [..., N, size]
        first, second = x.split(self.half, -1)
        return x * self.cos + torch.cat([second, first], -1) * self.sin
