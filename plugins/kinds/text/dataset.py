"""Batches of strings, which a published tokeniser's graph turns into tensors as they are drawn."""

from typing import Self

import numpy as np

from mltk.plugins import Feeds, Ragged
from mltk.plugins.kinds.sequences.dataset import SequenceDataset
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer


class TokenizedDataset(SequenceDataset):
    """A sequence is the words of a sentence, or one whole text."""

    def using(self, tokenizer: Tokenizer) -> Self:
        self._tokenizer = tokenizer
        self._sizes = np.add.reduceat(sizes(self._steps.values), self._steps.starts)
        return self

    def _arrays(self, steps: Ragged) -> Feeds:
        strings = steps.padded("") if self._tokenizer.by_word else steps.values
        return self._tokenizer.tensors(strings)
