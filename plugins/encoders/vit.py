"""The vision Transformer (Dosovitskiy et al., 2021). DINOv2 adds a scale to each branch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, interpolate

from mltk.plugins import Checkpoint, FeatureInfo, MltkError
from mltk.plugins.encoders.attention import attend
from mltk.plugins.encoders.hub import library_config
from mltk.plugins.encoders.image import ImageEncoder
from mltk.plugins.kinds.image.shape import ImageConfig


@dataclass(frozen=True, kw_only=True)
class ViTConfig(ImageConfig):
    patch: int
    width: int
    layers: int
    heads: int
    hidden: int
    epsilon: float


class Block(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        width, self.size = config.width, config.width // config.heads
        self.attention_norm = nn.LayerNorm(width, config.epsilon)
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.attention_scale = nn.Parameter(torch.ones(width))
        self.norm = nn.LayerNorm(width, config.epsilon)
        self.expand = nn.Linear(width, config.hidden)
        self.contract = nn.Linear(config.hidden, width)
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:  # [B, L, D] -> the same
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, self.size)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = attend(query, key, value, None, self.size**-0.5).transpose(1, 2).flatten(2)
        x = x + self.attention_scale * self.project(mixed)
        states: Tensor = x + self.scale * self.contract(gelu(self.expand(self.norm(x))))
        return states


class VisionTransformer(ImageEncoder):
    config_type = ViTConfig
    renames = (
        (r"^(vit|dinov2)\.", ""),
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

    def __init__(self, config: ViTConfig) -> None:
        super().__init__(config)
        if min(config.size) < config.patch:
            raise MltkError(f"This encoder takes an --image-size of {config.patch} or more.")
        self.width, self.grid = config.width, [side // config.patch for side in config.size]
        self.feature_info = [FeatureInfo(config.width, config.patch)] * config.layers
        self.patches = nn.Conv2d(3, config.width, config.patch, stride=config.patch)
        self.summary = nn.Parameter(torch.zeros(1, 1, config.width))  # The class token.
        self.positions = nn.Parameter(torch.zeros(1, 1 + math.prod(self.grid), config.width))
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width, config.epsilon)

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> ViTConfig | None:
        stated = checkpoint.config
        if stated.get("model_type") not in ("vit", "dinov2") or stated.get("use_swiglu_ffn"):
            return None
        if (config := library_config(stated)).hidden_act != "gelu":
            return None
        width, plain = config.hidden_size, config.model_type == "vit"
        return ViTConfig(
            **cls.read_preprocessing(checkpoint),
            patch=config.patch_size,
            width=width,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            hidden=config.intermediate_size if plain else int(width * config.mlp_ratio),
            epsilon=config.layer_norm_eps,
        )

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """Fit the position embeddings to the image's size, and fill in what plain ViT lacks."""
        weights = super().weights(checkpoint)
        cls_token, grid = weights["positions"].tensor_split([1], dim=1)
        grid = grid.mT.unflatten(2, (math.isqrt(grid.shape[1]), -1))
        grid = interpolate(grid, self.grid, mode="bicubic")
        weights["positions"] = torch.cat([cls_token, grid.flatten(2).mT], dim=1)
        for block in (f"blocks.{layer}" for layer in range(len(self.blocks))):
            for part in ("query", "key", "value"):
                weights.setdefault(f"{block}.{part}.bias", torch.zeros(self.width))
            for part in ("attention_scale", "scale"):
                weights.setdefault(f"{block}.{part}", torch.ones(self.width))
        return weights

    def features(self, image: Tensor) -> list[Tensor]:
        """Return the patches after each block, under the last norm, as DINOv2's heads take them."""
        x, maps = self._embed(image), []
        for block in self.blocks:
            x = block(x)
            maps.append(self.norm(x[:, 1:]).transpose(1, 2).unflatten(2, self.grid))
        return maps

    def forward(self, image: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, D]
        vectors: Tensor = self.norm(self.blocks(self._embed(image))[:, 0])
        return vectors

    def _embed(self, image: Tensor) -> Tensor:
        patches = self.patches(image).flatten(2).transpose(1, 2)
        summary = self.summary.expand(image.shape[0], -1, -1)
        return torch.cat([summary, patches], dim=1) + self.positions
