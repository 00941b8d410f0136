"""Where the answers are in a batch's outputs and target, and how much each counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.errors import MltkError, listing
from mltk.core.onnx.ports import Array, Feeds

if TYPE_CHECKING:
    from torch import Tensor, device

    from mltk.core.data.dataset import Batch


@dataclass(frozen=True)
class Layout:
    """One answer an example, `[batch, width]`. Subclasses have one a position, or a sequence."""

    decodes: ClassVar[bool] = False  # Whether answering is a search, far slower than a loss.
    width: int
    weights: tuple[float, ...] | None = None  # Of each class in the loss.
    # Whether an answer is about one row, on a scale that all share, so that a constant can rival
    # the model. A forecast is about many rows, and each series has a size of its own.
    by_row: bool = True
    names: tuple[str, ...] = ()  # Of the outputs, if they are several tensors of any shapes.

    def check(self, outputs: Tensor, target: Tensor) -> None:
        """Refuse a network's outputs of the wrong shape."""
        from mltk.core.data.dataset import Tensors

        if not self.names:
            self._require(outputs, "batch", [self.rows(target), self.width])
        elif not (isinstance(outputs, Tensors) and outputs.names == self.names):
            raise MltkError(
                f"The network must give Tensors of {listing(self.names)}, in that order."
            )

    def _require(self, outputs: object, axes: str, wanted: list[int]) -> None:
        from torch import Tensor

        actual = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if actual != wanted:
            raise MltkError(
                f"In evaluation mode the network gives {actual} and not [{axes}, head.outputs], "
                f"here {wanted}. Make the last layer head.outputs wide."
            )

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's outputs and target with a row for each true answer."""
        return outputs, target

    def gather(self, model: Callable[..., Tensor], batches: Iterable[Batch]) -> list[Tensor]:
        """Return the flattened outputs and target of several batches, end to end."""
        import torch

        with torch.no_grad():
            pairs = [self.flatten(model(*batch.inputs), batch.target) for batch in batches]
        return [torch.cat(side) for side in zip(*pairs, strict=True)]

    def rows(self, target: Tensor) -> int:
        """Return how many rows `flatten` gives."""
        return len(target[0] if isinstance(target, tuple) else target)

    def count(self, target: Tensor) -> float:
        """Return how many terms a batch's loss is the mean of."""
        return self.rows(target)

    def class_weights(self, target: Tensor) -> Tensor | float:
        """Return the weight with which a head's `loss` averages each of its `losses`."""
        return 1.0 if self.weights is None else constant(self.weights, target.device)[target]

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        """Return the network's outputs in a form that does not depend on the batch's padding."""
        return outputs

    def sequences(self, outputs: Array, lengths: Array) -> Feeds:
        """Return the `SEQUENCE` of each answer of a padded batch, if examples have several."""
        return {}

    def places_of(self, earlier: Self) -> Array:
        """Return where the outputs of the head that this one extends are. New ones come last."""
        return np.arange(earlier.width)


@functools.lru_cache(64)
def constant(values: tuple[float, ...], place: device) -> Tensor:
    """Return a cached tensor, since a copy to a GPU in every step would make the step wait."""
    import torch

    return torch.tensor(values, dtype=torch.float32, device=place)
