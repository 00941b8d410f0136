"""All of a forecasting network but the part in which families differ."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from mltk.plugins.kinds.forecast.effects import (
    CalendarEffects,
    ColdStarts,
    KnownEffects,
    SpecialDayEffects,
    zero_linear,
)
from mltk.plugins.kinds.forecast.masked import centred, changes, filled, without_spikes
from mltk.plugins.kinds.forecast.shape import SUMMARY, ForecastShape
from mltk.plugins.kinds.forecast.smoothing import Smoothing

CALENDAR, CORRECTION = 0, 1  # Their places in `Forecaster.trust`.
_PAST_DROPOUT = 0.25  # The share of windows that are trained without the other past columns.
_OPEN = 0.2  # The factor of a special day, below which its value says little of the others.
_FARTHEST = 10.0  # Of a scaled value that a backbone is given.


class Forecaster(nn.Module):
    """Forecasts each target from its own history and the other columns, with shared weights.

    Each window is scaled by itself, so the network serves series of any size. The effects of the
    calendar and of known columns are taken out of the history, what is left is forecast by
    exponential smoothing, and they are put back. The backbone steers that forecast and adds a
    correction. Both start from nothing, so a backbone with little to learn from does no harm.

    Args:
        backbone: Takes `[windows, shape.patches, shape.features]`, and gives `[windows, width]`.
            With none, the correction is linear in the window.
    """

    trust: Tensor  # The factors, from 0 to 1, of the calendar and of the correction.

    def __init__(
        self, shape: ForecastShape, head: Any, backbone: nn.Module | None = None, width: int = 0
    ) -> None:
        super().__init__()
        self.shape, self.smoothing = shape, Smoothing(shape)
        self.calendar = CalendarEffects(shape) if shape.cycles else None
        self.columns = shape.known - len(shape.special_days)
        self.known = KnownEffects(shape, self.columns) if self.columns else None
        self.special = SpecialDayEffects(shape) if shape.special_days else None
        self.cold = ColdStarts(shape, head) if shape.cold_starts else None
        # Rare large values are part of the mean, while the median is better off without them.
        self.masks_spikes = shape.masks_every_spike or not head.squared
        self.reach = nn.Parameter(torch.zeros(2, shape.targets, 2, 1)) if head.coverage else None
        self.parts = 3 if head.coverage else 1  # The forecast, and how far its range reaches.
        self.sizes = [self.smoothing.gates, shape.horizon * self.parts]
        self.correction = Correction(shape, backbone, width, sum(self.sizes))
        self.register_buffer("trust", torch.ones(2))

    def classical_parameters(self) -> list[nn.Parameter]:
        """Return the few parameters that are fitted first, without the correction."""
        effects = [part.coefficients for part in (self.calendar, self.known, self.special) if part]
        parameters = [*self.smoothing.parameters(), *effects]
        return parameters if self.reach is None else [*parameters, self.reach]

    def forward(
        self,
        history: Tensor,
        nonnegative: Tensor,
        past: Tensor,
        known: Tensor,
        static: Tensor,
        calendar: Tensor,
        classical: bool = False,
    ) -> Tensor:  # -> [B, head.outputs]
        shape, floor = self.shape, nonnegative.unsqueeze(-1)
        values, observed = filled(history)  # [B, T, L]
        is_new = observed.sum((1, 2), keepdim=True) == 0
        effects = history.new_zeros(shape.context + shape.horizon)
        if self.special:
            known, marks = known[..., : self.columns], known[..., self.columns :]
            factors, effects = self.special(marks)
            is_open = observed * (factors[..., : shape.context] > _OPEN)
            observed = torch.where(is_open.sum(-1, keepdim=True) > 0, is_open, observed)
            values = values / factors[..., : shape.context].clamp(min=_OPEN)
        if self.masks_spikes:
            observed = without_spikes(values, observed, shape.seasons, shape.masks_every_spike)
        deviations, mean, spread = centred(values, observed)
        # A value or two have no spread to speak of, and neither has a constant.
        count = observed.sum(-1, keepdim=True)
        spread = (spread + mean.abs() * (1e-5 + 0.1 / (count.square() + 1))).clamp(min=1e-20)
        level = mean / spread

        if self.calendar:
            effects = effects + self.calendar(calendar) * self.trust[CALENDAR]
        if self.known:
            factor = None if classical else self.trust[CORRECTION]
            effects = effects + self.known(known, static, level, factor)
        x = (deviations / spread - effects[..., : shape.context]) * observed
        # Corrections and ranges are in units of the seasonal naive forecast's error.
        change, paired = changes(x.detach(), observed, shape.seasons[0])
        unit = (change.abs().sum(-1, keepdim=True) + 0.1) / (paired.sum(-1, keepdim=True) + 0.1)

        adjustments = x.new_zeros(1, 1, sum(self.sizes))
        if not classical:
            steps = torch.stack([x.detach(), change / unit], -1)
            described = [unit.log() / 2, count / shape.context, level.abs().log1p() / 2]
            statistics = torch.cat(described, -1)
            adjustments = self.correction(steps, statistics, past, static) * self.trust[CORRECTION]
        gates, corrections = adjustments.split(self.sizes, -1)
        smooth, width = self.smoothing(x, observed, level * floor, unit, gates)
        smooth = smooth + effects[..., shape.context :]
        parts = [mean + spread * (smooth + unit * corrections[..., : shape.horizon])]
        if self.reach is not None:  # It grows as a power of the seasons ahead.
            seasons = 1 + torch.arange(shape.horizon, device=x.device) / shape.seasons[0]
            usual = (self.reach[0] / 2 + (0.3 + self.reach[1] / 4) * seasons.log()).exp()
            usual = (usual * width.unsqueeze(2)).flatten(2)
            parts.append(spread * unit * usual * softplus(1 + corrections[..., shape.horizon :]))
        outputs = torch.cat(parts, -1)
        if self.cold and not self.training:
            cold = self.cold(known, static, calendar)
            # A reach below 0 tells the head that it needs no stretching.
            cold = torch.cat([cold[:, :, :1], -cold[:, :, 1:]], 2).flatten(2)
            outputs = torch.where(is_new, cold, outputs)
        if self.special:
            outputs = outputs * factors[..., shape.context :].repeat(1, 1, self.parts)
        return torch.cat([outputs, floor], -1).flatten(1)


class Correction(nn.Module):
    """A linear map of the window, plus one of what a backbone makes of its patches."""

    def __init__(
        self, shape: ForecastShape, backbone: nn.Module | None, width: int, outputs: int
    ) -> None:
        super().__init__()
        self.shape, self.backbone, mixed = shape, backbone, shape.channels - 2
        self.past = (
            nn.Linear(shape.past, mixed, bias=False) if shape.past > mixed else nn.Identity()
        )
        self.summary = nn.Linear(3 + shape.static, SUMMARY)
        self.identity = nn.Parameter(torch.zeros(shape.targets, SUMMARY))
        self.direct = zero_linear(shape.context * shape.channels + SUMMARY, outputs)
        self.output = None if backbone is None else zero_linear(width, outputs)

    def forward(self, steps: Tensor, statistics: Tensor, past: Tensor, static: Tensor) -> Tensor:
        """Map `steps` [B, T, L, 2] and the window's `statistics` [B, T, 3] to [B, T, outputs]."""
        shape, steps = self.shape, steps.clamp(-_FARTHEST, _FARTHEST)
        if shape.past:
            others = self.past(self._scaled(past)).unsqueeze(1).expand(-1, shape.targets, -1, -1)
            steps = torch.cat([steps, others], -1)
        if shape.static:
            for_each_target = static.unsqueeze(1).expand(-1, shape.targets, -1)
            statistics = torch.cat([statistics, for_each_target], -1)
        summary = self.summary(statistics) + self.identity
        # Adam moves every weight alike, so a wide layer would swing its output about.
        flat = steps.flatten(2) * min(1.0, 4 / math.sqrt(shape.context * shape.channels))
        outputs: Tensor = self.direct(torch.cat([flat, summary], -1))
        if self.backbone is None or self.output is None:
            return outputs
        steps = pad(steps, (0, 0, shape.patches * shape.patch_length - shape.context, 0))
        patches = steps.reshape(-1, shape.patches, shape.patch_length * shape.channels)
        beside = summary.reshape(-1, 1, SUMMARY).expand(-1, shape.patches, -1)
        deep: Tensor = self.output(self.backbone(torch.cat([patches, beside], -1)))
        return outputs + deep.reshape(-1, shape.targets, deep.shape[1])

    def _scaled(self, past: Tensor) -> Tensor:
        values, present = filled(past)
        deviations, _, spread = centred(values, present, 1)
        scaled = (deviations * present / (spread + 0.01)).clamp(-_FARTHEST, _FARTHEST)
        if self.training:
            return scaled * (torch.rand_like(scaled[:, :1, :1]) > _PAST_DROPOUT)
        return scaled
