"""The network of the `diffusion` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import RowSpace, TableShape

from . import Options

_SCORED = (0.2, 0.4, 0.8, 1.6)  # The noise levels of a score.
_WAVES = 8


class Diffusion(nn.Module):
    """Learns to take noise of any level s off a row, scaled as by Karras et al. (2022).

        D(x, s) = x / (1 + s^2) + F(x / sqrt(1 + s^2), log s) s / sqrt(1 + s^2)

    With F = 0 that is the best denoiser for a standard normal, so F learns only the rest. For a
    category, F gives logits, to which the noisy one-hot's own likelihood is added; the estimate is
    their softmax, and the error their cross-entropy (Dieleman et al., 2022).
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
        for weight in self.last.parameters():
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
        return self._error(clean, (1.2 * noise[:, :1] - 0.3).exp(), noise[:, 1:]).mean()

    def denoised(self, noisy: Tensor, level: Tensor) -> Tensor:
        numbers, logs = self._estimate(noisy, level)
        parts = [numbers] * bool(self.space.count) + [RowSpace.HOT * logs.exp()] * bool(
            logs.shape[-1]
        )
        return torch.cat(parts, -1)

    def _estimate(self, noisy: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers, and the levels' log-probabilities."""
        shrink, angles = (1 + level.square()).rsqrt(), level.log() * self.waves
        scaled, when = noisy * shrink, torch.cat([angles.sin(), angles.cos()], -1)
        states = self.first(torch.cat([scaled, when.expand(*scaled.shape[:-1], -1)], -1))
        for block in self.blocks:
            states = states + block(states)
        rest, count = self.last(states), self.space.count
        numbers = shrink * (scaled[..., :count] + level * rest[..., :count])
        logits = rest[..., count:] + RowSpace.HOT * noisy[..., count:] / level.square()
        return numbers, self.space.levels.log_softmax(logits)

    def _error(self, clean: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        """For each column on average. A number's is weighed to be about 1 before training."""
        (numbers, logs), count = self._estimate(clean + level * noise, level), self.space.count
        errors = []
        if count:
            errors.append(
                (numbers - clean[..., :count]).square() * (1 + level.square()) / level.square()
            )
        if self.space.levels.width:
            errors.append(-logs * clean[..., count:])
        return torch.cat(errors, -1).sum(-1, keepdim=True) / (count + len(self.space.levels.sizes))
