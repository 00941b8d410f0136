"""What a family is told about series that are to be forecast."""

import math
from dataclasses import dataclass

from mltk.plugins import Training
from mltk.plugins.kinds.forecast.cold_start import ColdStart

_PATCHES = 16
PAST_CHANNELS = 6  # More past columns than this are mixed down to so many.
SUMMARY = 8  # Numbers that describe a window as a whole.


@dataclass(frozen=True)
class ForecastShape:
    """The network is called as `model(history, nonnegative, past, known, static, calendar)`.

    `Forecaster` takes those, and leaves a family the part in which families differ.

    history: float32 `[batch, targets, context]`, in the targets' units, and NaN where missing.
    nonnegative: float32 `[batch, targets]`: 1 for a series that is not to go below 0.
    past: float32 `[batch, context, past]`: standardised or one-hot, and NaN where missing.
    known: the same, `[batch, context + horizon, known]`. The last columns mark the special days.
    static: float32 `[batch, static]`, and 0 where missing.
    calendar: float32 `[batch, 2 * len(cycles)]`: the cosines and then the sines of where the last
        step of history lies in each cycle, or 0 if its time is not given.

    Attributes:
        seasons: The steps in each season, the main one first. 1 stands for none.
        cycles: The length in steps of each wave of the calendar.
        special_days: For each, the log of its factor on each target, or 0 where that has none.
        cold_starts: For each target, its forecast from no history. There may be none.
        lumpiness: If a few large values make the mean, about the steps between them; or else 0.
        masks_every_spike: Whether even a last value may be taken for a spike, and in a forecast of
            the mean, as the weights of format 2 were trained.
    """

    context: int
    horizon: int
    seasons: tuple[int, ...]
    targets: int
    past: int
    known: int
    static: int
    cycles: tuple[float, ...]
    special_days: tuple[tuple[float, ...], ...] = ()
    cold_starts: tuple[ColdStart, ...] = ()
    lumpiness: float = 0
    masks_every_spike: bool = False

    @property
    def channels(self) -> int:
        """How many numbers a backbone is given for each step."""
        return 2 + min(self.past, PAST_CHANNELS)

    @property
    def patch_length(self) -> int:
        return math.ceil(self.context / _PATCHES)

    @property
    def patches(self) -> int:
        """How many patches of consecutive steps a backbone is given."""
        return math.ceil(self.context / self.patch_length)

    @property
    def features(self) -> int:
        """How many numbers a backbone is given for each patch."""
        return self.patch_length * self.channels + SUMMARY


def forecast_training(shape: ForecastShape, examples: int, learning_rate: float = 2e-3) -> Training:
    """Return the loop's defaults for a `Forecaster`: a few thousand steps at most."""
    forecasts = examples * shape.targets
    batch = min(256, max(32, forecasts // 32))
    return Training(
        epochs=25,
        batch_size=max(8, batch // shape.targets),
        learning_rate=learning_rate,
        weight_decay=0.05,
        clip=1.0,
        average=0.99,
        patience=5,
    )
