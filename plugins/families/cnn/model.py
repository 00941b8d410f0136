"""The small networks of the `cnn` family."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mltk.plugins import DISCRETE, AudioShape, FeatureInfo, Head, ImageShape, real_positions

from . import Stages

SPECTROGRAM_WIDTHS = (16, 32, 48)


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


class SpectrogramCNN(nn.Module):
    """Stages that each halve the bands, and then convolutions over time alone.

    Padding is set to 0 before each convolution, as the edge of a clip that is alone would be.
    """

    def __init__(self, options: Stages, shape: AudioShape) -> None:
        super().__init__()
        channels, bands, self.residual = 1, shape.config.mels, options.block == "residual"
        self.stages = nn.ModuleList()
        for width in options.widths or SPECTROGRAM_WIDTHS:
            stride = 2 if len(self.stages) < 2 else 1  # In time, to a frame every 40 ms.
            first = nn.Conv2d(channels, width, 3, (stride, 2), padding=1, bias=False)
            layers = [first, *(convolution(width, width) for _ in range(options.blocks))]
            self.stages.append(
                nn.ModuleList(nn.Sequential(c, nn.BatchNorm2d(width)) for c in layers)
            )
            channels, bands = width, (bands + 1) // 2
        width = 2 * channels
        over_time = [
            nn.Conv1d(channels * bands, width, 1, bias=False),
            *(nn.Conv1d(width, width, 3, padding=d, dilation=d, bias=False) for d in (1, 2, 4)),
        ]
        self.over_time = nn.ModuleList(nn.Sequential(c, nn.BatchNorm1d(width)) for c in over_time)
        self.dropout = nn.Dropout(options.dropout)
        self.feature_info = [FeatureInfo(width, 2 ** min(2, len(self.stages)))]

    def features(self, spectrogram: Tensor, lengths: Tensor) -> list[Tensor]:
        """Take `[B, frames, mels]`, and give one tensor `[B, frames / 4, width]`."""
        x = (spectrogram * real_positions(lengths, spectrogram.shape[1])[..., None])[:, None]
        for number, stage in enumerate(self.stages):
            lengths = (lengths + 1) // 2 if number < 2 else lengths
            x = self._through(stage, x, lengths)
        x = self._through(self.over_time, self.dropout(x.transpose(2, 3).flatten(1, 2)), lengths)
        return [x.mT]

    def _through(self, layers: Any, x: Tensor, lengths: Tensor) -> Tensor:  # [B, C, frames, ...]
        first, *blocks = layers
        x = first(x)
        real = real_positions(lengths, x.shape[2]).float()[:, None]
        real = real[..., None] if x.ndim == 4 else real
        x = torch.relu(x) * real
        for block in blocks:
            x = torch.relu(x + block(x) if self.residual else block(x)) * real
        return x


@contextmanager
def channels_last(model: nn.Module) -> Iterator[None]:
    """Keep the model in the channels-last memory format, in which convolutions train faster."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    yield
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
