"""Examples held as tensors. A batch is one indexing of each: no loader, no collating."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mltk.core.onnx.ports import Array


class Batch(NamedTuple):
    """The network's inputs, in the order that `forward` takes them, and the encoded targets."""

    inputs: tuple[Tensor, ...]
    target: Tensor


class Dataset:
    """Examples that have been through the preprocessing graph."""

    static_shapes = True  # Whether a batch's shapes follow from its size, as a CUDA graph needs.
    _share = slice(None)  # Of each training batch, where several processes train together.

    @property
    def _cheap_to_repeat(self) -> bool:
        """Whether its examples are rows of numbers. Photos and texts cost too much for that."""
        return type(self).batch is Dataset.batch

    def __init__(self, inputs: Sequence[Array], target: Array) -> None:
        self._inputs = tuple(map(torch.from_numpy, inputs))
        self.target = torch.from_numpy(target)

    def __len__(self) -> int:
        return len(self.target)

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        """Return the examples at these positions."""
        rows = torch.as_tensor(rows, device=self.target.device)
        inputs = tuple(tensor.index_select(0, rows) for tensor in self._inputs)
        return Batch(inputs, self.target.index_select(0, rows))

    def subset(self, rows: Tensor | Array) -> Self:
        """Return the examples at these positions, as a data set."""
        part = copy.copy(self)
        part._inputs, part.target = Dataset.batch(self, torch.as_tensor(rows))
        return part

    def _training_fold(self, rows: Tensor) -> Self:
        """Return the examples at these positions, holding nothing of the others' targets."""
        return self.subset(rows)

    @property
    def _typical_target(self) -> Tensor:
        """Targets to take statistics from, which are the same in every process."""
        return self.target

    def _to_arrays(self) -> list[Array]:
        """Return the examples as arrays, which more examples would lengthen. Targets are last."""
        return [tensor.numpy() for tensor in (*self._inputs, self.target)]

    @classmethod
    def _from_arrays(cls, arrays: Sequence[Array]) -> Self:
        """Return the examples that `_to_arrays` gave, without copying them."""
        return cls(arrays[:-1], arrays[-1])

    def _table(self) -> "Dataset":
        """Return the examples as the rows of their shape's `table`."""
        return self

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        """Yield every example once. `shuffle` is for training, and uses torch's global generator.

        The batches are as even as can be, since a last one of a single example would give a wild
        gradient, and break batch normalisation.
        """
        order = torch.randperm(len(self)) if shuffle else torch.arange(len(self))
        return self._of(order.to(self.target.device).tensor_split(self.steps(size)), shuffle)

    def _of(self, groups: Iterable[Tensor], training: bool) -> Iterator[Batch]:
        return (self.batch(rows[self._share] if training else rows) for rows in groups)

    def _alike(self, rows: Tensor, size: int) -> Sequence[Tensor]:
        """Split some rows into batches that need little padding."""
        return list(rows.split(size))

    def _bounded(self, rows: Tensor) -> Sequence[Tensor]:
        """Split some rows, in order, if padding them to their longest would fill the memory."""
        return [rows]

    def _shared(self, rank: int, size: int) -> Self:
        part = copy.copy(self)
        part._share = slice(rank, None, size)
        return part

    def in_order(self, size: int) -> Iterator[Batch]:
        """Yield every example once, in its own order even where `batches` groups them."""
        groups = torch.arange(len(self)).tensor_split(self.steps(size))
        return (self.batch(rows) for group in groups for rows in self._bounded(group))

    def steps(self, size: int) -> int:
        """Return how many batches `batches` gives."""
        return len(self) if size == 1 else max(1, min(math.ceil(len(self) / size), len(self) // 2))

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved._inputs = tuple(tensor.to(device) for tensor in self._inputs)
        moved.target = self.target.to(device)
        return moved
