"""Data sets that draw their batches from others."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mltk.core.data.dataset import Batch, Dataset


class Joined(Dataset):
    """The batches of several data sets, shuffled together."""

    static_shapes = False

    def __init__(self, *parts: Dataset) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def cheap_to_repeat(self) -> bool:
        return False

    def steps(self, size: int) -> int:
        return sum(part.steps(size) for part in self.parts)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        streams = [part.batches(size, shuffle=shuffle) for part in self.parts]
        turns = [n for n, part in enumerate(self.parts) for _ in range(part.steps(size))]
        order = torch.randperm(len(turns)).tolist() if shuffle else range(len(turns))
        return (next(streams[turns[position]]) for position in order)


class Relabelled(Dataset):
    """Examples whose own targets are their numbers, with those rows of `target` in their place."""

    static_shapes = False

    def __init__(self, numbered: Dataset, target: Tensor) -> None:
        self._numbered, self.target = numbered, target

    def __len__(self) -> int:
        return len(self._numbered)

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        return self._relabelled(self._numbered.batch(rows))

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        return map(self._relabelled, self._numbered.batches(size, shuffle=shuffle))

    def group_by_length(self, rows: Tensor, size: int) -> Sequence[Tensor]:
        return self._numbered.group_by_length(rows, size)

    def _relabelled(self, batch: Batch) -> Batch:
        return Batch(batch.inputs, self.target[batch.target])
