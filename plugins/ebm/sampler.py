"""A Langevin chain from noise to a row, annealed if the model knows several levels."""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, to_onnx_loop

from .model import BLUR, HIGHEST, LOWEST, Energy


class Start(nn.Module):
    def __init__(self, spread: float) -> None:
        super().__init__()
        self.spread = spread

    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:  # [B, steps, D]
        return self.spread * noise[:, 0], noise.new_ones(1, dtype=torch.int64), noise.clone()


class Step(nn.Module):
    levels: Tensor

    def __init__(self, model: Energy) -> None:
        super().__init__()
        first, last = (BLUR, BLUR) if model.contrastive else (HIGHEST, LOWEST)
        self.model = model
        self.register_buffer("levels", first * (last / first) ** torch.linspace(0, 1, model.steps))

    def forward(self, points: Tensor, step: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        place = step % len(self.levels)
        level = self.levels.index_select(0, place)[:, None]
        moved = self.model.walk(points, level, noise.index_select(1, place)[:, 0])
        return step[0] + 1 < len(self.levels), moved, step + 1


class Finish(nn.Module):
    """The last level's blur comes off in one step down the slope (Tweedie's formula)."""

    def __init__(self, model: Energy) -> None:
        super().__init__()
        self.model, self.level = model, BLUR if model.contrastive else LOWEST

    def forward(self, points: Tensor) -> Tensor:
        slope = self.model.slope(points, points.new_full((1, 1), self.level))
        return self.model.space.row(points - self.level**2 * slope)


def exported(model: Energy) -> Graph:
    example = {
        "noise": torch.randn(64, model.steps, model.space.width, generator=torch.Generator())
    }
    start = Start(1 if model.contrastive else (1 + HIGHEST**2) ** 0.5)
    return to_onnx_loop(
        start,
        Step(model),
        example,
        free={},
        varying=[(0,), (), (0,)],
        finish=Finish(model),
        name="sampler",
    )
