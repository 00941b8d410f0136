"""The small networks of the `cnn` family."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from mltk.plugins import DISCRETE, FeatureInfo, Head, ImageShape

from . import Stages


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)  # A norm's bias follows.


class Residual(nn.Module):
    """ReLU(x + F(x)), with two convolutions in F (He et al., 2016)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        last = nn.BatchNorm2d(width)
        nn.init.constant_(last.weight, 0.2)  # Near the identity at first, so depth does no harm.
        self.branch = nn.Sequential(*plain(width), convolution(width, width), last)

    def forward(self, x: Tensor) -> Tensor:  # [B, C, H, W] -> the same
        return torch.relu(x + self.branch(x))


def plain(width: int) -> nn.Sequential:
    return nn.Sequential(convolution(width, width), nn.BatchNorm2d(width), nn.ReLU())


def default_widths(shape: ImageShape) -> list[int]:
    stages = max(2, math.ceil(math.log2(math.sqrt(shape.height * shape.width) / 5)))
    first = 24 if shape.channels == 1 else 32
    return [min(first * 2**stage, 6 * first) for stage in range(stages)]


class CNN(nn.Module):
    """Stages that each widen the channels and halve the image, then pooling and a linear layer."""

    def __init__(self, options: Stages, shape: ImageShape, head: Head) -> None:
        super().__init__()
        channels, size = shape.channels, (shape.height, shape.width)
        block = Residual if options.block == "residual" else plain
        self.stages = nn.Sequential()
        for width in options.widths or default_widths(shape):
            # Pooling before the norm and the ReLU leaves them a quarter of the work.
            window = (2 if size[0] > 4 else 1, 2 if size[1] > 4 else 1)
            pool = nn.MaxPool2d(window, ceil_mode=True)
            stage = [convolution(channels, width), pool, nn.BatchNorm2d(width), nn.ReLU()]
            self.stages.append(
                nn.Sequential(*stage, *(block(width) for _ in range(options.blocks)))
            )
            channels, size = width, (math.ceil(size[0] / window[0]), math.ceil(size[1] / window[1]))

        # A number often depends on where things are, which a mean or a maximum forgets.
        self.pooling = options.pooling or ("mean" if head.target_type in DISCRETE else "flatten")
        features = channels * math.prod(size) if self.pooling == "flatten" else channels
        self.gain = math.sqrt(channels / features)  # Or each step would move the output too far.
        self.last = nn.Sequential(nn.Dropout(options.dropout), nn.Linear(features, head.outputs))

    def forward(self, image: Tensor) -> Tensor:  # [B, C, H, W] -> [B, outputs]
        maps = self.stages(image)
        match self.pooling:
            case "mean":
                vector = maps.mean((2, 3))
            case "max":
                vector = maps.amax((2, 3))
            case _:
                vector = maps.flatten(1) * self.gain
        outputs: Tensor = self.last(vector)
        return outputs


class Pyramid(nn.Module):
    """Stages that each halve the image, and give a feature map, for boxes, masks and defects."""

    def __init__(self, options: Stages) -> None:
        super().__init__()
        channels, block = 3, Residual if options.block == "residual" else plain
        self.stages, self.feature_info = nn.ModuleList(), list[FeatureInfo]()
        for number, width in enumerate(options.widths or (16, 32, 48, 96, 128)):
            # The first two have most of the pixels, so blocks there would take most of the time.
            blocks = (block(width) for _ in range(options.blocks if number > 1 else 0))
            first = convolution(channels, width, 2), nn.BatchNorm2d(width), nn.ReLU()
            self.stages.append(nn.Sequential(*first, *blocks))
            self.feature_info.append(FeatureInfo(channels := width, 2 << number))

    def features(self, image: Tensor) -> list[Tensor]:
        return [image := stage(image) for stage in self.stages]


@contextmanager
def channels_last(model: nn.Module) -> Iterator[None]:
    """Keep the model in the channels-last memory format, in which convolutions train faster."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    yield
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
