"""Draws a code, and then each column from what the decoder makes of it."""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, Levels, to_onnx

from .model import VAE


class Sampler(nn.Module):
    def __init__(self, model: VAE) -> None:
        super().__init__()
        self.model = model

    def forward(self, noise: Tensor) -> Tensor:  # [B, latent + width] -> [B, width]
        space, latent = self.model.space, self.model.latent
        means, stds, log_probs = self.model.decode(noise[:, :latent])
        parts = [means + stds * noise[:, latent : latent + space.count]] * bool(space.count)
        if space.levels.width:
            parts.append(log_probs + Levels.gumbel(noise[:, latent + space.count :]))
        return space.row(torch.cat(parts, 1))


def export_sampler(model: VAE) -> Graph:
    noise = torch.randn(64, model.latent + model.space.width, generator=torch.Generator())
    return to_onnx(Sampler(model), {"noise": noise}, name="sampler")
