"""Twins and quick features of texts."""

from dataclasses import dataclass

import numpy as np

from mltk.core.contract.reader import Sketch
from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import NO_TWINS, hash_sequences, hash_texts, word_counts
from mltk.core.data.ragged import Ragged
from mltk.core.onnx.ports import Array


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
