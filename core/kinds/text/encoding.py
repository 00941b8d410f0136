"""Runs the tokeniser's graph on many texts, as training does."""

import functools
from dataclasses import dataclass

import numpy as np

from mltk.core.errors import counted, notice
from mltk.core.kinds.sequences.ragged import Ragged, through_front
from mltk.core.kinds.text.vocabulary import Vocabulary, characters_read
from mltk.core.sessions import Session
from mltk.core.tensors import Array

_BUDGET = 40_000  # Characters in a batch, padding included.


@dataclass(frozen=True)
class Encoding:
    vocabulary: Vocabulary
    limit: int  # Tokens.

    def ids(self, texts: Array) -> Ragged:
        texts = self.clipped(texts)
        ids = through_front(
            sizes(texts), lambda rows: self._session.run({"text": texts[rows]}), _BUDGET
        )
        return Ragged(ids.values.astype(np.int32), ids.lengths)

    def clipped(self, texts: Array) -> Array:
        """Without what the graph would split into characters only to pass over."""
        return np.array([text[: characters_read(self.limit)] for text in texts], object)

    def too_long(self, texts: Array) -> int:
        return sum(
            len(text) > characters_read(self.limit) or len(self.vocabulary.split(text)) > self.limit
            for text in texts
            if len(text) >= self.limit
        )

    def say_cut(self, count: int) -> None:
        if count:
            notice(
                f"Cut {counted(count, 'text')} to the first {self.limit:,} "
                f"{self.vocabulary.unit}, the --max-length of training."
            )

    @functools.cached_property
    def _session(self) -> Session:
        from mltk.core.kinds.text import front

        return Session(front.for_text(self.vocabulary, self.limit).SerializeToString(), threads=1)


def sizes(texts: Array) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts)) + 8
