"""Arithmetic on windows that have missing values. A mask is 1 where a value is there."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import pad

TINY = 1e-12
# In mean absolute deviations: of the whole window, and of the rest of it. They are not round, so
# that whole numbers do not fall on them, where rounding would decide.
_SUSPECT, _SPIKE = 3.917, 9.871


def filled(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values with 0 for NaN, and their mask."""
    missing = values.isnan()
    return values.masked_fill(missing, 0), (~missing).to(values.dtype)


def masked_mean(values: Tensor, weights: Tensor, dim: int = -1) -> Tensor:
    # A clamp, since the converter takes the addition of so small a number for that of 0.
    total = weights.sum(dim, keepdim=True).clamp(min=TINY)
    return (values * weights).sum(dim, keepdim=True) / total


def centred(values: Tensor, mask: Tensor, dim: int = -1) -> tuple[Tensor, Tensor, Tensor]:
    """Return the values less their mean, that mean, and their mean absolute deviation from it."""
    mean = masked_mean(values, mask, dim)
    deviations = values - mean
    return deviations, mean, masked_mean(deviations.abs(), mask, dim)


def changes(values: Tensor, mask: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Return each value less the one `lag` steps before it, and the mask of those."""
    length = values.shape[-1]
    paired = mask * pad(mask, (lag, 0))[..., :length]
    return (values - pad(values, (lag, 0))[..., :length]) * paired, paired


def without_spikes(values: Tensor, mask: Tensor, seasons: Sequence[int], last: bool) -> Tensor:
    """Return the mask less any lone, extreme value, which would swamp every mean of its window.

    One is lone if the values a step away are ordinary, and those a season away too. The `last`
    value may as well be the start of a new level, so it is lone only if that is asked for.
    """
    deviations, mean, spread = centred(values, mask)
    suspect = mask * (deviations.abs() > _SUSPECT * spread)
    deviations, _, spread = centred(values, mask - suspect)
    spikes = (deviations.abs() > _SPIKE * spread) & (spread > 1e-4 * mean.abs())  # Not among zeros.
    reach, length = max(seasons), values.shape[-1]
    votes = pad(mask - 3 * suspect, (reach, reach))
    for lag in sorted({1, *seasons}):
        before, after = (votes[..., start : start + length] for start in (reach - lag, reach + lag))
        spikes = spikes & (before + after > 0)
    if not last:
        spikes = spikes & (mask.cumsum(-1) < mask.sum(-1, keepdim=True))
    return mask - suspect * spikes
