"""What is known of a molecule as a whole, which joins its pooled atoms."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import TableEncoder, TableShape

from . import Options

_BOUND = 3.0  # Standard deviations. A rare substructure or a huge molecule lies dozens away.


class Columns(nn.Module):
    """Encodes the columns that the options ask for. In an ensemble, the table has more."""

    chosen: Tensor

    def __init__(self, options: Options, table: TableShape) -> None:
        super().__init__()
        wanted = {"descriptor": options.descriptors, "fingerprint": options.fingerprint}
        chosen = [
            place
            for place, number in enumerate(table.numbers)
            if wanted.get(number.derived, options.other_columns)
        ]
        self.register_buffer("chosen", torch.tensor(chosen, dtype=torch.int64), persistent=False)
        numbers = tuple(table.numbers[place] for place in chosen)
        categories = table.categories if options.other_columns else ()
        self.encoder = TableEncoder(replace(table, numbers=numbers, categories=categories))
        self.width = self.encoder.width

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, width]
        bounded = _BOUND * (numbers.index_select(1, self.chosen) / _BOUND).tanh()
        features: Tensor = self.encoder(bounded, categories)
        return features
