"""An encoder under a head's decoder, and the neck that decoders share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, interpolate, linear, pixel_shuffle

from mltk.plugins import FeatureInfo, Job, Tensors, build_encoder
from mltk.plugins.kinds.files.decoding import MOST_THREADS, in_parallel
from mltk.plugins.kinds.image.dense.shape import DenseHead, DenseShape
from mltk.plugins.kinds.image.shape import ImageConfig

T = TypeVar("T")
_FINE = 8  # The stride of the neck's fine map.


class Decoder(nn.Module):
    """A head's layers: `forward(image, extent, *maps)` gives its named outputs.

    Attributes:
        taps: Which of the encoder's maps it reads.
    """

    taps: Sequence[int]

    def fit(self, job: Job, deadline: float) -> bool:
        """Learn in a way of its own, and say so. Otherwise the shared loop fits the head's loss."""
        return False


class DenseNetwork(nn.Module):
    """`backbone` has `features` and `feature_info`, as an encoder has. By default, the shape's."""

    def __init__(self, shape: DenseShape, head: DenseHead, backbone: Any = None) -> None:
        super().__init__()
        self.encoder, self.size = backbone, (shape.height, shape.width)
        if shape.encoder:
            self.encoder = build_encoder(shape.encoder).requires_grad_(False).eval()
            self.size = shape.encoder.view(ImageConfig).size
        self._zoom = shape.height / self.size[0]
        maps = [
            FeatureInfo(n, round(stride * self._zoom)) for n, stride in self.encoder.feature_info
        ]
        self.decoder = head.decoder(maps)

    def encode(self, image: Tensor) -> list[Tensor]:
        maps = self.encoder.features(image if self._zoom == 1 else resized(image, self.size))
        return [maps[tap] for tap in self.decoder.taps]

    def forward(self, image: Tensor, extent: Tensor) -> Tensors:
        outputs: Tensors = self.decoder(image, extent, *self.encode(image))
        return outputs


@contextmanager
def photo_a_core(work: Callable[[int], T], places: Iterable[int]) -> Iterator[Iterator[T]]:
    """Give the results of `work` in order. Cores do more with a photo each than by sharing one."""
    threads = torch.get_num_threads()
    workers = min(threads, MOST_THREADS)
    torch.set_num_threads(threads // workers)
    results: Any = in_parallel(torch.no_grad()(work), places, workers)
    try:
        yield results
    finally:
        results.close()
        torch.set_num_threads(threads)


class Neck(nn.Module):
    """Joins up to four of the encoder's maps into a coarse one, and one of stride 8."""

    def __init__(self, maps: Sequence[FeatureInfo], coarse: int, fine: int) -> None:
        super().__init__()
        usable = [n for n, own in enumerate(maps) if own.stride >= _FINE] or [len(maps) - 1]
        self.taps = usable[:: -max(1, len(usable) // 4)][:4][::-1]
        self._is_fine = [maps[n].stride <= _FINE and n != self.taps[-1] for n in self.taps]
        self.project = nn.ModuleList(
            nn.Linear(maps[n].channels, fine if is_fine else coarse, bias=False)
            for n, is_fine in zip(self.taps, self._is_fine, strict=True)
        )
        self.coarse_norm, self.fine_norm = nn.BatchNorm2d(coarse), nn.BatchNorm2d(fine)
        self.context = nn.Sequential(
            block(coarse, coarse, 5, groups=coarse), block(coarse, coarse, 1)
        )
        self.spread = nn.Conv2d(coarse, 4 * fine, 1)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        coarse, fine = list[Tensor](), list[Tensor]()
        for layer, x, is_fine in zip(self.project, maps, self._is_fine, strict=True):
            weight: Any = layer.weight
            if self.training:  # Dropping the weights' columns drops channels, at no cost.
                weight = weight * dropout(torch.ones_like(weight[0]), 0.15)
            projected = linear(x.permute(0, 2, 3, 1), weight).permute(0, 3, 1, 2)
            (fine if is_fine else coarse).append(projected)
        x = self.coarse_norm(_summed(coarse, coarse[0].shape[2:])).relu()
        x = x + self.context(x)
        y = resized(pixel_shuffle(self.spread(x), 2), size)
        return x, y + self.fine_norm(_summed(fine, size)) if fine else y


def block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
) -> nn.Module:
    """Return a convolution, a norm and a ReLU. An even kernel takes patches that do not overlap."""
    padding = kernel // 2 if kernel % 2 else 0
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return (
        maps if tuple(maps.shape[2:]) == tuple(size) else interpolate(maps, size, mode="bilinear")
    )


def _summed(maps: list[Tensor], size: Sequence[int]) -> Tensor:
    first, *others = (resized(own, size) for own in maps)
    return sum(others, first)
