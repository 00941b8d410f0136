"""The network of the `linear` family."""

import itertools
import math

import torch
from torch import Tensor, nn

from mltk.plugins import MltkError, TableEncoder, TableShape

MAX_FEATURES = 20_000


class Linear(nn.Module):
    """W f + b, where f holds the scaled numbers, one-hot categories, and products of numbers.

    With products it works in float64: high powers have huge weights that nearly cancel.
    """

    factors: Tensor  # [degree, products]
    spreads: Tensor

    def __init__(self, shape: TableShape, degree: int, outputs: int) -> None:
        super().__init__()
        self.encoder = TableEncoder(shape)
        count = len(shape.numbers)
        width = self.encoder.width + math.comb(count + degree, degree) - count - 1
        if width > MAX_FEATURES:
            raise MltkError(
                f"With --degree {degree} this table has {width:,} terms; the limit is "
                f"{MAX_FEATURES:,}. Lower the degree, or drop columns."
            )
        self.products = [
            product
            for size in range(2, degree + 1)
            for product in itertools.combinations_with_replacement(range(count), size)
        ]
        self.layer = nn.Linear(width, outputs, dtype=torch.float64 if self.products else None)
        if self.products:
            # Short products are filled up with the position of an added column of ones.
            padded = [product + (count,) * (degree - len(product)) for product in self.products]
            self.register_buffer("factors", torch.tensor(padded).T.contiguous())
            self.register_buffer("spreads", torch.ones(len(padded), dtype=torch.float64))

    def features(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, width]
        plain: Tensor = self.encoder(numbers, categories)
        if not self.products:
            return plain
        columns = torch.cat([numbers, torch.ones_like(numbers[:, :1])], dim=1).double()
        products = 1 / self.spreads
        for positions in self.factors:
            products = products * columns.index_select(1, positions)
        return torch.cat([plain.double(), products], dim=1)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, outputs]
        outputs: Tensor = self.layer(self.features(numbers, categories))
        return outputs.float()
