"""Residual networks (He et al., 2016), under the names that timm and torchvision use."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, max_pool2d

from mltk.plugins import Checkpoint, FeatureInfo, MltkError
from mltk.plugins.encoders.hub import library_config
from mltk.plugins.encoders.image import ImageEncoder
from mltk.plugins.kinds.image.shape import ImageConfig

_TIMM = {  # Its plain ResNets, which are laid out as torchvision's: the blocks in each stage.
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_USUAL_SPREAD = 0.025  # Of a convolution's weights.


@dataclass(frozen=True, kw_only=True)
class ResNetConfig(ImageConfig):
    """By default a ResNet-18 for ImageNet, which a bare file of weights is taken to be."""

    stem: int = 64
    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = _TIMM["resnet18"]
    bottleneck: bool = False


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


class ResNet(ImageEncoder):
    config_type = ResNetConfig
    renames = (  # From the names of transformers.
        (r"^resnet\.|^model\.backbone\.conv_encoder\.model\.", ""),
        (r"embedder\.embedder\.convolution", "conv1"),
        (r"embedder\.embedder\.normalization", "bn1"),
        (r"encoder\.stages\.(\d+)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
        (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
        (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
        (r"shortcut\.convolution", "downsample.0"),
        (r"shortcut\.normalization", "downsample.1"),
    )

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__(config)
        self.conv1, self.bn1 = _convolution(3, config.stem, 7, 2), nn.BatchNorm2d(config.stem)
        self.width = config.stem
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            first = Block(self.width, width, 2 if stage else 1, config.bottleneck)
            others = (Block(width, width, 1, config.bottleneck) for _ in range(depth - 1))
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *others))
            self.width = width
        self.feature_info = [FeatureInfo(width, 4 << n) for n, width in enumerate(config.widths)]

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> ResNetConfig | None:
        if not (stated := checkpoint.config):
            return ResNetConfig()
        if (name := stated.get("architecture")) in _TIMM:
            wanted = stated["pretrained_cfg"]
            return ResNetConfig(
                size=tuple(wanted["input_size"][1:]),
                cubic=wanted["interpolation"] == "bicubic",
                mean=tuple(wanted["mean"]),
                std=tuple(wanted["std"]),
                **_stages(name),
            )
        if stated.get("model_type") == "detr" and (name := stated.get("backbone")) in _TIMM:
            # A detector's backbone, as it was tuned on boxes. It has ImageNet's scale.
            return None if stated.get("dilation") else ResNetConfig(**_stages(name))
        if stated.get("model_type") != "resnet":
            return None
        config = library_config(stated)
        early = config.downsample_in_first_stage or config.downsample_in_bottleneck
        if early or config.hidden_act != "relu":
            return None
        return ResNetConfig(
            **cls.read_preprocessing(checkpoint),
            stem=config.embedding_size,
            widths=tuple(config.hidden_sizes),
            depths=tuple(config.depths),
            bottleneck=config.layer_type == "bottleneck",
        )

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        weights, own = super().weights(checkpoint), self.state_dict()
        if deeper := [name for name in weights if name.startswith("layer") and name not in own]:
            raise MltkError(f"{checkpoint.origin.name} is a deeper ResNet: it has {deeper[0]}.")
        return weights

    @classmethod
    def learning_rate(cls, config: ResNetConfig) -> float:
        return 3e-5

    def rates(self) -> dict[nn.Module, float]:
        """Adam's step does not grow with the weights, whose size under batch norm is arbitrary."""
        convolutions = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
        return {layer: layer.weight.std().item() / _USUAL_SPREAD for layer in convolutions}

    def features(self, image: Tensor) -> list[Tensor]:
        maps = [max_pool2d(self.bn1(self.conv1(image)).relu(), 3, stride=2, padding=1)]
        for stage in range(len(self.feature_info)):
            maps.append(self.get_submodule(f"layer{stage + 1}")(maps[-1]))
        return maps[1:]

    def forward(self, image: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, width]
        return adaptive_avg_pool2d(self.features(image)[-1], 1).flatten(1)


def _stages(name: str) -> dict[str, Any]:
    bottleneck = name not in ("resnet18", "resnet34")
    widths = tuple((256 if bottleneck else 64) << stage for stage in range(4))
    return {"widths": widths, "depths": _TIMM[name], "bottleneck": bottleneck}


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
