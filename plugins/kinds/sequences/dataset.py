"""Batches of sequences. Those of like length go together, so little work is spent on padding."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Feeds, Ragged, Tensors
from mltk.plugins.kinds.sequences.batching import PADDED, consecutive


class SequenceDataset(Dataset):
    """Gives the inputs `(steps, lengths)`. A ragged target is padded, with `fill`."""

    static_shapes = False

    def __init__(self, steps: Ragged, target: Array | Ragged, fill: float = 0) -> None:
        self._steps, self._target, self._fill = steps, target, fill
        self._device = torch.device("cpu")
        self._sizes = steps.lengths  # What examples are grouped by,
        self._jitter = 0.2  # blurred by this share, or the same ones would always meet.
        self.target = torch.from_numpy(target.values if isinstance(target, Ragged) else target)

    @classmethod
    def tagged(cls, steps: Ragged, places: Array, answers: Array) -> Self:
        """Pair `steps` with `answers` at some `places`. Sequences that have none are left out."""
        fill = np.nan if answers.dtype.kind == "f" else -1
        target = np.full(len(steps.values), fill, answers.dtype)
        target[places] = answers
        rows = np.unique(steps.owners[places])
        return cls(steps.take(rows), Ragged(target, steps.lengths).take(rows), fill)

    def __len__(self) -> int:
        return len(self._steps)

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        chosen = torch.as_tensor(rows).cpu().numpy()
        steps = self._steps.take(chosen)
        if isinstance(self._target, Ragged):
            target = self._target.take(chosen).padded(self._fill)
        else:
            target = self._target[chosen]
        inputs = Tensors.from_numpy(self._arrays(steps))
        return self.as_batch(inputs.map(self._widened), self._widened(torch.from_numpy(target)))

    def subset(self, rows: Tensor | Array) -> Self:
        chosen, part = torch.as_tensor(rows).cpu().numpy(), copy.copy(self)
        part._steps, part._sizes = self._steps.take(chosen), self._sizes[chosen]
        if isinstance(self._target, Ragged):
            part._target = self._target.take(chosen)
            part.target = torch.from_numpy(part._target.values)
        else:
            part._target = self._target[chosen]
            part.target = torch.from_numpy(part._target)
        return part

    def to_arrays(self) -> Feeds:
        assert not isinstance(self._target, Ragged)
        return {"steps": self._steps.values, "lengths": self._steps.lengths, "target": self._target}

    @classmethod
    def from_arrays(cls, arrays: Feeds) -> Self:
        return cls(Ragged(arrays["steps"], arrays["lengths"]), arrays["target"])

    def _arrays(self, steps: Ragged) -> Feeds:
        return {"steps": steps.padded(), "lengths": steps.lengths}

    def group_by_length(self, rows: Tensor, size: int) -> Sequence[Tensor]:
        return super().group_by_length(rows[torch.from_numpy(self._sizes)[rows].argsort()], size)

    def split_to_fit(self, rows: Tensor) -> Sequence[Tensor]:
        return [rows[part] for part in consecutive(self._steps.lengths[rows.numpy()], PADDED)]

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        keys = torch.from_numpy(self._sizes).double()
        if shuffle:
            keys = keys * (1 + self._jitter * torch.rand(len(self)))
        groups = keys.argsort(stable=True).tensor_split(self.steps(size))
        order = torch.randperm(len(groups)).tolist() if shuffle else range(len(groups))
        return self._of((groups[position] for position in order), shuffle)

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved._device = device
        return moved

    def _widened(self, values: Tensor) -> Tensor:
        # Ids are kept short until they are needed.
        return (values.long() if values.dtype == torch.int32 else values).to(self._device)


class PairsDataset(SequenceDataset):
    """A target is a sequence too. The source `texts` are kept for a teacher to answer.

    `encode` turns such texts into their ids.
    """

    def __init__(self, texts: Array, target: Ragged, encode: Callable[[Array], Ragged]) -> None:
        super().__init__(steps := encode(texts), target)
        self.texts, self._encode = texts, encode
        self._sizes = np.maximum(steps.lengths, target.lengths) + 0.1 * steps.lengths
        self._jitter = 0.05

    def subset(self, rows: Tensor | Array) -> Self:
        part = super().subset(rows)
        part.texts = self.texts[torch.as_tensor(rows).cpu().numpy()]
        return part

    def with_examples(self, texts: Array, target: Ragged) -> "PairsDataset":
        return PairsDataset(texts, target, self._encode).to(self._device)
