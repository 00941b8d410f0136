"""Lets a network learn a skewed positive target on a log scale, behind an unchanged head."""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from mltk.core.contract.head import Head, Supervised
from mltk.core.data.dataset import Dataset

_LEAST_SKEW = 1.0
_STEPS = 10  # To a standard deviation.
_OFFSET = 0.01  # Of the mean. It is added before the logarithm, so that a target may be 0.


class LogScale(nn.Module):
    """Turns a network's outputs on a standardised log scale into what the head takes.

        z = (log(target + shift) - centre) / spread
        forward(z) = gain exp(centre + spread z) - shift

    z is kept within the training targets' range: the exponential of an extrapolation is wild.
    """

    shift: Tensor
    centre: Tensor
    spread: Tensor
    gain: Tensor
    least: Tensor
    most: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("shift", "centre", "spread", "gain", "least", "most"):
            self.register_buffer(name, torch.ones(()))

    @classmethod
    def fit(cls, head: Head, train: Dataset, *, skewed: bool = False) -> Self | None:
        """Return the scale for these examples, or None unless their target is a skewed amount.

        With `skewed`, any amount is taken to be so.
        """
        target, zero = (
            train.typical_target,
            head.encoded_zero if isinstance(head, Supervised) else None,
        )
        if zero is None or target.ndim > 1 or target.min() < zero - 1e-4 or zero > -1e-4:
            return None
        if not skewed and ((target - target.mean()) / target.std()).pow(3).mean() < _LEAST_SKEW:
            return None
        scale = cls().to(target.device)
        scale.shift.fill_(-zero * (1 + _OFFSET))
        logs = (target + scale.shift).log()
        scale.centre, scale.spread = logs.mean(), logs.std()
        # The ends are in the file, so they are rounded outwards to be nobody's own.
        step = scale.spread / _STEPS
        scale.least = ((logs.min() / step).floor() * step).clamp(min=(scale.shift + zero).log())
        scale.most = (logs.max() / step).ceil() * step
        return scale

    def encode(self, data: Dataset) -> Dataset:
        """Return the examples with their targets on the log scale."""
        logs = (data.target + self.shift).clamp(min=self.least.exp()).log()
        encoded = copy.copy(data)
        encoded.target = (logs - self.centre) / self.spread
        return encoded

    def calibrate(self, outputs: Tensor, target: Tensor) -> None:
        """Set the gain, so that the mean comes out right: that of logarithms is too low."""
        self.gain.fill_(1)
        self.gain = (target + self.shift).mean() / (self(outputs) + self.shift).mean()

    def forward(self, outputs: Tensor) -> Tensor:
        logs = (self.centre + self.spread * outputs).clamp(self.least, self.most)
        return self.gain * logs.exp() - self.shift
