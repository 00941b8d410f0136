"""A Langevin chain from noise to a row, annealed if the model knows several sigmas."""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, to_onnx_loop

from .model import SIGMA, SIGMA_MAX, SIGMA_MIN, Energy


class Start(nn.Module):
    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:  # [B, steps, D]
        return self.std * noise[:, 0], noise.new_ones(1, dtype=torch.int64), noise.clone()


class Step(nn.Module):
    sigmas: Tensor

    def __init__(self, model: Energy) -> None:
        super().__init__()
        first, last = (SIGMA, SIGMA) if model.contrastive else (SIGMA_MAX, SIGMA_MIN)
        self.model = model
        self.register_buffer("sigmas", first * (last / first) ** torch.linspace(0, 1, model.steps))

    def forward(self, points: Tensor, step: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        index = step % len(self.sigmas)
        sigma = self.sigmas.index_select(0, index)[:, None]
        moved = self.model.langevin_step(points, sigma, noise.index_select(1, index)[:, 0])
        return step[0] + 1 < len(self.sigmas), moved, step + 1


class Finish(nn.Module):
    """Removes the last level's noise in one step down the gradient (Tweedie's formula)."""

    def __init__(self, model: Energy) -> None:
        super().__init__()
        self.model, self.sigma = model, SIGMA if model.contrastive else SIGMA_MIN

    def forward(self, points: Tensor) -> Tensor:
        gradient = self.model.gradient(points, points.new_full((1, 1), self.sigma))
        return self.model.space.row(points - self.sigma**2 * gradient)


def export_sampler(model: Energy) -> Graph:
    noise = torch.randn(64, model.steps, model.space.width, generator=torch.Generator())
    example, varying, finish = {"noise": noise}, [(0,), (), (0,)], Finish(model)
    start = Start(1 if model.contrastive else (1 + SIGMA_MAX**2) ** 0.5)
    return to_onnx_loop(
        start, Step(model), example, free={}, varying=varying, finish=finish, name="sampler"
    )
