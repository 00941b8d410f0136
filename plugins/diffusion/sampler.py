"""Follows the probability flow from pure noise to a row, in a few steps of the second order.

The rule is DPM-Solver++(2M) (Lu et al., 2022): each step reuses the last one's estimate.
"""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, to_onnx_loop

from .model import Diffusion

_HIGHEST, _LOWEST = 20.0, 0.02


class Start(nn.Module):
    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:
        """The latest estimate of the row, the noisy point, and the step."""
        return 0 * noise, _HIGHEST * noise, noise.new_zeros(1, dtype=torch.int64)


class Step(nn.Module):
    plan: Tensor  # For each step: its level, the next one's share of it, and the extrapolation.

    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        levels = torch.linspace(_HIGHEST ** (1 / 7), _LOWEST ** (1 / 7), model.steps) ** 7
        spans, nothing = -levels.log().diff(), torch.zeros(1)
        ahead = torch.cat([nothing, spans[1:] / spans[:-1] / 2, nothing])
        plan = torch.stack([levels, torch.cat([levels[1:], nothing]) / levels, ahead], 1)
        self.model = model
        self.register_buffer("plan", plan)

    def forward(self, before: Tensor, noisy: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        level, kept, ahead = self.plan.index_select(0, step % len(self.plan)).chunk(3, 1)
        estimate = self.model.denoised(noisy, level)
        aim = estimate + ahead * (estimate - before)
        return step[0] + 1 < len(self.plan), estimate, aim + kept * (noisy - aim), step + 1


class Finish(nn.Module):
    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        self.space = model.space

    def forward(self, points: Tensor) -> Tensor:
        return self.space.row(points)


def exported(model: Diffusion) -> Graph:
    example = {"noise": torch.randn(64, model.space.width, generator=torch.Generator())}
    return to_onnx_loop(
        Start(),
        Step(model),
        example,
        free={},
        varying=[(0,), (0,), ()],
        finish=Finish(model),
        name="sampler",
    )
