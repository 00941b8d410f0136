"""Suits exponential smoothing to each window, by statistics of what it has to smooth."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mltk.plugins.kinds.forecast.masked import changes, masked_mean
from mltk.plugins.kinds.forecast.shape import ForecastShape

# The weights at the usual setting, with a row for each statistic. They are near the medians of
# fits to eleven collections of series, from hourly to yearly, but treat a rise and a fall alike.
_OF_FORECAST = (  # The logits of the five levels, and the momentum.
    (2.0, -0.5, -1.0, -0.5, 0.0, 1.2),
    (2.5, -0.5, -1.0, -0.5, 0.0, 1.2),
    (0.5, 0.0, -0.3, -0.2, 0.0, 1.2),
    (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
    (3.0, 0.0, -1.0, -1.0, -1.0, 0.0),  # Not fitted: a jump is followed until data says otherwise.
)
_OF_RANGE = (  # The log of the width, and its growth with the log of the step.
    (0.15, 0.4),
    (0.0, 0.15),
    (-0.1, 0.05),
    (0.0, 0.0),
    (0.0, 0.0),
    (0.3, -0.1),
    (0.3, -0.05),
    (-0.25, -0.15),
    (0.45, 0.1),
    (0.2, 0.1),
)
_JUMP = 9.871  # Usual changes. It is not round, so that whole numbers do not fall on it.
_FARTHEST = 2.5  # Of a statistic, so that an odd window gets no odder setting.


@dataclass(frozen=True)
class Adjustments:
    levels: Tensor  # [B, T, levels]: to add to the logits of the moving averages.
    trend: Tensor  # [B, T, 1]: to add to the logit of the trend.
    momentum: Tensor  # [B, T, H]: to add to the forecast.
    width: Tensor  # [B, T, H]: the factor of its range.


class Adaptation(nn.Module):
    """A linear map from a window's statistics to its settings.

    Classical methods fit their constants to each series, which a graph cannot do. But the best
    constants follow from little: changes that grow with the lag show a wandering level, which
    wants a short memory, and changes that do not show noise, which wants a long one. The momentum
    carries the slope of the last few steps on for a while.
    """

    usual_forecast: Tensor
    usual_range: Tensor
    recency: Tensor  # [3, L]: weights that fade over a sixth of the window, a twelfth, and 4 steps.
    fading: Tensor  # [H]: the sum of a slope that dies away.
    log_steps: Tensor  # [H], less their mean.

    def __init__(self, shape: ForecastShape, lag: int) -> None:
        super().__init__()
        self.lag = max(3, min(lag, shape.context // 3))
        # The statistics of lumpy demand are those of its few large values, so none is heeded.
        self.limit = 0.0 if shape.lumpiness else _FARTHEST
        before, after = torch.arange(1.0 - shape.context, 1), torch.arange(1.0, shape.horizon + 1)
        spans = torch.tensor([[shape.context / 6], [shape.context / 12], [4]])
        self.register_buffer("usual_forecast", torch.tensor(_OF_FORECAST))
        self.register_buffer("usual_range", torch.tensor(_OF_RANGE))
        self.register_buffer("recency", (before / spans).exp().clamp(min=1e-8), persistent=False)
        self.register_buffer("fading", (-after / 8).exp().cumsum(0), persistent=False)
        self.register_buffer("log_steps", after.log() - after.log().mean(), persistent=False)
        self.forecast = nn.Parameter(torch.zeros(shape.targets, *self.usual_forecast.shape))
        self.range = nn.Parameter(torch.zeros(shape.targets, *self.usual_range.shape))
        self.rise = nn.Parameter(torch.zeros(shape.targets, 1))  # How far it outlasts a fall.
        self.register_load_state_dict_pre_hook(_zeros_if_not_stored)  # type: ignore[no-untyped-call]

    def forward(
        self, x: Tensor, rest: Tensor, observed: Tensor, slope: Tensor, offset: Tensor, unit: Tensor
    ) -> Adjustments:
        """`rest` is the window `x` less its trend and seasons, and the others are `Smoothing`'s."""
        x, rest, slope = x.detach(), rest.detach(), slope.detach()

        def size(change: Tensor, weights: Tensor) -> Tensor:
            total = (change.abs() * weights).sum(-1, keepdim=True) + 0.1 * unit
            return total / (weights.sum(-1, keepdim=True) + 0.1)

        change, paired = changes(rest, observed, 1)
        noise, wander = size(change, paired), size(*changes(rest, observed, self.lag))
        steepness, level, positive = slope * self.lag / wander, offset + 1, offset > 0
        lately = (masked_mean(x, observed * self.recency[1]) + level).clamp(min=0.1)
        statistics = [  # But for the first, each is about 0 in a typical window.
            torch.full_like(noise, 0.5),
            (wander / noise).log() - 0.3,
            steepness.abs().log1p() - 0.5,
            steepness.tanh(),
            _FARTHEST * _ends_in_a_jump(x, observed, 1) * _ends_in_a_jump(x, observed, self.lag),
            (noise / unit).log() + 0.3,
            (size(change, paired * self.recency[0]) / noise).log(),
            positive * ((noise / level).log() / 3 + 1),
            positive * (lately / level).log(),
            3 / (observed.sum(-1, keepdim=True) + 1).sqrt() - 0.5,
        ]
        rows = torch.cat(statistics, -1).clamp(-self.limit, self.limit).unsqueeze(-1)
        # The factors of the parameters suit them to a standard normal prior.
        first = rows[:, :, : len(_OF_FORECAST)].tanh()
        settings = (first * (self.usual_forecast + 2 * self.forecast)).sum(2)
        of_range = (rows * (self.usual_range + self.range / 4)).sum(2)
        latest_slope = masked_mean(change, paired * self.recency[2])
        return Adjustments(
            levels=settings[..., :-1],
            trend=2 * self.rise * rows[:, :, 3],
            momentum=(settings[..., -1:] / 4).tanh() * latest_slope * self.fading,
            width=(of_range[..., :1] + of_range[..., 1:] * self.log_steps / 2).exp(),
        )


def _ends_in_a_jump(x: Tensor, observed: Tensor, lag: int) -> Tensor:
    """Return 1 where the last change is far above the others. A sale after none is no jump."""
    change, paired = changes(x, observed, lag)
    sizes, paired = change[..., :-1].abs(), paired[..., :-1]
    varies = masked_mean((sizes > 1e-6).to(x.dtype), paired) > 0.501
    return (varies & (change[..., -1:].abs() > _JUMP * masked_mean(sizes, paired))).to(x.dtype)


def _zeros_if_not_stored(
    module: Adaptation, weights: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Give weights that adjust nothing to a run that has none, as those of format 2 have not."""
    if f"{prefix}forecast" not in weights:
        for name, values in module.state_dict().items():
            weights[prefix + name] = torch.zeros_like(values)
