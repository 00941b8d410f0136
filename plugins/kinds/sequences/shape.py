"""What a family is told about sequences."""

from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, EncoderSpec

PADDING, UNKNOWN, FIRST = 0, 1, 2  # Token ids. `tokens[i]` has the id FIRST + i.


@dataclass(frozen=True)
class Lengths:
    """How long sequences are.

    Attributes:
        usual: The mean in training.
        longest: The greatest in training. Later ones may be longer.
        limit: `--max-length`. A sequence with one answer is cut to it. With an answer for each
            position it is trained on in pieces of that length, and predicted whole.
        window: If texts are read whole, the most tokens that a network should attend to at once.
            A language model is then given more than `limit`, which bounds only what it writes.
    """

    usual: int
    longest: int
    limit: int
    window: int | None = None

    @property
    def span(self) -> int:
        """The most that was attended to at once in training."""
        return min(self.longest, self.window or self.longest)

    @staticmethod
    def of(lengths: Array, limit: int, window: int | None = None) -> "Lengths":
        kept = np.clip(lengths, 1, limit)
        return Lengths(round(float(kept.mean())), int(kept.max()), limit, window)


@dataclass(frozen=True)
class TextShape:
    """The network is called as `model(steps, lengths)`.

    steps: int64 `[batch, length]`: `i + 2` for `tokens[i]`, 1 for an unknown token and 0 for
        padding. In tagging, `[batch, length, 17]`: that id, then the ids of 16 characters.
    lengths: int64 `[batch]`, each 1 or more.

    Attributes:
        tokens: The vocabulary, commonest first.
        seen: How many of the tokens are in the training data. The rest came with `--vectors`.
        characters: How many ids there are for characters; 0 unless tagging.
        vector_size: The size of the vectors in `--vectors`, or 0.
    """

    lengths: Lengths
    tokens: tuple[str, ...]
    seen: int
    characters: int = 0
    vector_size: int = 0


@dataclass(frozen=True)
class PairShape(TextShape):
    """The source, where the answer is text too."""


@dataclass(frozen=True)
class LineShape(TextShape):
    """A text that is itself what is modelled."""


@dataclass(frozen=True)
class PretrainedTextShape:
    """Text for a published encoder, in tensors for `PretrainedNetwork`. Lengths count tokens."""

    lengths: Lengths
    encoder: EncoderSpec

    @property
    def batch_size(self) -> int:
        """Few enough of the longest texts to tune on, since activations are most of the memory."""
        return min(32, max(4, 4096 // self.lengths.span))


@dataclass(frozen=True)
class SeriesShape:
    """The network is called as `model(steps, lengths)`.

    steps: float32 `[batch, length, len(channels)]`, scaled, and 0 where missing or padding.
    lengths: int64 `[batch]`, each 1 or more.
    """

    lengths: Lengths
    channels: tuple[str, ...]


SequenceShape = TextShape | SeriesShape
