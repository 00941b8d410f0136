"""The weights of the `word2vec` family, and the vector of a text."""

import torch
from torch import Tensor, nn

from mltk.plugins import MltkError, TextShape
from mltk.plugins.kinds.sequences.shape import FIRST

from . import Options

MAX_SOFTMAX_WORDS = 20_000


class Word2Vec(nn.Module):
    counts: Tensor  # How often each id occurs in the training text.
    squares: Tensor  # Adagrad's sums, for each row of the two tables.

    def __init__(self, options: Options, shape: TextShape) -> None:
        super().__init__()
        if options.loss == "softmax" and len(shape.tokens) > MAX_SOFTMAX_WORDS:
            raise MltkError(
                f"--loss softmax scores every word at every step, and there are "
                f"{len(shape.tokens):,}. Pass --vocabulary {MAX_SOFTMAX_WORDS} or fewer."
            )
        self.options = options
        size = (FIRST + len(shape.tokens), options.dimensions)
        self.words = nn.Parameter(torch.empty(size).uniform_(-1, 1) / options.dimensions)
        self.words.data[:FIRST] = 0  # Padding and the unknown word keep vectors of zeros.
        self.contexts = nn.Parameter(torch.zeros(size))  # What a word is predicted by.
        self.register_buffer("counts", torch.ones(size[0]) * (torch.arange(size[0]) >= FIRST))
        self.register_buffer("squares", torch.zeros(2, size[0]))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:  # [B, L] -> [B, dimensions]
        """Return the mean vector of a text's known words, or zeros."""
        known = (steps >= FIRST).sum(1, keepdim=True).clamp(min=1)
        return nn.functional.embedding(steps, self.words).sum(1) / known
