"""Runs the tokeniser's graph on many texts, as training does."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Array, Ragged, Session, counted, notice
from mltk.plugins.kinds.sequences.batching import preprocess_in_batches
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS, MAX_TOKENS, WHOLE, warn_past_limits
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

if TYPE_CHECKING:
    import onnx

_BUDGET = 40_000  # Characters in a batch, padding included.


@dataclass(frozen=True)
class TokenEncoder:
    vocabulary: Vocabulary
    cut: int | None  # After so many tokens. None reads a text whole.

    @property
    def limit(self) -> int:
        return self.cut or MAX_TOKENS

    @property
    def characters(self) -> int:
        """The most that are looked at."""
        return LONGEST * self.cut if self.cut else MAX_CHARACTERS

    @property
    def reach(self) -> str:
        """How much of a text counts."""
        return f"the first {self.cut:,} {self.vocabulary.unit} count" if self.cut else WHOLE

    def ids(self, texts: Array) -> Ragged:
        texts = self.clipped(texts)
        for known, limit, ids in self.vocabulary.encoded:
            cut_alike = limit == self.limit or ids.lengths.max() < min(limit, self.limit)
            if cut_alike and np.array_equal(known, texts):
                return ids
        ids = preprocess_in_batches(
            sizes(texts), lambda rows: self._session.run({"text": texts[rows]}), _BUDGET
        )
        return Ragged(ids.values.astype(np.int32), ids.lengths)

    def fit_ids(self, texts: Array) -> Ragged:
        """Return the training texts' ids, and keep them, since they are asked for again."""
        ids = self.ids(texts)
        self.vocabulary.encoded[:] = [(self.clipped(texts), self.limit, ids)]
        return ids

    def clipped(self, texts: Array) -> Array:
        """Cut off what the graph would split into characters only to pass over."""
        return np.array([text[: self.characters] for text in texts], object)

    def too_long(self, texts: Iterable[str]) -> int:
        return sum(
            len(text) > self.characters or len(self.vocabulary.split(text)) > self.limit
            for text in texts
            if len(text) >= self.limit
        )

    def warn_truncated(self, count: int) -> None:
        if not self.cut:
            warn_past_limits(count)
        elif count:
            notice(
                f"Cut {counted(count, 'text')} to the first {self.limit:,} "
                f"{self.vocabulary.unit}, the --max-length of training."
            )

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.text import onnx_graph

        return onnx_graph.for_text(self.vocabulary, self.limit, self.characters)

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.to_onnx().SerializeToString(), threads=1)


def sizes(texts: Array) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts)) + 8
