"""Windows of series, cut for each batch, so that memory grows with the table alone."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Tensors
from mltk.plugins.kinds.forecast.origins import Timeline
from mltk.plugins.kinds.forecast.shape import ForecastShape
from mltk.plugins.kinds.forecast.truth import Actuals

_FEWEST_STEPS = 20  # In an epoch of training, so that a short series is not mostly validating.


class Windows(Dataset):
    """Gives the inputs of `ForecastShape`, and the target `[batch, targets, horizon + 1]`.

    The target's last number is the scale of its series. Shuffled batches are drawn afresh from
    every origin before the timeline's cuts, of which `origins` may be only some.
    """

    static_shapes = False

    def __init__(
        self, origins: Array, actuals: Actuals, encoded: Mapping[str, Array], shape: ForecastShape
    ) -> None:
        self._origins, self._actuals = origins, actuals
        self._encoded, self._shape = encoded, shape
        self._device = torch.device("cpu")
        self._pool = self._trainable()
        self.target = torch.from_numpy(actuals.values[origins])

    def __len__(self) -> int:
        return len(self._origins)

    @property
    def values(self) -> int:
        """How many values there are to learn from."""
        return len(self._pool) * self._shape.targets

    @property
    def segments(self) -> int:
        """How many of the windows could be laid side by side without their horizons meeting."""
        return len(np.unique(self._actuals.timeline.segments(self._origins, self._shape.horizon)))

    def with_validation(self) -> Self:
        """Return the data set that also draws from what was held out."""
        whole, uncut = copy.copy(self), Timeline.of(self._actuals.timeline.panel)
        whole._actuals = replace(self._actuals, timeline=uncut)
        whole._pool = whole._trainable()
        return whole

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        return self._at(self._origins[torch.as_tensor(rows).cpu().numpy()])

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        if not shuffle:
            return self.in_order(size)
        draws = torch.randint(len(self._pool), (self.steps(size), min(size, len(self._pool))))
        return (self._at(self._pool[rows[self.share]]) for rows in draws.numpy())

    def in_order(self, size: int) -> Iterator[Batch]:
        return map(self.batch, torch.arange(len(self)).split(size))

    def steps(self, size: int) -> int:
        return max(_FEWEST_STEPS, super().steps(size))

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved._device = device
        return moved

    def _trainable(self) -> Array:
        pool = self._actuals.timeline.trainable(self._shape.seasons[0])
        return pool if len(pool) else self._origins

    def _at(self, origins: Array) -> Batch:
        actuals, encoded, shape = self._actuals, self._encoded, self._shape
        timeline, panel = actuals.timeline, actuals.timeline.panel
        inputs = {
            "history": panel.windows(actuals.values, origins, shape.context).swapaxes(1, 2),
            "nonnegative": encoded["nonnegative"][origins],
            "past": panel.windows(encoded["past"], origins, shape.context),
            "known": panel.windows(encoded["known"], origins, shape.context, shape.horizon),
            "static": encoded["static"][panel.owners[origins]],
            "calendar": encoded["calendar"][origins],
        }
        scale = actuals.scales[timeline.stop_after(origins) - 1]
        target = np.concatenate([actuals.actual(origins), scale[:, None]], 1).swapaxes(1, 2)
        tensors = Tensors.from_numpy(inputs).map(Tensor.contiguous).to(self._device)
        return Batch(tensors, torch.from_numpy(target).contiguous().to(self._device))
