"""Varies spectrograms in training, as another speaker, room or microphone would."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import real_positions
from mltk.plugins.kinds.audio.shape import DECIBELS, AudioShape

WAYS = ("pitch", "timbre", "noise", "timing", "bandwidth")
_PITCH, _TEMPO = 0.15, 0.25  # Natural logarithms of the greatest factors.
_EQUALISER = 5 / DECIBELS  # The spread of each of three cosines over the bands.
_NOISE = (25 / DECIBELS, 80 / DECIBELS)  # Below the strongest cell.
_TELEPHONE, _NARROWED = 3600, 0.15  # A share of the clips lose all above so many Hz.
_SHIFT, _MASKS, _MASKED = 0.12, 2, 0.12  # Shares of a clip's frames, or of its bands.
_LOG_POWER = DECIBELS / 10 * math.log(10)  # The natural logarithm of a unit's power.


@dataclass(frozen=True)
class Augmentation:
    """Varies some of the WAYS. With `masks`, it also hides bands and frames (Park et al., 2019)."""

    shape: AudioShape
    ways: Collection[str]
    masks: bool = False

    def __call__(self, spectrogram: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Take and give `[B, frames, mels]` and `[B]`, on the CPU."""
        real = real_positions(lengths, spectrogram.shape[1])[..., None]
        top = torch.where(real, spectrogram, -math.inf).amax((1, 2), keepdim=True)
        x = torch.where(real, spectrogram - top, -2.0)  # From -2 to 0.
        edges = self.shape.config.edges
        heard = torch.from_numpy(edges[:-2] < self.shape.bandwidth)
        if "timing" in self.ways:
            x, lengths = _retimed(x, lengths)
        if "pitch" in self.ways:
            sources = edges[1:-1] / np.exp(_uniform(len(x), _PITCH).numpy())
            places = np.interp(sources, edges[1:-1], np.arange(x.shape[2]))
            x = _interpolated(x.mT, torch.from_numpy(places).float().clamp(max=heard.sum() - 1)).mT
        if "timbre" in self.ways:
            x = torch.where(x > -2, x + _curves(len(x), x.shape[2], _EQUALISER), x)
        if "noise" in self.ways:
            x = _with_noise(x)
        if "bandwidth" in self.ways:
            narrow = torch.rand(len(x), 1, 1) < _NARROWED
            heard = heard & ~(narrow & torch.from_numpy(edges[:-2] > _TELEPHONE))
        real = real_positions(lengths, x.shape[1])[..., None]
        x = torch.where(real & heard, x, -math.inf)
        x = (x - x.amax((1, 2), keepdim=True)).clamp(min=-2)
        if self.masks:
            x = self._masked(x, lengths)
        return torch.where(real, x + top, -1.0), lengths

    def _masked(self, x: Tensor, lengths: Tensor) -> Tensor:
        mean = torch.where(x > -2, x, math.nan).nanmean((1, 2), keepdim=True).nan_to_num(-2)
        bands = torch.full_like(lengths, x.shape[2])
        for _ in range(_MASKS):
            if "timing" in self.ways:
                x = torch.where(_stretch(lengths, x.shape[1])[:, :, None], mean, x)
            if "pitch" in self.ways:
                x = torch.where(_stretch(bands, x.shape[2])[:, None], mean, x)
        return x


def _uniform(count: int, reach: float) -> Tensor:  # -> [count, 1]
    return reach * (2 * torch.rand(count, 1) - 1)


def _interpolated(x: Tensor, places: Tensor) -> Tensor:  # [B, N, C], [B, M] -> [B, M, C]
    rows, below = torch.arange(len(x))[:, None], places.floor().long().clamp(0, x.shape[1] - 1)
    above = (below + 1).clamp(max=x.shape[1] - 1)
    return x[rows, below].lerp(x[rows, above], (places - below).clamp(0, 1)[..., None])


def _retimed(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Play each clip at another speed, starting and ending a little earlier or later."""
    count, sizes = len(x), lengths[:, None]
    start, stop = sizes * _uniform(count, _SHIFT), sizes * (1 + _uniform(count, _SHIFT))
    speed = _uniform(count, _TEMPO).exp()
    new = ((stop - start) / speed).round().long().clamp(min=1)[:, 0]
    places = start + speed * torch.arange(int(new.max()))
    inside = (places > -1) & (places < sizes)
    quietest = torch.where(real_positions(lengths, x.shape[1])[..., None], x, 0).amin(1, True)
    moved = _interpolated(x, torch.minimum(places, sizes - 1))
    return torch.where(inside[..., None], moved, quietest), new


def _curves(count: int, mels: int, spread: float) -> Tensor:  # -> [count, 1, mels]
    cosines = torch.cos(torch.arange(1, 4)[:, None] * torch.linspace(0, math.pi, mels))
    return spread * torch.randn(count, 1, 3) @ cosines


def _with_noise(x: Tensor) -> Tensor:
    level = x.amax((1, 2), keepdim=True) - torch.empty(len(x), 1, 1).uniform_(*_NOISE)
    flicker = 3.5 / DECIBELS * torch.randn_like(x)  # As a band of a few frequencies does.
    noise = level + _curves(len(x), x.shape[2], _EQUALISER) + flicker
    return torch.logaddexp(x * _LOG_POWER, noise * _LOG_POWER) / _LOG_POWER


def _stretch(sizes: Tensor, width: int) -> Tensor:  # -> [B, width]
    """Mask a short stretch at a random place within each size."""
    length = torch.rand(len(sizes), 1) * _MASKED * sizes[:, None]
    start = torch.rand(len(sizes), 1) * (sizes[:, None] - length)
    return (torch.arange(width) >= start) & (torch.arange(width) < start + length)
