"""Keeps a batch's real positions as one matrix, so that no dense layer works on padding."""

import torch
from torch import Tensor
from torch.nn.functional import embedding


class Packing:
    """Moves values between `[B, N, ...]` and the `T` rows that are real.

    Padding gets a copy of the real position before it, which attention then masks.
    """

    def __init__(self, real: Tensor, heads: int) -> None:
        batch, length = real.shape
        self._rows = real.flatten().nonzero().squeeze(1)
        self._slots = real.flatten().long().cumsum(0).reshape(batch, length) - 1
        positions = torch.arange(length, device=real.device).expand(batch, length)
        self.positions = positions.flatten().index_select(0, self._rows)
        # With a row for each head of each position, one gather both pads and transposes.
        head = torch.arange(heads, device=real.device)
        self._spread = self._slots[:, None] * heads + head[:, None]
        first = (self._rows - self.positions) * heads + self.positions
        self._collect = first[:, None] + head * length

    def pack(self, x: Tensor) -> Tensor:  # [B, N, D] -> [T, D]
        return embedding(self._rows, x.reshape(-1, x.shape[2]))

    def unpack(self, x: Tensor) -> Tensor:  # [T, D] -> [B, N, D]
        return embedding(self._slots, x)

    def to_heads(self, x: Tensor) -> Tensor:  # [T, H, d] -> [B, H, N, d]
        return embedding(self._spread, x.reshape(-1, x.shape[2]))

    def from_heads(self, x: Tensor) -> Tensor:  # [B, H, N, d] -> [T, H d]
        width = x.shape[1] * x.shape[3]
        return embedding(self._collect, x.reshape(-1, x.shape[3])).reshape(-1, width)
