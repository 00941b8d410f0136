"""Draws a component, and then a row from it."""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, Levels, to_onnx

from .model import Mixture


class Sampler(nn.Module):
    def __init__(self, model: Mixture) -> None:
        super().__init__()
        self.model = model

    def forward(self, noise: Tensor) -> Tensor:  # [B, K + N + levels] -> [B, N + levels]
        model, (count, size) = self.model, self.model.means.shape
        component, parts = (model.log_weights + Levels.gumbel(noise[:, :count])).argmax(1), []
        if size:
            spread = model.roots[component] @ noise[:, count : count + size, None]
            parts.append(model.means[component] + spread[..., 0])
        if model.levels.width:
            parts.append(model.log_shares[component] + Levels.gumbel(noise[:, count + size :]))
        return torch.cat(parts, 1)


def export_sampler(model: Mixture) -> Graph:
    width = sum(model.means.shape) + model.levels.width
    noise = torch.randn(64, width, generator=torch.Generator())
    return to_onnx(Sampler(model), {"noise": noise}, name="sampler")
