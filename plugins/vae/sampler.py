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
        means, spreads, logs = self.model.decode(noise[:, :latent])
        parts = [means + spreads * noise[:, latent : latent + space.count]] * bool(space.count)
        parts += [logs + Levels.gumbel(noise[:, latent + space.count :])] * bool(space.levels.width)
        return space.row(torch.cat(parts, 1))


def exported(model: VAE) -> Graph:
    noise = torch.randn(64, model.latent + model.space.width, generator=torch.Generator())
    return to_onnx(Sampler(model), {"noise": noise}, name="sampler")
