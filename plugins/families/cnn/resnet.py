"""ResNet-18 (He et al., 2016). Its layers have the names that published weights use."""

from typing import Self

import torch
from torch import Tensor, nn

from mltk.plugins import ImageShape

from .model import convolution

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs  # A block that doubles the channels halves the image.
        self.conv1, self.bn1 = convolution(inputs, width, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
            )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(self.downsample(x) + branch)


class Backbone(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(3, 2, padding=1)
        for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            self.add_module(
                f"layer{number}", nn.Sequential(Block(inputs, width), Block(width, width))
            )


class ResNet18(nn.Module):
    gain: Tensor
    offset: Tensor

    def __init__(self, shape: ImageShape, outputs: int, dropout: float) -> None:
        super().__init__()
        # Renormalise to ImageNet's mean and std. Broadcasting gives a grey image 3 channels.
        mean, std, imagenet_mean, imagenet_std = (
            torch.tensor(values)[:, None, None]
            for values in (shape.mean, shape.std, _IMAGENET_MEAN, _IMAGENET_STD)
        )
        self.register_buffer("gain", std / imagenet_std)
        self.register_buffer("offset", (mean - imagenet_mean) / imagenet_std)
        self.backbone = Backbone()
        linear = nn.Linear(512, outputs)
        nn.init.zeros_(linear.weight)  # Random weights would send noise back into good features.
        self.last = nn.Sequential(nn.Dropout(dropout), linear)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but freeze the batch norms' statistics, which small batches would spoil."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, image: Tensor) -> Tensor:  # [B, C, H, W] -> [B, outputs]
        outputs: Tensor = self.last(self.backbone(image * self.gain + self.offset).mean((2, 3)))
        return outputs
