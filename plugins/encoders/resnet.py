"""Residual networks (He et al., 2016), under the names that timm and torchvision use."""

from collections import OrderedDict
from typing import Self

from torch import Tensor, nn

from mltk.plugins.encoders.published.image_config import ResNetConfig


class Block(nn.Module):
    """Two 3x3 convolutions, or a narrow one between two 1x1, and a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        inner = outputs // 4
        layers = (
            [(inputs, inner, 1, 1), (inner, inner, 3, stride), (inner, outputs, 1, 1)]
            if bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        self.depth = len(layers)
        for number, layer in enumerate(layers, 1):
            self.add_module(f"conv{number}", _convolution(*layer))
            self.add_module(f"bn{number}", nn.BatchNorm2d(layer[1]))
        self.downsample = nn.Sequential()
        if inputs != outputs or stride > 1:
            self.downsample.extend(
                [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        shortcut: Tensor = self.downsample(x)
        for number in range(1, 1 + self.depth):
            x = self.get_submodule(f"conv{number}")(x if number == 1 else x.relu())
            x = self.get_submodule(f"bn{number}")(x)
        return (x + shortcut).relu()


class ResNet(nn.Sequential):  # [B, 3, H, W] -> [B, widths[-1]]
    def __init__(self, config: ResNetConfig) -> None:
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=_convolution(3, config.stem, 7, 2),
            bn1=nn.BatchNorm2d(config.stem),
            relu=nn.ReLU(),
            maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        )
        inputs = config.stem
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            first = Block(inputs, width, 2 if stage else 1, config.bottleneck)
            others = (Block(width, width, 1, config.bottleneck) for _ in range(depth - 1))
            layers[f"layer{stage + 1}"], inputs = nn.Sequential(first, *others), width
        super().__init__(
            layers | OrderedDict(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
        )

    def train(self, mode: bool = True) -> Self:
        """Keep the published statistics of batch norm, since the head was fitted under them."""
        return super().train(False)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
