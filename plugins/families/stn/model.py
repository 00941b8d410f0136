"""The spatial transformer network (Jaderberg et al., 2015).

Places run from -1 to 1 across an image. A map [2, 3] takes a place (x, y, 1) in the glimpse to
the place in the input that it shows.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from mltk.plugins import DISCRETE, Head, ImageShape

from ..cnn.model import CNN, Residual, convolution
from . import Options

_JITTER = 0.2


def cell_centres(height: int, width: int) -> Tensor:  # -> [height * width, 2], as (x, y)
    down, across = ((2 * torch.arange(side) + 1) / side - 1 for side in (height, width))
    return torch.cartesian_prod(down, across).flip(1)


class Locator(nn.Module):
    """The localisation network: an image to a map, which starts as the identity.

    The shift is the centre of mass of a heat map. A convolution that finds the object in one
    place then finds it in all, where a dense layer would have to learn each place apart.
    """

    cells: Tensor
    identity: Tensor

    def __init__(self, shape: ImageShape, affine: bool) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels, size, width = shape.channels, (shape.height, shape.width), 16
        while max(size) > 8 or not self.features:
            halving = convolution(channels, width, 2)
            self.features.extend([halving, nn.BatchNorm2d(width), nn.ReLU()])
            channels, size, width = width, ((size[0] + 1) // 2, (size[1] + 1) // 2), 32
        self.features.append(Residual(width := channels))  # To see a whole object, not a stroke.
        self.width = width
        self.heat = nn.Conv2d(width, 1, 1, bias=False)
        self.linear = nn.Linear(width, 4 if affine else 1)
        for parameter in (*self.heat.parameters(), *self.linear.parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("cells", cell_centres(*size), persistent=False)
        self.register_buffer("identity", torch.eye(2), persistent=False)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the affine maps [B, 2, 3], and the heat-weighted features [B, self.width]."""
        features = self.features(image)
        weights = self.heat(features).flatten(1).softmax(1)  # [B, cells]
        shift = weights @ self.cells
        attended = (features.flatten(2) @ weights[:, :, None])[:, :, 0]
        change = self.linear(attended)
        if change.shape[1] == 1:
            matrix = self.identity * (1 + change[:, :, None])
        else:
            matrix = self.identity + change.reshape(-1, 2, 2)
        return torch.cat([matrix, shift[:, :, None]], dim=2), attended


class Sampler(nn.Module):
    """Reads an image bilinearly at the places where a map sends a regular grid."""

    grid: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.size = (height, width)
        # Not affine_grid, which converts to many nodes that build this constant on every call.
        grid = torch.cat([cell_centres(height, width), torch.ones(height * width, 1)], dim=1)
        self.register_buffer("grid", grid, persistent=False)

    def forward(self, image: Tensor, maps: Tensor) -> Tensor:  # -> [B, C, height, width]
        sources = (self.grid @ maps.transpose(1, 2)).reshape(-1, *self.size, 2)
        return grid_sample(image, sources, align_corners=False)


class STN(nn.Module):
    def __init__(self, options: Options, shape: ImageShape, head: Head) -> None:
        super().__init__()
        longer = max(shape.height, shape.width)
        self.zoom = (options.glimpse or min(longer, max(28, round(0.45 * longer)))) / longer
        height, width = (max(1, round(self.zoom * side)) for side in (shape.height, shape.width))
        self.locator = Locator(shape, affine=options.transform == "affine")
        self.sampler = Sampler(height, width)
        # A CNN that minds where things are gives the locator a reason to put them in the middle.
        stages = replace(options, pooling=options.pooling or "flatten")
        self.cnn = CNN(stages, replace(shape, height=height, width=width), head)
        self.guess = nn.Linear(self.locator.width, head.outputs)

    def training_loss(self, image: Tensor, target: Tensor, head: Head) -> Tensor:
        """Return the head's loss with two auxiliary ones, without which the map hardly moves.

        The sampler's gradient sees one pixel around each place, too little to find an object. So
        the locator must also guess the answer from where its heat is, which draws the heat to the
        object; and the map is pulled towards the zoom at which no detail is lost.
        """
        maps, attended = self.locator(image)
        deviation: Tensor = maps[:, :, :2] - self.zoom * self.locator.identity
        stretch = deviation.square().sum((1, 2)).mean()
        if head.target_type in DISCRETE:
            # A good locator undoes the augmentation of the image, so the glimpse gets its own.
            jitter = _JITTER * (2 * torch.rand_like(maps) - 1)
            maps = maps + maps[:, :, :2] @ jitter
        outputs = self.cnn(self.sampler(image, maps))
        return head.loss(outputs, target) + head.loss(self.guess(attended), target) + stretch

    def glimpse(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sampled glimpse, and the affine map that made it."""
        maps, _ = self.locator(image)
        return self.sampler(image, maps), maps

    def forward(self, image: Tensor) -> Tensor:  # [B, C, H, W] -> [B, outputs]
        outputs: Tensor = self.cnn(self.glimpse(image)[0])
        return outputs


class WithTransform(nn.Module):
    """The network as it is exported: the map is an output too."""

    def __init__(self, stn: STN) -> None:
        super().__init__()
        self.stn = stn

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        glimpse, maps = self.stn.glimpse(image)
        return self.stn.cnn(glimpse), maps
