"""What every schema for text has: a vocabulary, and the way to find the text in a file."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mltk.core.errors import counted, inform, notice
from mltk.core.kinds.schema import Block, Runner, Schema
from mltk.core.kinds.sequences.ragged import Ragged, alike, in_batches
from mltk.core.kinds.sequences.shape import Lengths, TextShape
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_blocks
from mltk.core.kinds.text.vocabulary import LONGEST, Vocabulary
from mltk.core.readers.tables import Data
from mltk.core.sessions import Session
from mltk.core.settings import Reading
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.core.training.data import Dataset

LIMIT = 512  # Tokens, by default.
_BUDGET = 40_000  # Characters in a batch, padding included.


@dataclass(frozen=True)
class TextBase(Schema):
    column: str
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None
    vocabulary: Vocabulary
    lengths: Lengths
    seen: int  # As in TextShape.
    vector_size: int

    def review(self, train: Dataset) -> None:
        case = ", ignoring case" if self.vocabulary.fold else ""
        inform(
            f"Tokens: {self.vocabulary.unit}{case}; {len(self.vocabulary.tokens):,} are known, and "
            f"an example has {self.lengths.usual:,} on average."
        )

    @property
    def inputs(self) -> list[Port]:
        return [Port("text", "string", ("batch",))]

    @property
    def shape(self) -> TextShape:
        return TextShape(self.lengths, self.vocabulary.tokens, self.seen, 0, self.vector_size)

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.text import front

        return front.for_text(self.vocabulary, self.lengths.limit)

    def prime(self, model: nn.Module, options: TextOptions) -> None:
        import torch

        from mltk.core.kinds.sequences.layers import Tokens
        from mltk.core.kinds.text.vectors import table_for

        if options.vectors is None:
            return
        layers = [layer for layer in model.modules() if isinstance(layer, Tokens)]
        for layer in layers:
            layer.vectors.copy_(torch.from_numpy(table_for(self.vocabulary, options.vectors)))
        if not layers:
            notice("The network has no SequenceEncoder, so it does not start from --vectors.")

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        cut = 0
        for table in text_blocks(data, reading, self.column, self.layout, self.target, expected):
            texts = table[self.column].texts()
            cut += self._too_long(texts)
            yield Block(table, {"text": self._clipped(texts)})
        self._say_cut(cut)

    def answer(self, block: Block, run: Runner) -> Feeds:
        texts = block.feeds["text"]
        return in_batches(_sizes(texts), lambda rows: run({"text": texts[rows]}), _BUDGET)

    def explain(self) -> dict[str, str]:
        return {"text": f"any text; the first {self.lengths.limit:,} {self.vocabulary.unit} count"}

    def typical(self) -> dict[str, object]:
        return {"text": "Any text."}

    def encode(self, texts: Array) -> Ragged:
        """The front graph's ids for each text."""
        texts = self._clipped(texts)
        batches = list(alike(_sizes(texts), _BUDGET))
        parts = [
            Ragged.of_padded(*self._session.run({"text": texts[rows]}).values()) for rows in batches
        ]
        ids = Ragged.join(parts).take(np.argsort(np.concatenate(batches)))
        return Ragged(ids.values.astype(np.int32), ids.lengths)

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.front().SerializeToString(), threads=1)

    def _clipped(self, texts: Array) -> Array:
        """Without what the graph would split into characters only to pass over."""
        return np.array([text[: LONGEST * self.lengths.limit] for text in texts], object)

    def _too_long(self, texts: Array) -> int:
        limit = self.lengths.limit
        return sum(
            len(text) > LONGEST * limit or len(self.vocabulary.split(text)) > limit
            for text in texts
            if len(text) >= limit
        )

    def _say_cut(self, count: int) -> None:
        if count:
            notice(
                f"Cut {counted(count, 'text')} to the first {self.lengths.limit:,} "
                f"{self.vocabulary.unit}, the --max-length of training."
            )


def _sizes(texts: Array) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts)) + 8
