"""Follows the probability flow from pure noise to a row, in a few steps of the second order.

The rule is DPM-Solver++(2M) (Lu et al., 2022): each step reuses the last one's estimate.
"""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, to_onnx_loop

from .model import Diffusion

_SIGMA_MAX, _SIGMA_MIN = 20.0, 0.02


class Start(nn.Module):
    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:
        """Return the loop's first state: the estimate of the row, the noisy point, and the step."""
        return 0 * noise, _SIGMA_MAX * noise, noise.new_zeros(1, dtype=torch.int64)


class Step(nn.Module):
    schedule: Tensor  # For each step: sigma, the next sigma's ratio to it, the extrapolation.

    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        sigmas = torch.linspace(_SIGMA_MAX ** (1 / 7), _SIGMA_MIN ** (1 / 7), model.steps) ** 7
        spans, zero = -sigmas.log().diff(), torch.zeros(1)
        weight = torch.cat([zero, spans[1:] / spans[:-1] / 2, zero])
        schedule = torch.stack([sigmas, torch.cat([sigmas[1:], zero]) / sigmas, weight], 1)
        self.model = model
        self.register_buffer("schedule", schedule)

    def forward(self, previous: Tensor, noisy: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        sigma, ratio, weight = self.schedule.index_select(0, step % len(self.schedule)).chunk(3, 1)
        estimate = self.model.denoise(noisy, sigma)
        target = estimate + weight * (estimate - previous)
        noisy = target + ratio * (noisy - target)
        return step[0] + 1 < len(self.schedule), estimate, noisy, step + 1


class Finish(nn.Module):
    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        self.space = model.space

    def forward(self, points: Tensor) -> Tensor:
        return self.space.row(points)


def export_sampler(model: Diffusion) -> Graph:
    example = {"noise": torch.randn(64, model.space.width, generator=torch.Generator())}
    varying, finish = [(0,), (0,), ()], Finish(model)
    return to_onnx_loop(
        Start(), Step(model), example, free={}, varying=varying, finish=finish, name="sampler"
    )
