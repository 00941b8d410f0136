"""A classical forecast, in torch: trend, seasons and level by exponential smoothing."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mltk.plugins.kinds.forecast.adaptation import Adaptation
from mltk.plugins.kinds.forecast.masked import TINY, changes, masked_mean
from mltk.plugins.kinds.forecast.shape import ForecastShape

_LEVELS = {0.95: 0.0, 0.5: 0.5, 0.2: 0.5, 0.05: -0.5, 0.01: -2.0}  # Smoothing constants' logits.
_STEADY_LEVELS = {0.5: -5.0, 0.1: -4.0, 0.03: -2.5, 0.01: -1.0, 0.001: 0.0}  # For lumpy demand.


class Smoothing(nn.Module):
    """Forecasts a window in closed form, with any of its values missing.

        forecast(h) = level + kappa slope (phi + ... + phi^h) + amplitude(h) profile(h) + m(h)

    The parts are those of Holt-Winters with a damped trend (Gardner and McKenzie, 1985). The level
    is a mixture of moving averages, and the profile one of no season, the last season and the mean
    season, so that the naive and seasonal naive forecasts are among its cases. Each target has
    about sixty parameters, all 0 at a setting that suits most series. `Adaptation` moves the
    levels' mixture and kappa for each window, and gives the momentum m. `gates` moves them further.
    """

    steps: Tensor  # [L + H], with 0 at the origin.
    averages: Tensor  # [L, levels]: the weights of each moving average.
    logits: Tensor  # The gates at that usual setting.

    def __init__(self, shape: ForecastShape) -> None:
        super().__init__()
        self.context, self.horizon, main = shape.context, shape.horizon, shape.seasons[0]
        self.seasons = [season for season in shape.seasons if 1 < season <= shape.context]
        self.lag = main * math.ceil(3 / main)
        # The favourite is the mean of the main season.
        profiles = [1.5 if n == 2 else -1.0 for n in range(1 + 2 * len(self.seasons))]
        self.sizes = [len(profiles), len(_LEVELS), 1]
        self.gates = sum(self.sizes)
        self.mixture = nn.Parameter(torch.zeros(shape.targets, self.gates))
        self.further = nn.Parameter(torch.zeros(shape.targets, len(_LEVELS), 1))  # By log h.
        self.settings = nn.Parameter(torch.zeros(5, shape.targets, 1))
        self.adaptation = Adaptation(shape, self.lag)
        steps = torch.arange(1 - shape.context, shape.horizon + 1.0)
        levels, trend = (_STEADY_LEVELS, -4.0) if shape.lumpiness else (_LEVELS, 1.0)
        averages = (1 - torch.tensor(list(levels))) ** -steps[: shape.context, None]
        logits = torch.tensor([*profiles, *levels.values(), trend])
        self.register_buffer("steps", steps, persistent=False)
        self.register_buffer("averages", averages.clamp(min=TINY), persistent=False)
        self.register_buffer("logits", logits, persistent=False)

    def forward(
        self, x: Tensor, observed: Tensor, offset: Tensor, unit: Tensor, gates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map [B, T, L] to the forecast and the width of its range in `unit`s, each [B, T, H].

        `offset` is how far x's zero is above the true one, or 0.
        """
        before, after = self.steps[: self.context], self.steps[self.context :]
        memory, shrinkage, damping, growth, forgetting = self.settings
        of_profiles, of_levels, trend = (self.logits + self.mixture + gates).split(self.sizes, -1)

        recency = (before * (memory.exp() * 1.5 / self.context)).exp()
        slope = self._slope(x, observed, recency, shrinkage.exp())
        flat = x - slope * before
        middle = masked_mean(flat, observed)
        # The season of a positive series swells with its level.
        rate = (growth + 1).sigmoid() * (offset > 0) * slope / (middle + offset).clamp(min=0.1)
        amplitude = (1 + rate * self.steps).clamp(0.25, 4.0)
        seasonal, weights = torch.zeros_like(self.steps), of_profiles.softmax(-1).unsqueeze(-1)
        for n, season in enumerate(self.seasons):
            decay = (forgetting + 1.2).sigmoid()
            profiles = self._profiles(flat - middle, observed, amplitude, season, decay)
            profile = (profiles * weights[:, :, 1 + 2 * n : 3 + 2 * n]).sum(2)
            repeated = profile.repeat(1, 1, (self.context + self.horizon) // season + 2)
            seasonal = seasonal + repeated.narrow(-1, -self.context % season, len(self.steps))
        seasonal = seasonal * amplitude

        rest = flat - seasonal[..., : self.context]
        own = self.adaptation(x, rest, observed, slope, offset, unit)
        slope, of_levels = (trend + own.trend).sigmoid() * slope, of_levels + own.levels
        adjusted = x - slope * before - seasonal[..., : self.context]
        levels = (adjusted * observed) @ self.averages / (observed @ self.averages).clamp(min=TINY)
        shares, by_step = of_levels.softmax(-1).unsqueeze(2), (self.further * after.log()).exp()
        level = ((shares * levels.unsqueeze(2)) @ by_step / (shares @ by_step)).squeeze(2)
        damped = (-after * (damping.exp() * 0.4 / max(self.horizon, 8))).exp().cumsum(-1)
        return level + slope * damped + seasonal[..., self.context :] + own.momentum, own.width

    def _slope(self, x: Tensor, observed: Tensor, recency: Tensor, shrinkage: Tensor) -> Tensor:
        """Return the mean change a step, drawn towards 0 as far as it could be chance."""
        change, paired = changes(x, observed, self.lag)
        drift = masked_mean(change, weights := paired * recency)
        noise = masked_mean((change - drift).square(), weights)
        error = shrinkage * noise * self.lag / (paired.sum(-1, keepdim=True) + 1)
        reliability: Tensor = drift.square() / (drift.square() + error + 1e-6)
        return reliability * drift / self.lag

    def _profiles(
        self, flat: Tensor, observed: Tensor, amplitude: Tensor, season: int, decay: Tensor
    ) -> Tensor:  # -> [B, T, 2, season]
        """Return the last season, and the mean season less what is noise in it."""
        cycles, decay = math.ceil(self.context / season), decay.unsqueeze(-1)

        def by_cycle(values: Tensor, fill: float = 0.0) -> Tensor:  # -> [B, T, cycles, season]
            whole = pad(values, (cycles * season - self.context, 0), value=fill)
            return torch.unflatten(whole, -1, (cycles, season))

        values, seen = by_cycle(flat), by_cycle(observed)
        usual = masked_mean(values, seen, 2)  # So that a gap does not move its cycle's mean.
        centres = usual.mean(-1, keepdim=True) + masked_mean(values - usual, seen)
        deviations = (values - centres) / by_cycle(amplitude[..., : self.context], 1.0)
        ages = torch.arange(cycles - 1.0, -1, -1, device=flat.device)[:, None]
        last = masked_mean(deviations, seen * (0.01**ages).clamp(min=1e-8), 2)
        mean = masked_mean(deviations, weights := seen * decay**ages, 2)

        count = observed.sum(-1, keepdim=True).unsqueeze(-1) / season
        squares = (deviations - mean).square()
        noise = masked_mean(squares.flatten(2), weights.flatten(2)).unsqueeze(-1)
        averaged = torch.minimum(count, (1 + decay) / (1.001 - decay))  # The cycles, in effect.
        error = noise / (averaged - 1).clamp(min=0.3)
        reliable = (1 - error / (mean.square().mean(-1, keepdim=True) + 1e-6)).clamp(0.0, 1.0)
        # Less than one cycle shows no season.
        return torch.cat([last, reliable * mean], 2) * (4 * count - 3).clamp(0.0, 1.0)
