"""The vision Transformer (Dosovitskiy et al., 2021). DINOv2 adds a scale to each branch."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from mltk.plugins.encoders.attention import attend
from mltk.plugins.encoders.published.image_config import ViTConfig


class Block(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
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
            layer(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = attend(query, key, value).transpose(1, 2).flatten(2)
        x = x + self.attention_scale * self.project(mixed)
        states: Tensor = x + self.scale * self.contract(gelu(self.expand(self.norm(x))))
        return states


class VisionTransformer(nn.Module):
    def __init__(self, config: ViTConfig, size: tuple[int, int]) -> None:
        super().__init__()
        count = (size[0] // config.patch) * (size[1] // config.patch)
        self.patches = nn.Conv2d(3, config.width, config.patch, stride=config.patch)
        self.summary = nn.Parameter(torch.zeros(1, 1, config.width))  # The class token.
        self.positions = nn.Parameter(torch.zeros(1, 1 + count, config.width))
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width, config.epsilon)

    def forward(self, image: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, D]
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.summary.expand(image.shape[0], -1, -1), patches], dim=1)
        vectors: Tensor = self.norm(self.blocks(x + self.positions)[:, 0])
        return vectors
