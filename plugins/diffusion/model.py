"""The network of the `diffusion` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import RowSpace, TableShape

from . import Options

_SCORED = (0.1, 0.2, 0.4, 0.8)  # The noise levels of a score.
_WAVES = 8


class Diffusion(nn.Module):
    """Learns to take noise of any level s off a row, scaled as by Karras et al. (2022).

        D(x, s) = x / (1 + s^2) + F(x / sqrt(1 + s^2), log s) s / sqrt(1 + s^2)

    With F = 0 that is the best denoiser for a standard normal, so F learns only the rest.
    """

    draws: Tensor
    levels: Tensor
    waves: Tensor

    def __init__(self, options: Options, shape: TableShape) -> None:
        super().__init__()
        self.space, self.steps, width = RowSpace(shape), options.steps, options.width
        self.first = nn.Linear(self.space.width + 2 * _WAVES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())
            for _ in range(options.layers)
        )
        self.last = nn.Linear(width, self.space.width)
        # A linear way past the hidden layers, whose gain for each column follows the noise level.
        self.gains = nn.Linear(2 * _WAVES, self.space.width)
        for weight in (*self.last.parameters(), *self.gains.parameters()):
            nn.init.zeros_(weight)
        half = torch.randn(len(_SCORED), 1, self.space.width)  # Kept, so that a score repeats.
        self.register_buffer("draws", torch.cat([half, -half]))
        self.register_buffer("levels", torch.tensor(_SCORED * 2)[:, None, None], persistent=False)
        self.register_buffer("waves", torch.linspace(0.25, 2, _WAVES), persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        return self._error(self.space(numbers, categories), self.levels, self.draws).mean(0)

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        clean = self.space(numbers, categories)
        random = None if self.training else torch.Generator(clean.device).manual_seed(0)
        noise = torch.randn(len(clean), 1 + clean.shape[1], generator=random, device=clean.device)
        return self._error(clean, (1.2 * noise[:, :1] - 0.6).exp(), noise[:, 1:]).mean()

    def denoised(self, noisy: Tensor, level: Tensor) -> Tensor:
        shrink, angles = (1 + level.square()).rsqrt(), level.log() * self.waves
        scaled, when = noisy * shrink, torch.cat([angles.sin(), angles.cos()], -1)
        states = self.first(torch.cat([scaled, when.expand(*scaled.shape[:-1], -1)], -1))
        for block in self.blocks:
            states = states + block(states)
        rest: Tensor = self.last(states) + self.gains(when) * scaled * shrink / level.clamp(
            min=0.05
        )
        return shrink * (scaled + level * rest)

    def _error(self, clean: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        """Weighed so that it is about 1 at every level before training."""
        errors = (
            (self.denoised(clean + level * noise, level) - clean).square().mean(-1, keepdim=True)
        )
        return errors * (1 + level.square()) / level.square()
