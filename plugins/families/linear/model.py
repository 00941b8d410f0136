"""The network of the `linear` family."""

import itertools
import math
from collections import Counter

import torch
from torch import Tensor, nn

from mltk.plugins import Classify, Head, MltkError, Regress, TableEncoder, TableShape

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


def weight_table(model: Linear, shape: TableShape, head: Head) -> list[dict[str, str | float]]:
    """Return rows from which the prediction, or each class's logit, can be worked out by hand."""
    weight, bias = model.layer.weight.detach().double(), model.layer.bias.detach().double()
    numbers = shape.numbers
    levels = [f"{c.name} = {level or '(missing)'}" for c in shape.categories for level in c.levels]
    units = [number.scale for number in numbers] + [1.0] * len(levels)
    spreads = model.spreads.tolist() if model.products else []
    for product, spread in zip(model.products, spreads, strict=True):
        units.append(spread * math.prod(numbers[position].scale for position in product))
    weight = weight / torch.tensor(units, dtype=torch.float64)

    if model.products:  # Multiplying the products out would give huge weights that cancel.
        names = [f"({number.name} - {number.centre:.7g})" for number in numbers]
    else:
        names = [number.name for number in numbers]
        centres = torch.tensor([number.centre for number in numbers], dtype=torch.float64)
        bias = bias - weight[:, : len(numbers)] @ centres
    products = [
        " * ".join(f"{names[i]}^{n}" if n > 1 else names[i] for i, n in Counter(product).items())
        for product in model.products
    ]

    table = torch.cat([bias[:, None], weight], dim=1)  # [outputs, 1 + terms]
    if isinstance(head, Regress):  # An interval's further outputs are no part of the prediction.
        table = table[:1] * head.scale
        table[0, 0] += head.mean
        titles = ["weight"]
    elif type(head) is not Classify:
        titles = [f"output {number}" for number in range(head.outputs)]
    else:
        table = table / (head.temperature or 1)
        if head.weights and head.temperature:
            table[:, 0] -= table.new_tensor(head.weights).log()
        titles = [f"logit of {name}" for name in head.classes]
        if head.positive is not None:
            positive = head.classes.index(head.positive)
            table = (table[positive] - table[1 - positive])[None]
            titles = [f"log-odds of {head.positive}"]
    terms = ["(intercept)", *names, *levels, *products]
    return [
        {"term": term, **dict(zip(titles, values, strict=True))}
        for term, values in zip(terms, table.T.tolist(), strict=True)
    ]
