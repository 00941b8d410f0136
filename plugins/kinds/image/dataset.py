"""Batches from the cache of resized images."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Session, Tensors
from mltk.plugins.kinds.image.augment import Augmentation


class ImageDataset(Dataset):
    """The cache stays uint8, and each batch goes through the preprocessing graph's scaling."""

    def __init__(
        self, cache: Array, target: Array, scaling: Session, augment: Augmentation
    ) -> None:
        super().__init__({}, target)
        self._cache, self._scaling, self._augment = cache, scaling, augment
        self._places = np.arange(len(cache))  # Of its examples in the cache.

    def to(self, device: torch.device) -> Self:
        """Move to a device. A GPU that has the room gets all the images, scaled once."""
        moved = super().to(device)
        if device.type == "cuda" and 16 * self._cache.size < torch.cuda.mem_get_info(device)[0]:
            images = [batch.inputs["image"] for batch in moved.in_order(256)]
            moved.tensors = Tensors({"image": torch.cat(images)})
        return moved

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        if self.tensors:
            return super().batch(rows)
        rows = torch.as_tensor(rows)
        scaled = self._scaling.run({"image": self._cache[self._places[rows.numpy(force=True)]]})
        return (
            super().batch(rows)._replace(inputs=Tensors.from_numpy(scaled).to(self.target.device))
        )

    def subset(self, rows: Tensor | Array) -> Self:
        part = super().subset(rows)
        part._places = self._places[torch.as_tensor(rows).numpy(force=True)]
        return part

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        for batch in super().batches(size, shuffle=shuffle):
            yield batch._replace(inputs=batch.inputs.map(self._augment)) if shuffle else batch
