"""Examples in temporary files that are mapped into memory, for data that is too large to hold."""

import contextlib
import copy
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mltk.core.data.dataset import Batch, Dataset
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Array, Feeds

_RUN = 512  # Consecutive rows, which a disk reads about as fast as one.
_WINDOW = 2048  # Runs whose rows are shuffled together.
_POOL = 64  # Batches among which sequences are grouped by length.


def write_cache(parts: Iterable[Dataset]) -> Feeds:
    """Write the parts' arrays end to end, and return them as arrays on those files.

    The files have no names, so nothing is left of them however the process ends.
    """
    with contextlib.ExitStack() as stack:
        streams: list[Any] = []
        count = 0
        for part in parts:
            named = part.to_arrays()
            arrays = list(map(np.ascontiguousarray, named.values()))
            try:
                streams = streams or [
                    stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in arrays
                ]
                for stream, values in zip(streams, arrays, strict=True):
                    content = values.reshape(-1).view(np.uint8)
                    while len(content):  # A disk that is filling up takes a part, and then fails.
                        content = content[stream.write(content) :]
            except OSError as error:
                each = sum(values.nbytes for values in arrays) // max(len(part), 1)
                raise MltkError(
                    f"Cannot write the cache in {tempfile.gettempdir()}, after {count:,} rows of "
                    f"{each:,} bytes each: {error.strerror or error}. "
                    "Make room, or set TMPDIR to a larger disk."
                ) from error
            count += len(part)
        return {
            name: np.asarray(np.memmap(stream, values.dtype, "r+")).reshape(-1, *values.shape[1:])
            if stream.tell()
            else np.zeros((count, *values.shape[1:]), values.dtype)
            for name, stream, values in zip(named, streams, arrays, strict=True)
        }


class CachedDataset(Dataset):
    """The inputs of `stored` stay in their files, and only a batch of them goes to the device.

    Among several processes, each stores its own share of the `count` examples and takes all its
    batches from that. `typical` are targets that all of them know.
    """

    def __init__(self, stored: Dataset, count: int, typical: Tensor) -> None:
        self._stored, self.target = stored, stored.target
        self._count, self._typical, self.weighted = count, typical, stored.weighted
        self.static_shapes = stored.static_shapes

    def __len__(self) -> int:
        return self._count

    @property
    def typical_target(self) -> Tensor:
        return self._typical.to(self.target.device)

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        own, device = self._own(rows), self.target.device
        inputs = self._stored.batch(own).inputs.to(device)
        return self.as_batch(inputs, self.target.index_select(0, own.to(device)))

    def subset(self, rows: Tensor | Array) -> Self:
        own, part = self._own(rows), copy.copy(self)
        part._stored, part._count = self._stored.subset(own), len(own)
        part.target = self.target.index_select(0, own.to(self.target.device))
        return part

    def _own(self, rows: Tensor | Array | Sequence[int]) -> Tensor:
        """Return positions within this process's share."""
        return torch.as_tensor(rows, device="cpu") % len(self._stored)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        if not shuffle:
            return self.in_order(size)
        random = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        groups = _shuffled(len(self._stored), self.steps(size), random)
        return map(self.batch, self._regrouped(groups, random))

    def _regrouped(self, groups: Iterator[Tensor], random: torch.Generator) -> Iterator[Tensor]:
        """Deal the rows of several batches again, so that each needs little padding."""
        while pool := list(itertools.islice(groups, _POOL)):
            rows = torch.cat(pool)
            [ordered] = self._stored.group_by_length(rows, len(rows))
            alike = ordered.split(list(map(len, pool)))
            yield from (alike[n] for n in torch.randperm(len(pool), generator=random).tolist())

    def split_to_fit(self, rows: Tensor) -> Sequence[Tensor]:
        return list(rows.split(list(map(len, self._stored.split_to_fit(self._own(rows))))))

    def shard(self, rank: int, size: int) -> Self:
        return self

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.target = self.target.to(device)
        return moved


def _shuffled(count: int, steps: int, random: torch.Generator) -> Iterator[Tensor]:
    """Yield every row once, in so many even batches, reading a window of the files at a time.

    A window is runs of rows from all over the files (Xu et al., 2022). So it is a fair sample
    even of a table that is sorted by its target, and a batch is a fair sample of the window.
    """
    runs = torch.randperm(-(-count // _RUN), generator=random)
    windows, waiting = iter(runs.tensor_split(-(-len(runs) // _WINDOW))), runs[:0]
    for step in range(steps):
        size = (step + 1) * count // steps - step * count // steps
        while len(waiting) < size:
            rows = (_RUN * next(windows)[:, None] + torch.arange(_RUN)).flatten()
            rows = rows[rows < count]
            waiting = torch.cat([waiting, rows[torch.randperm(len(rows), generator=random)]])
        yield waiting[:size]
        waiting = waiting[size:]
