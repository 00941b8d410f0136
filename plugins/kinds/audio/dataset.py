"""Batches of spectrograms. Those of like length go together, so little is padding."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Ragged, Tensors
from mltk.plugins.kinds.audio.augment import Augmentation

CROP = 3000  # Frames. A step of training takes so many of a longer clip, from a random place.
_PADDED = 50_000  # Frames of a batch that is only answered.
_JITTER = 0.3


class AudioDataset(Dataset):
    """Its `items` are `Spectrogram`s. Training chooses the `augmentation`."""

    static_shapes = False
    augmentation: Augmentation | None = None

    def __init__(self, items: Array, target: Array, augment: bool | None, classes: bool) -> None:
        super().__init__({}, target)
        self.items, self.augment, self.classes = items, augment, classes
        self.frames = torch.tensor([item.frames for item in items])

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        rows = torch.as_tensor(rows).cpu()
        return self._batch(rows, [item.read() for item in self.items[rows.numpy()]], None)

    def varied(self, rows: Tensor, augmentation: Augmentation | None) -> Batch:
        """Return a batch for training, in which no clip is longer than CROP."""
        firsts = (torch.rand(len(rows)) * (self.frames[rows] - CROP + 1).clamp(min=0)).long()
        pairs = zip(self.items[rows.numpy()], firsts.tolist(), strict=True)
        return self._batch(rows, [item.read(first, CROP) for item, first in pairs], augmentation)

    def _batch(self, rows: Tensor, parts: list[Array], augmentation: Augmentation | None) -> Batch:
        ragged = Ragged.of_rows(parts)
        spectrogram, lengths = map(torch.from_numpy, (ragged.padded(-1), ragged.lengths))
        if augmentation and augmentation.ways:
            spectrogram, lengths = augmentation(spectrogram, lengths)
        inputs, device = (
            Tensors({"spectrogram": spectrogram, "lengths": lengths}),
            self.target.device,
        )
        return self.as_batch(inputs.to(device), self.target[rows.to(device)])

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        if not shuffle:
            return map(self.batch, self.group_by_length(torch.arange(len(self)), size))
        keys = self.frames.clamp(max=CROP) * (1 + _JITTER * torch.rand(len(self)))
        groups = keys.argsort(stable=True).tensor_split(self.steps(size))
        order = torch.randperm(len(groups)).tolist()
        return (self.varied(groups[n][self.share], self.augmentation) for n in order)

    def group_by_length(self, rows: Tensor, size: int) -> Sequence[Tensor]:
        groups = rows[self.frames[rows].argsort(stable=True)].split(size)
        return [part for group in groups for part in self.split_to_fit(group)]

    def split_to_fit(self, rows: Tensor) -> Sequence[Tensor]:
        if len(rows) == 1 or len(rows) * self.frames[rows].max() <= _PADDED:
            return [rows]
        return [part for half in rows.tensor_split(2) for part in self.split_to_fit(half)]

    def subset(self, rows: Tensor | Array) -> Self:
        part, places = super().subset(rows), torch.as_tensor(rows).cpu()
        part.items, part.frames = self.items[places.numpy()], self.frames[places]
        return part

    def joined(self, other: Self) -> Self:
        """Return its examples and then the other's."""
        whole = copy.copy(self)
        whole.items = np.concatenate([self.items, other.items])
        whole.frames = torch.cat([self.frames, other.frames])
        whole.target = torch.cat([self.target, other.target])
        return whole
