"""An encoder and a decoder, which the networks that generate text are made of."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import Generate, SequenceEncoder, TextShape, real_positions

from . import Stack
from .decoder import Decoder
from .encoder import Encoder
from .positions import sinusoids
from .sizes import Sizes

_EXTRA_TOKENS = 10  # Tokens that an answer may have beyond what its source's length suggests.


class EncoderDecoder(nn.Module):
    """What a model that writes token by token shares with one that writes all at once."""

    def __init__(self, options: Stack, shape: TextShape, head: Generate) -> None:
        super().__init__()
        dropout = 0.15 if head.outputs > 500 else 0.05  # Few tokens leave little to memorise.
        sizes = Sizes.of(options, width=128, layers=3, positions="sinusoidal", dropout=dropout)
        self.width, self.stretch, self.limit = sizes.width, head.stretch, head.lengths.limit
        self.architecture = (sizes.heads, sizes.positions, options.attention)  # Not in the shapes.
        self.embed = SequenceEncoder(shape, sizes.width, unknown=0, noise=0.5)
        self.encoder = Encoder(sizes, shape.lengths.longest)
        self.decoder = Decoder(sizes, head.outputs)

    def encode(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoder's memory `[B, S, D]`, and its mask."""
        return self.encoder(self.embed(steps), lengths), real_positions(lengths, steps.shape[1])

    def add_positions(self, x: Tensor) -> Tensor:  # [B, T, D], with each position's sinusoid added
        return x + sinusoids(torch.arange(x.shape[1], device=x.device), self.width)

    def max_lengths(self, lengths: Tensor) -> Tensor:
        """Return each answer's limit in tokens, which follows its own source, not its batch."""
        return (lengths * math.ceil(4 * self.stretch) // 4 + _EXTRA_TOKENS).clamp(max=self.limit)
