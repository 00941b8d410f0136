"""Preprocessors for text: what all of them share, and that for one answer a text."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Port,
    Preprocessor,
    Ragged,
    ReadOptions,
    Table,
    Task,
    evenly_spaced,
    listing,
    notice,
    quoted,
)
from mltk.plugins.kinds.sequences.shape import Lengths, TextShape
from mltk.plugins.kinds.text import TextOptions, fitting
from mltk.plugins.kinds.text.batching import TextBatching
from mltk.plugins.kinds.text.encoding import TokenEncoder, sizes
from mltk.plugins.kinds.text.identifiers import privacy_of, shared_in_texts
from mltk.plugins.kinds.text.limits import MAX_TOKENS
from mltk.plugins.kinds.text.sources import text_blocks, text_column
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer
from mltk.plugins.kinds.text.vocabulary import Vocabulary, count_chunks

if TYPE_CHECKING:
    import onnx
    from torch import nn

    from mltk.plugins import Dataset

LIMIT = 512  # Tokens that a network attends to at once, by default.


@dataclass(frozen=True)
class TextInput(Preprocessor):
    """Finds the text in a file, whatever then tokenises it."""

    SAMPLE: ClassVar[tuple[int, int]] = (62, 600)  # Texts, and what makes one long.
    BATCH: ClassVar[int] = 10_000  # Characters that are predicted at once, padding included.

    column: str
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None
    lengths: Lengths

    @property
    @abstractmethod
    def encoding(self) -> TokenEncoder | Tokenizer:
        """What cuts texts to length, and counts those that it cuts."""

    def too_long(self, texts: Iterable[str]) -> int:
        """Count the texts whose end may not count."""
        return self.encoding.too_long(texts)

    def warn_truncated(self, count: int) -> None:
        self.encoding.warn_truncated(count)

    @staticmethod
    def find_texts(
        examples: Examples, rows: Array, options: TextOptions, task: Task
    ) -> tuple[str, Array]:
        """Return the column of text, and its training `rows`."""
        table, others = examples.table, (*task.aside, task.group, task.order, *options.drop)
        column = text_column(table, options.text, others)
        if options.text is None and len(table.cells) > 2:
            used = {column, *(table[name].name for name in others if name)}
            unused = [name for name in table.cells if name not in used]
            notice(
                f"Reading the text in {quoted(column)}; --text names another."
                + (f" Not used: {listing(unused)}." if unused else "")
            )
        texts = table[column].texts()[rows]
        if not any(texts):
            raise MltkError(f"The column {quoted(column)} of {table.source} is empty.")
        return column, texts

    def tables(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Table]:
        return text_blocks(data, reading, self.column, self.layout, self.target, expected)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        cut = 0
        for table in self.tables(data, reading, expected):
            texts = table[self.column].texts()
            cut += self.too_long(texts)
            yield Block(table, {"text": self.encoding.clipped(texts)})
        self.warn_truncated(cut)

    def sample(self, examples: Examples) -> Feeds:
        """Include an empty text and a long one, as padding's faults show at the extremes."""
        count, extra = self.SAMPLE
        some = examples.table.take(evenly_spaced(len(examples), count))
        texts = some[self.column].texts().tolist()
        long = " ".join(texts)[: 8 * self.lengths.usual + extra]
        most = 8 * (self.lengths.window or self.lengths.limit)  # For a window or two.
        texts = [text[:most] for text in (*texts[:8], "", long, *texts[8:])]
        return {"text": self.encoding.clipped(np.array(texts, object))}


@dataclass(frozen=True)
class TextBase(TextInput):
    """Has a vocabulary that was learnt from the training texts."""

    vocabulary: Vocabulary
    seen: int  # As in TextShape.
    vector_size: int

    @property
    def inputs(self) -> list[Port]:
        return [Port("text", "string", ("batch",))]

    @property
    def shape(self) -> TextShape:
        return TextShape(self.lengths, self.vocabulary.tokens, self.seen, 0, self.vector_size)

    def stored_values(self) -> list[str]:
        return [self.vocabulary.describe()]

    def to_onnx(self) -> onnx.ModelProto:
        return self.encoding.to_onnx()

    def initialize(self, model: nn.Module, options: TextOptions, task: Task) -> None:
        import torch

        from mltk.plugins.kinds.sequences.layers import Tokens
        from mltk.plugins.kinds.text.vectors import read_vectors, table_for

        if options.vectors is None:
            return
        layers = [layer for layer in model.modules() if isinstance(layer, Tokens)]
        for layer in layers:
            table = table_for(self.vocabulary, *read_vectors(options.vectors, task.load_run))
            layer.vectors.copy_(torch.from_numpy(table))
        if not layers:
            notice("The network has no SequenceEncoder, so it does not start from --vectors.")

    @property
    def batching(self) -> Batching:
        return TextBatching(self.BATCH)

    @functools.cached_property
    def encoding(self) -> TokenEncoder:
        return TokenEncoder(self.vocabulary, None if self.lengths.window else self.lengths.limit)


@dataclass(frozen=True)
class TextPreprocessor(TextBase):
    """For text with one answer for each: a class or a number."""

    LIMITS: ClassVar[tuple[int, int | None]] = (MAX_TOKENS, LIMIT)  # As Lengths has them.

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        column, texts = cls.find_texts(examples, rows, options, task)
        options = cls.settled(options, texts)
        chunks = count_chunks(texts, not options.keep_case)
        unit = options.unit or fitting.choose_unit(chunks, len(rows))
        privacy = privacy_of(examples.table, rows, task)
        shared = shared_in_texts(texts, not options.keep_case, privacy)
        vocabulary, seen, size = fitting.fit_tokens(chunks, unit, options, task, shared)
        limit, window = (options.max_length, None) if options.max_length else cls.LIMITS
        counts = TokenEncoder(vocabulary, None if window else limit).fit_ids(texts).lengths
        lengths = Lengths.of(counts, limit, window)
        layout = tuple(examples.table.cells)
        return cls(column, layout, task.target, lengths, vocabulary, seen, size)

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """Return the options with what follows from the others and from the training texts."""
        return replace(options, unit=options.unit or ("words" if options.vectors else None))

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.sequences.dataset import SequenceDataset

        return SequenceDataset(self.encoded(examples.table[self.column].texts()), target)

    def encoded(self, texts: Array) -> Ragged:
        encoding = self.encoding
        ids = encoding.ids(texts)
        suspect = (ids.lengths == encoding.limit) | (sizes(texts) > encoding.characters)
        encoding.warn_truncated(encoding.too_long(texts[suspect]))
        return ids
