"""The network that generates: an encoder, and a decoder that writes one token at a time."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from mltk.plugins import Generate, SequenceEncoder, TextShape, real_positions, run_loop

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


class Translator(EncoderDecoder):
    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """Return the ids that greedy decoding gives."""
        from .search import search

        return run_loop(*search(self, beam=1), steps, lengths)

    def teacher_forced(self, memory: Tensor, real: Tensor, target: Tensor) -> Tensor:
        """Return the states `[B, T + 1, D]` that predict each token of `target`, and its end."""
        before = pad(target, (1, 0))  # 0 starts a text as well as ending it.
        positions = torch.arange(before.shape[1], device=before.device)
        x = self.add_positions(self.decoder.embed(before))
        states: Tensor = self.decoder(x, positions <= positions[:, None], memory, real)
        return states

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        states = self.teacher_forced(*self.encode(steps, lengths), target)
        scored = pad(target > 0, (1, 0), value=True)  # The last layer is spared the padding.
        logits = self.decoder.logits(states[scored])
        smoothing *= self.training
        return cross_entropy(logits, pad(target, (0, 1))[scored], label_smoothing=smoothing)

    def likelihood(self, memory: Tensor, real: Tensor, target: Tensor) -> Tensor:  # -> [B]
        """Return the mean log-probability of each row's tokens and its end."""
        log_probs = self.decoder.logits(self.teacher_forced(memory, real, target)).log_softmax(2)
        scored = pad((target > 0).float(), (1, 0), value=1.0)
        chosen = log_probs.gather(2, pad(target, (0, 1))[..., None])[..., 0]
        return (chosen * scored).sum(1) / scored.sum(1)
