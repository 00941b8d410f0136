"""The form of a trained `mlp` that is exported: the same function, with its constants folded."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .model import MLP


class FoldedNumbers(nn.Module):
    """Each number's vector from one product, with the batch as the last axis.

    A number that has been clipped is itself one more piece, so wide that it never reaches an end.
    onnxruntime broadcasts along the last axis, which it does several times faster if that is long.
    """

    def __init__(self, vectors: Any, limits: Tensor) -> None:
        super().__init__()
        spans = 2 * limits.abs().amax(0).clamp(min=1)[:, None, None]  # [N, 1, 1]
        self.slopes = torch.cat([1 / spans, vectors.pieces.slope.mT], 1)  # [N, 1 + bins, 1]
        self.offsets = torch.cat([0 * spans, vectors.pieces.offset.mT], 1)
        weights = torch.cat([spans * vectors.straight[:, None], vectors.bent], 1)
        self.weights = weights.detach().mT  # [N, size, 1 + bins]
        self.width = vectors.width

    def forward(self, numbers: Tensor) -> Tensor:  # [B, N] -> [B, N * size]
        pieces = torch.addcmul(self.offsets, numbers.T[:, None], self.slopes).clamp(-0.5, 0.5)
        return (self.weights @ pieces).view(self.width, -1).T


def fold(model: MLP) -> nn.Module:
    """Return a twin that onnxruntime runs faster, or the model itself if it has nothing to fold."""
    if model.limits is None or not hasattr(model.encoder.numbers, "pieces"):
        return model
    twin = copy.deepcopy(model)
    twin.encoder.numbers = FoldedNumbers(model.encoder.numbers, model.limits)
    return twin
