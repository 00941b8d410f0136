"""What a published image encoder is: its layers, and how it wants an image prepared."""

import re
from dataclasses import dataclass, replace
from typing import Any

from mltk.plugins import Checkpoint, MltkError, Origin

_BICUBIC = 3  # As Pillow numbers its filters.
# The plain ResNets of timm, which are laid out as torchvision's: blocks in each stage.
_TIMM = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


@dataclass(frozen=True)
class ResNetConfig:
    stem: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    bottleneck: bool


@dataclass(frozen=True)
class ViTConfig:
    patch: int
    width: int
    layers: int
    heads: int
    hidden: int
    epsilon: float


@dataclass(frozen=True)
class ImageEncoder:
    """All of an image encoder but its weights. It is a `resnet` or a `vit`."""

    origin: Origin
    size: tuple[int, int]  # The height and width that it takes,
    crop: float | None  # which are this share of the shorter side; or the whole image, stretched.
    cubic: bool | None  # Its filter is bicubic or bilinear. With none, the kind uses its own.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resnet: ResNetConfig | None = None
    vit: ViTConfig | None = None

    @staticmethod
    def read(checkpoint: Checkpoint) -> "ImageEncoder":
        with checkpoint.loading():
            config = checkpoint.read_json("config.json")
            if config is None:
                return replace(RESNET18, origin=checkpoint.origin)
            if "pretrained_cfg" in config:
                return _from_timm(checkpoint, config)
            return ImageEncoder(
                checkpoint.origin, **_architecture(checkpoint), **_preprocessing(checkpoint)
            )


RESNET18 = ImageEncoder(  # What a bare file of weights is taken to be.
    Origin("resnet18", None, None),
    (224, 224),
    None,
    None,
    (0.485, 0.456, 0.406),
    (0.229, 0.224, 0.225),
    ResNetConfig(64, (64, 128, 256, 512), _TIMM[18], False),
)


def _architecture(checkpoint: Checkpoint) -> dict[str, Any]:
    model_type = checkpoint.read_json("config.json").get("model_type")
    if model_type not in ("resnet", "vit", "dinov2"):
        raise _unsupported(checkpoint, f"a {model_type!r} model")
    from transformers import AutoConfig

    config = checkpoint.load(AutoConfig)
    variants = ("downsample_in_first_stage", "downsample_in_bottleneck", "use_swiglu_ffn")
    unusual = [name for name in variants if getattr(config, name, False)]
    expected = {"num_channels": 3, "hidden_act": "relu" if model_type == "resnet" else "gelu"}
    unusual += [name for name, value in expected.items() if getattr(config, name) != value]
    if unusual:
        raise _unsupported(checkpoint, f"a {model_type} with an unusual {unusual[0]}")
    if model_type == "resnet":
        sizes = (config.embedding_size, tuple(config.hidden_sizes), tuple(config.depths))
        return {"resnet": ResNetConfig(*sizes, config.layer_type == "bottleneck")}
    width = config.hidden_size
    hidden = config.intermediate_size if model_type == "vit" else int(width * config.mlp_ratio)
    depth, heads = config.num_hidden_layers, config.num_attention_heads
    return {"vit": ViTConfig(config.patch_size, width, depth, heads, hidden, config.layer_norm_eps)}


def _preprocessing(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read preprocessor_config.json, whose classes in `transformers` need torchvision."""
    config = checkpoint.read_json("preprocessor_config.json")
    if config is None:
        raise MltkError(f"{checkpoint.origin.name} has no preprocessor_config.json.")
    size, crop = _sides(config.get("size", 224)), None
    if config.get("do_center_crop"):
        crop, size = _sides(config["crop_size"])[0] / size[0], _sides(config["crop_size"])
    elif config.get("crop_pct") and size[0] < 384:  # ConvNeXt's processor, which ResNets use.
        crop = size[0] / int(size[0] / config["crop_pct"])
    scaled = config.get("do_normalize", True)
    return {
        "size": size,
        "crop": crop and min(crop, 1.0),
        "cubic": config.get("resample") == _BICUBIC,
        "mean": tuple(config.get("image_mean", [0.5] * 3) if scaled else [0.0] * 3),
        "std": tuple(config.get("image_std", [0.5] * 3) if scaled else [1.0] * 3),
    }


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict) and size.get("height"):
        return size["height"], size["width"]
    side = size["shortest_edge"] if isinstance(size, dict) else size
    return side, side


def _from_timm(checkpoint: Checkpoint, config: dict[str, Any]) -> ImageEncoder:
    match = re.fullmatch(r"resnet(\d+)", config["architecture"])
    if not match or (depth := int(match[1])) not in _TIMM:
        raise _unsupported(checkpoint, f"timm's {config['architecture']}")
    bottleneck, preprocessing = depth >= 50, config["pretrained_cfg"]
    widths = tuple((256 if bottleneck else 64) << stage for stage in range(4))
    return ImageEncoder(
        checkpoint.origin,
        _sides(preprocessing["input_size"][-1]),
        preprocessing["crop_pct"],
        preprocessing["interpolation"] == "bicubic",
        tuple(preprocessing["mean"]),
        tuple(preprocessing["std"]),
        resnet=ResNetConfig(64, widths, _TIMM[depth], bottleneck),
    )


def _unsupported(checkpoint: Checkpoint, what: str) -> MltkError:
    return MltkError(
        f"{checkpoint.origin.name} is {what}. For images, --pretrained takes ResNet, ViT or "
        "DINOv2 in the format of transformers, or one of timm's plain ResNets."
    )
