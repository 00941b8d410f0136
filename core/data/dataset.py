"""Examples held as tensors. A batch is one indexing of each: no loader, no collating."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from mltk.core.data.ragged import records
from mltk.core.onnx.ports import PREFIX, Array, Feeds

TARGET = f"{PREFIX}target"  # Among the arrays of a data set.


class Tensors(tuple[Tensor, ...]):
    """A tuple whose tensors also have names: both `*inputs` and `inputs["lengths"]` work."""

    names: tuple[str, ...]

    def __new__(cls, named: Mapping[str, Tensor]) -> Self:
        tensors = super().__new__(cls, named.values())
        tensors.names = tuple(named)
        return tensors

    @classmethod
    def from_numpy(cls, arrays: Mapping[str, Array]) -> Self:
        """Wrap arrays, such as a preprocessing graph's outputs, without copying them."""
        return cls({n.removeprefix(PREFIX): torch.from_numpy(a) for n, a in arrays.items()})

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.as_dict(),)

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Tensor, ...]: ...
    def __getitem__(self, key: str | SupportsIndex | slice) -> Tensor | tuple[Tensor, ...]:
        return self.as_dict()[key] if isinstance(key, str) else super().__getitem__(key)

    def as_dict(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self, strict=True))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(dict(zip(self.names, map(function, self), strict=True)))

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: tensor.to(device))


# So that torch.export and vmap look inside it.
register_pytree_node(
    Tensors,
    lambda tensors: (list(tensors), tensors.names),
    lambda values, names: Tensors(dict(zip(names, values, strict=True))),
)


def as_array(outputs: Tensor | Tensors) -> Array:
    """Return a network's outputs as one array, which is of `records` if they have names."""
    if isinstance(outputs, Tensors):
        return records(**{name: as_array(tensor) for name, tensor in outputs.as_dict().items()})
    return (outputs.float() if outputs.is_floating_point() else outputs.int()).numpy(force=True)


class Batch(NamedTuple):
    """The network's inputs, in the order that `forward` takes them, and the encoded targets."""

    inputs: Tensors  # A tuple that also has names, as in `inputs["lengths"]`.
    target: Tensor  # Or `Tensors`, if the head encodes `records`.

    @property
    def weight(self) -> Tensor | None:
        """Each example's `--weight`, if there is one."""
        return None


class _WeightedBatch(Batch):
    @property
    def weight(self) -> Tensor:
        return self.target[:, -1]


class Dataset:
    """Examples that have been through the preprocessing graph, by the names of its outputs."""

    static_shapes = True  # Whether a batch's shapes follow from its size, as a CUDA graph needs.
    share = slice(None)  # Of each training batch, where several processes train together.
    weighted = False  # Whether `target` ends in a column of weights.
    named_target: Array | None = None  # Of `records`. Each `target` is then a place among these.

    @property
    def cheap_to_repeat(self) -> bool:
        """Whether its examples are rows of numbers. Photos and texts cost too much for that."""
        return type(self).batch is Dataset.batch

    def __init__(self, inputs: Mapping[str, Array], target: Array) -> None:
        self.tensors = Tensors.from_numpy(inputs)  # Each has a row for each example.
        self.target = torch.from_numpy(target)

    def __len__(self) -> int:
        return len(self.target)

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        """Return the examples at these positions."""
        rows = torch.as_tensor(rows, device=self.target.device)
        inputs = self.tensors.map(lambda tensor: tensor.index_select(0, rows))
        return self.as_batch(inputs, self.target.index_select(0, rows))

    def as_batch(self, inputs: Tensors, target: Tensor) -> Batch:
        """Return the batch of some inputs and their rows of `target`."""
        if self.named_target is None:
            return (_WeightedBatch if self.weighted else Batch)(inputs, target)
        own = self.named_target[target[:, 0].numpy(force=True)]
        named: Any = Tensors.from_numpy({name: own[name].copy() for name in own.dtype.names or ()})
        return Batch(inputs, named.to(target.device))

    def subset(self, rows: Tensor | Array) -> Self:
        """Return the examples at these positions, as a data set."""
        part, places = copy.copy(self), torch.as_tensor(rows, device=self.target.device)
        part.tensors, part.target = self.tensors.map(lambda t: t[places]), self.target[places]
        return part

    def training_fold(self, rows: Tensor) -> Self:
        """Return the examples at these positions, holding nothing of the others' targets."""
        return self.subset(rows)

    @property
    def typical_target(self) -> Tensor:
        """Targets to take statistics from, which are the same in every process."""
        return self.target

    def to_arrays(self) -> Feeds:
        """Return the examples as arrays, which more examples would lengthen."""
        tensors = self.tensors.as_dict() | {TARGET: self.target}
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    @classmethod
    def from_arrays(cls, arrays: Feeds) -> Self:
        """Return the examples that `to_arrays` gave, without copying them."""
        return cls({name: v for name, v in arrays.items() if name != TARGET}, arrays[TARGET])

    def select(self, names: Iterable[str]) -> "Dataset":
        """Return the examples with only some of their `tensors`, as a molecule's table."""
        part = Dataset({}, np.zeros(0))
        part.tensors, part.target = Tensors({n: self.tensors[n] for n in names}), self.target
        part.weighted = self.weighted
        return part

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        """Yield every example once. `shuffle` is for training, and uses torch's global generator.

        The batches are as even as can be, since a last one of a single example would give a wild
        gradient, and break batch normalisation.
        """
        order = torch.randperm(len(self)) if shuffle else torch.arange(len(self))
        return self._of(order.to(self.target.device).tensor_split(self.steps(size)), shuffle)

    def _of(self, groups: Iterable[Tensor], training: bool) -> Iterator[Batch]:
        return (self.batch(rows[self.share] if training else rows) for rows in groups)

    def group_by_length(self, rows: Tensor, size: int) -> Sequence[Tensor]:
        """Split some rows into batches that need little padding."""
        return list(rows.split(size))

    def split_to_fit(self, rows: Tensor) -> Sequence[Tensor]:
        """Split some rows, in order, if padding them to their longest would fill the memory."""
        return [rows]

    def shard(self, rank: int, size: int) -> Self:
        """Return the data set whose training batches are one process's part of each."""
        part = copy.copy(self)
        part.share = slice(rank, None, size)
        return part

    def in_order(self, size: int) -> Iterator[Batch]:
        """Yield every example once, in its own order even where `batches` groups them."""
        groups = torch.arange(len(self)).tensor_split(self.steps(size))
        return (self.batch(rows) for group in groups for rows in self.split_to_fit(group))

    def steps(self, size: int) -> int:
        """Return how many batches `batches` gives."""
        return len(self) if size == 1 else max(1, min(math.ceil(len(self) / size), len(self) // 2))

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.tensors = self.tensors.to(device)
        moved.target = self.target.to(device)
        return moved
