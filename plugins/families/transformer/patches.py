"""A forecaster's backbone, in which a token is a patch of steps (Nie et al., 2023)."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, ForecastShape

from . import Options
from .encoder import Encoder
from .sizes import Sizes


class PatchEncoder(nn.Module):
    """Gives the states of all patches side by side, `width` numbers in all."""

    def __init__(self, options: Options, shape: ForecastShape) -> None:
        super().__init__()
        sizes = Sizes.of(options, width=32, layers=2, positions="learnt", dropout=0.1)
        self.width = shape.patches * sizes.width
        self.embed = nn.Linear(shape.features, sizes.width)
        self.encoder = Encoder(sizes, shape.patches)
        self.dropout = Dropout(sizes.dropout)

    def forward(self, patches: Tensor) -> Tensor:  # [B, N, D] -> [B, width]
        lengths = torch.full(patches.shape[:1], patches.shape[1], device=patches.device)
        states: Tensor = self.dropout(self.encoder(self.embed(patches), lengths))
        return states.flatten(1) / math.sqrt(patches.shape[1])
