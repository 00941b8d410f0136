"""What every schema for text has: a vocabulary, and the way to find the text in a file."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from mltk.core.errors import inform, notice
from mltk.core.kinds.schema import Block, Examples, Runner, Schema
from mltk.core.kinds.sequences.ragged import in_batches
from mltk.core.kinds.sequences.shape import Lengths, TextShape
from mltk.core.kinds.text.conll import WORD
from mltk.core.kinds.text.encoding import Encoding, sizes
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_blocks
from mltk.core.kinds.text.vocabulary import Vocabulary
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data
from mltk.core.settings import Reading
from mltk.core.tensors import Feeds, Port

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.core.training.data import Dataset

LIMIT = 512  # Tokens, by default.


@dataclass(frozen=True)
class TextBase(Schema):
    BATCH: ClassVar[int] = 10_000  # Characters that are predicted at once, padding included.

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

    def tables(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Table]:
        return text_blocks(data, reading, self.column, self.layout, self.target, expected)

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        cut = 0
        for table in self.tables(data, reading, expected):
            texts = table[self.column].texts()
            cut += self.encoding.too_long(texts)
            yield Block(table, {"text": self.encoding.clipped(texts)})
        self.encoding.say_cut(cut)

    def answer(self, feeds: Feeds, run: Runner) -> Feeds:
        texts = feeds["text"]
        return in_batches(sizes(texts), lambda rows: run({"text": texts[rows]}), self.BATCH)

    def explain(self) -> dict[str, str]:
        return {"text": f"any text; the first {self.lengths.limit:,} {self.vocabulary.unit} count"}

    def shown(self, examples: Examples) -> list[str | None]:
        return [self.column, WORD]

    def typical(self) -> dict[str, object]:
        return {"text": "Any text."}

    @functools.cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.vocabulary, self.lengths.limit)
