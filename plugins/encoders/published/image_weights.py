"""Brings published image weights to the names of `ResNet` and `VisionTransformer`.

The names are those in the files. The modules of `transformers` are renamed between its releases,
and a run must open after an upgrade.
"""

import math
import re

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mltk.plugins import Checkpoint
from mltk.plugins.encoders.published.image_config import ImageEncoder, ViTConfig

_RESNET = (  # From transformers' names to timm's and torchvision's.
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d+)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
_VIT = (
    (r"embeddings\.patch_embeddings\.projection", "patches"),
    (r"embeddings\.position_embeddings", "positions"),
    (r"embeddings\.cls_token", "summary"),
    (r"encoder\.layer", "blocks"),
    (r"attention\.attention\.", ""),
    (r"attention\.output\.dense", "project"),
    (r"intermediate\.dense|mlp\.fc1", "expand"),
    (r"output\.dense|mlp\.fc2", "contract"),
    (r"layernorm_before|norm1", "attention_norm"),
    (r"layernorm_after|norm2|layernorm", "norm"),
    (r"layer_scale1\.lambda1", "attention_scale"),
    (r"layer_scale2\.lambda1", "scale"),
)


def read_weights(checkpoint: Checkpoint, encoder: ImageEncoder) -> dict[str, Tensor]:
    """Return the published weights. Those of the model's own head may be among them."""
    weights = {}
    with checkpoint.loading():
        for path in checkpoint.weight_files:
            for name, value in safetensors.torch.load_file(path).items():
                name = re.sub(r"^(resnet|vit|dinov2)\.", "", name)
                for pattern, replacement in _VIT if encoder.vit else _RESNET:
                    name = re.sub(pattern, replacement, name)
                weights[name] = value.float() if value.is_floating_point() else value
        return _fit_vit(weights, encoder.vit, encoder.size) if encoder.vit else weights


def _fit_vit(
    weights: dict[str, Tensor], config: ViTConfig, size: tuple[int, int]
) -> dict[str, Tensor]:
    """Fit the position embeddings to the image's size, and fill in what plain ViT lacks."""
    cls_token, grid = weights["positions"].tensor_split([1], dim=1)
    side = math.isqrt(grid.shape[1])
    grid = grid.view(1, side, side, -1).permute(0, 3, 1, 2)
    grid = interpolate(grid, [length // config.patch for length in size], mode="bicubic")
    weights["positions"] = torch.cat([cls_token, grid.flatten(2).transpose(1, 2)], dim=1)
    for block in (f"blocks.{layer}" for layer in range(config.layers)):
        for part in ("query", "key", "value"):
            weights.setdefault(f"{block}.{part}.bias", torch.zeros(config.width))
        for part in ("attention_scale", "scale"):
            weights.setdefault(f"{block}.{part}", torch.ones(config.width))
    return weights
