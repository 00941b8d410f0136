"""Text with one answer for each: a class or a number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from mltk.plugins import Array, Examples, Ragged, Task
from mltk.plugins.kinds.sequences.shape import Lengths
from mltk.plugins.kinds.text import fitting
from mltk.plugins.kinds.text.base import LIMIT, TextBase
from mltk.plugins.kinds.text.encoding import TokenEncoder, sizes
from mltk.plugins.kinds.text.identifiers import privacy_of, shared_in_texts
from mltk.plugins.kinds.text.limits import MAX_TOKENS
from mltk.plugins.kinds.text.options import TextOptions
from mltk.plugins.kinds.text.vocabulary import count_chunks

if TYPE_CHECKING:
    from mltk.plugins import Dataset


@dataclass(frozen=True)
class TextPreprocessor(TextBase):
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
