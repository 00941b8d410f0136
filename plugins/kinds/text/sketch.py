"""Twins and quick features of texts."""

from dataclasses import dataclass

import numpy as np

from mltk.plugins import NO_TWINS, Array, Examples, Ragged, Sketch
from mltk.plugins.kinds.hashing import hash_sequences, hash_texts, word_counts


@dataclass(frozen=True)
class TextSketch(Sketch):
    column: str

    def fingerprints(self, examples: Examples) -> Array:
        if examples.groups is not None:  # A word has its sentence's.
            words: Ragged = examples.context.words
            return np.take(hash_sequences(hash_texts(words.values), words.owners), examples.groups)
        texts = examples.table[self.column].texts()
        return np.where(texts == "", np.uint64(NO_TWINS), hash_texts(texts))

    def features(self, examples: Examples) -> Array:
        return word_counts(examples.table[self.column].texts(), 256)
