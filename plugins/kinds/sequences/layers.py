"""The first and last layers of any network for text or series."""

from typing import Literal

import torch
from torch import Tensor, nn

from mltk.plugins.kinds.sequences.shape import FIRST, UNKNOWN, SequenceShape, TextShape

MASKED = -1e9  # A score whose exponential is exactly 0, and that makes no NaN as -inf would.
_LETTER, _FILTERS = 32, 128
_GAIN = 4.0  # A token is in few batches, so its vector must move faster than other weights.


def real_positions(lengths: Tensor, length: int) -> Tensor:
    """Return the mask `[batch, length]` of what is not padding."""
    return torch.arange(length, device=lengths.device) < lengths[:, None]


class SequenceEncoder(nn.Module):
    """A kind's `steps` to `[batch, length, width]`.

    Args:
        unknown: The share of tokens that training replaces with the unknown one, which is how
            that token comes to be learnt. Rare tokens are replaced up to 5 times as often.
        noise: The spread of tokens' vectors before training. With little, a rare word's vector is
            what it has learnt in its few steps, and not the noise that it began as.
    """

    def __init__(
        self, shape: SequenceShape, width: int, unknown: float = 0.1, noise: float = 0.04
    ) -> None:
        super().__init__()
        if isinstance(shape, TextShape):
            self.encode: nn.Module = Tokens(shape, width, unknown, noise)
        else:
            self.encode = nn.Linear(len(shape.channels), width)

    def forward(self, steps: Tensor) -> Tensor:
        encoded: Tensor = self.encode(steps)
        return encoded


class Tokens(nn.Module):
    """The sum of a learnt vector, the projection of a given one, and the word's spelling."""

    vectors: Tensor

    def __init__(self, shape: TextShape, width: int, unknown: float, noise: float) -> None:
        super().__init__()
        self.unknown = unknown
        self.learnt = nn.Embedding(FIRST + shape.seen, width)
        nn.init.normal_(self.learnt.weight, std=noise / _GAIN)
        self.spelling = Spelling(shape.characters, width) if shape.characters else None
        size = shape.vector_size
        self.project = nn.Linear(size, width, bias=False) if size else None
        # Left as given, so that words that training never saw stay among those that it did.
        self.register_buffer("vectors", torch.zeros(FIRST + len(shape.tokens), size))

    def forward(self, steps: Tensor) -> Tensor:  # [B, L] or [B, L, 1 + letters] -> [B, L, D]
        tokens = own = steps if self.spelling is None else steps[..., 0]
        if self.project is not None:
            own = torch.where(own < self.learnt.num_embeddings, own, UNKNOWN)
        if self.training and self.unknown:
            # Ids are in order of frequency, and about half of all words are seen just once.
            rarity = (2 * own / self.learnt.num_embeddings).clamp(max=1)
            dropped = torch.rand(own.shape, device=own.device) < self.unknown * (1 + 4 * rarity)
            own = own.masked_fill(dropped, UNKNOWN)
        encoded: Tensor = _GAIN * self.learnt(own)
        if self.project is not None:
            encoded = encoded + self.project(nn.functional.embedding(tokens, self.vectors))
        if self.spelling is not None:
            encoded = encoded + self.spelling(steps[..., 1:])
        return encoded


class Spelling(nn.Module):
    """A convolution over a word's characters, and each filter's maximum (Ma and Hovy, 2016).

    Every word has the same number of slots, so its vector cannot depend on its neighbours' lengths.
    """

    def __init__(self, characters: int, width: int) -> None:
        super().__init__()
        self.letters = nn.Embedding(characters, _LETTER, padding_idx=0)
        self.filters = nn.Conv1d(_LETTER, _FILTERS, 3, padding=1)
        self.project = nn.Linear(_FILTERS, width)

    def forward(self, letters: Tensor) -> Tensor:  # [B, L, letters] -> [B, L, D]
        words, copies = letters.flatten(0, 1), None
        if self.training:  # Half the words of a batch are repeats or padding.
            words, copies = words.unique(dim=0, return_inverse=True)
        responses = self.filters(self.letters(words).transpose(1, 2))
        # In training `max` is quicker: its gradient goes to one place and is not searched for.
        strongest = responses.max(2).values if self.training else responses.amax(2)
        spelt: Tensor = self.project(strongest)
        spelt = spelt if copies is None else spelt.index_select(0, copies)
        return spelt.reshape(*letters.shape[:2], -1)


class Pooling(nn.Module):
    """One vector from the real positions of each sequence.

    "attention" is additive (Bahdanau et al., 2015): weights softmax_t(w . tanh(W h_t + b)).
    """

    def __init__(self, how: Literal["last", "mean", "max", "attention"], width: int) -> None:
        super().__init__()
        self.how = how
        if how == "attention":
            self.score = nn.Sequential(
                nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False)
            )

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:  # [B, L, D] -> [B, D]
        if self.how == "last":
            last = (lengths - 1)[:, None, None].expand(-1, 1, states.shape[2])
            return states.gather(1, last)[:, 0]
        real = real_positions(lengths, states.shape[1])[..., None]
        if self.how == "max":
            return torch.where(real, states, MASKED).amax(1)
        if self.how == "mean":
            return torch.where(real, states, 0.0).sum(1) / lengths[:, None]
        weights = torch.where(real, self.score(states), MASKED).softmax(1)
        return (weights * states).sum(1)
