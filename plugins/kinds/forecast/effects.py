"""What the calendar and the other columns do to each step of a window."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mltk.plugins.kinds.forecast.masked import filled, masked_mean
from mltk.plugins.kinds.forecast.shape import ForecastShape

_HIDDEN = 32
_CLOSED = -5.0  # The log of a factor, below which nothing is sold at all.


def zero_linear(features: int, outputs: int) -> nn.Linear:
    """Return a layer that adds nothing until it is trained."""
    layer = nn.Linear(features, outputs)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class CalendarEffects(nn.Module):
    """A Fourier series in the time of day, week and year, in units of the window's spread."""

    waves: Tensor  # [2 C, L + H]: the cosines and sines of the steps from the origin.

    def __init__(self, shape: ForecastShape) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(2, shape.targets, len(shape.cycles)))
        self.register_buffer("waves", _waves(shape), persistent=False)

    def forward(self, phases: Tensor) -> Tensor:  # [B, 2 C] -> [B, T, L + H]
        return _turned(self.coefficients, phases) @ self.waves


def _waves(shape: ForecastShape) -> Tensor:  # -> [2 C, L + H]
    steps = torch.arange(1 - shape.context, shape.horizon + 1, dtype=torch.float64)
    angles = 2 * math.pi * steps / torch.tensor(shape.cycles, dtype=torch.float64)[:, None]
    return torch.cat([angles.cos(), angles.sin()]).float()


def _turned(coefficients: Tensor, phases: Tensor) -> Tensor:  # [2, T, C], [B, 2 C] -> [B, T, 2 C]
    """Turn the coefficients by the origin's phase, which is cheaper than a sine for every step."""
    (cos, sin), (a, b) = phases.unsqueeze(1).chunk(2, -1), coefficients
    return torch.cat([a * cos + b * sin, b * cos - a * sin], -1)


class KnownEffects(nn.Module):
    """A regression on each step's known columns, and a small network for what is not linear.

    An effect has a part in units of the window's spread, and one in units of its level.
    """

    def __init__(self, shape: ForecastShape, columns: int) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(columns, 2 * shape.targets))
        hidden = nn.Linear(columns + shape.static, _HIDDEN)
        self.network = nn.Sequential(hidden, nn.ReLU(), zero_linear(_HIDDEN, 2 * shape.targets))

    def forward(
        self, known: Tensor, static: Tensor, level: Tensor, factor: Tensor | None
    ) -> Tensor:
        """Return `[B, T, L + H]`. `level` is in spreads, and the network counts by `factor`."""
        values, present = filled(known)
        values = values + (1 - present) * masked_mean(values, present, 1)
        both = values @ self.coefficients
        if factor is not None:
            if static.shape[1]:
                values = torch.cat([values, static.unsqueeze(1).expand(-1, known.shape[1], -1)], -1)
            both = both + factor * self.network(values)
        of_spread, of_level = both.transpose(1, 2).chunk(2, 1)
        return of_spread + of_level * level.abs().clamp(max=20.0) / 4


class SpecialDayEffects(nn.Module):
    """A factor for each special day, which training refines, or for a series about 0 a shift."""

    found: Tensor  # [days, T]: the logs of the factors that the days were chosen with.

    def __init__(self, shape: ForecastShape) -> None:
        super().__init__()
        self.register_buffer("found", torch.tensor(shape.special_days), persistent=False)
        self.coefficients = nn.Parameter(torch.zeros_like(self.found))
        self.shifted = [float(not any(own)) for own in zip(*shape.special_days, strict=True)]

    def forward(self, marks: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, L + H, days] to the factors, and the shifts in spreads, each [B, T, L + H]."""
        marks = filled(marks)[0]
        logs = marks @ (self.found * (1 + self.coefficients / 10))
        shifts = marks @ (self.coefficients * self.found.new_tensor(self.shifted))
        return (logs.exp() * (logs > _CLOSED)).transpose(1, 2), shifts.transpose(1, 2)


class ColdStarts(nn.Module):
    """The forecast of each target's `ColdStart`. Nothing in it is trained."""

    level: Tensor  # [3 static + 1, T]
    limits: Tensor  # [2, T]
    pattern: Tensor  # [2 C + known + 1, T]
    positive: Tensor  # [T, 1]
    errors: Tensor  # [T, parts, 1]: that of the forecast, and how far its range reaches each way.
    waves: Tensor  # [2 C, H]

    def __init__(self, shape: ForecastShape, head: Any) -> None:
        super().__init__()
        self.shape, starts, errors = shape, shape.cold_starts, []
        for own in starts:
            centre = own.mean_error if head.squared else own.error_at(0.5)
            reaches = (
                max(0, sign * (own.error_at((1 + sign * head.coverage) / 2) - centre))
                for sign in ((-1, 1) if head.coverage else ())
            )
            errors.append([centre, *reaches])
        buffers = {
            name: torch.tensor([getattr(own, name) for own in starts]).T.contiguous()
            for name in ("level", "limits", "pattern")
        }
        buffers["positive"] = torch.tensor([[own.positive] for own in starts])
        buffers["errors"] = torch.tensor(errors, dtype=torch.float32).unsqueeze(-1)
        buffers["waves"] = _waves(shape)[:, shape.context :].contiguous()
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, known: Tensor, static: Tensor, calendar: Tensor) -> Tensor:
        """Return the forecast and any reaches, as [B, T, parts, H]."""
        shape, count = self.shape, 2 * len(self.shape.cycles)
        level, pattern = self.level[-1:], self.pattern[-1:].T + known.new_zeros(1, 1, shape.horizon)
        if shape.static:
            level = level + torch.cat([static, static.tanh(), static.relu()], 1) @ self.level[:-1]
        level = level.clamp(*self.limits).unsqueeze(-1)
        if count:
            coefficients = self.pattern[:count].reshape(2, -1, shape.targets).transpose(1, 2)
            pattern = pattern + _turned(coefficients, calendar) @ self.waves
        if known.shape[2]:
            ahead = filled(known[:, shape.context :])[0]
            pattern = pattern + (ahead @ self.pattern[count:-1]).transpose(1, 2)
        amount = level.clamp(max=80.0).exp() * (1 + pattern).clamp(min=0.01)
        usual = torch.where(self.positive, amount, level + pattern).unsqueeze(2)
        errors = torch.where(self.positive, amount, 1.0).unsqueeze(2) * self.errors
        return torch.cat([usual + errors[:, :, :1], errors[:, :, 1:]], 2)
