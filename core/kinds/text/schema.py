"""Text with one answer for each: a class or a number."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, listing, notice, quoted
from mltk.core.kinds.schema import Examples, spaced
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.kinds.sequences.shape import Lengths
from mltk.core.kinds.text import learning, sentences
from mltk.core.kinds.text.aligned import read_aligned
from mltk.core.kinds.text.base import LIMIT, TextBase
from mltk.core.kinds.text.encoding import Encoding
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_column
from mltk.core.kinds.text.vocabulary import count_chunks
from mltk.core.readers.tables import Data, path_of
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds

if TYPE_CHECKING:
    from mltk.core.training.data import Dataset


@dataclass(frozen=True)
class TextSchema(TextBase):
    SAMPLE: ClassVar[tuple[int, int]] = (62, 600)  # Texts, and what makes one long.

    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import reviews

        return reviews(task)

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: TextOptions, expected: Collection[str]
    ) -> Examples:
        if options.pair:
            if (path := path_of(data, stem=True)) is None:
                raise MltkError("--pair is for files. For a table, give --text and --target.")
            table = read_aligned(path, options.pair, reading)
            return Examples(table, target=options.pair[1], task="generate")
        return sentences.read(data, reading, options.text, expected)

    @classmethod
    def arrange(
        cls, examples: Examples, options: TextOptions, problem: Problem, settled: bool
    ) -> Examples:
        return sentences.arrange(examples, options, problem)

    @classmethod
    def learn(cls, examples: Examples, rows: Array, options: TextOptions, problem: Problem) -> Self:
        table, others = (
            examples.table,
            (problem.target, problem.group, problem.order, *options.drop),
        )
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
        options = cls.settled(options, texts)
        chunks = count_chunks(texts, not options.keep_case)
        unit = options.unit or learning.choose_unit(chunks, len(rows))
        vocabulary, seen, size = learning.learn(chunks, unit, options)
        limit = options.max_length or LIMIT
        lengths = Lengths.of(Encoding(vocabulary, limit).ids(texts).lengths, limit)
        return cls(column, tuple(table.cells), problem.target, vocabulary, lengths, seen, size)

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """The options, with what follows from the others and from the training texts."""
        return replace(options, unit=options.unit or ("words" if options.vectors else None))

    def dataset(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import SequenceDataset

        return SequenceDataset(self.encoded(examples.table[self.column].texts()), target)

    def encoded(self, texts: Array) -> Ragged:
        ids = self.encoding.ids(texts)
        self.encoding.say_cut(self.encoding.too_long(texts[ids.lengths == self.lengths.limit]))
        return ids

    def sample(self, examples: Examples) -> Feeds:
        """With an empty text and a long one, as padding's faults show at the extremes."""
        count, extra = self.SAMPLE
        texts = examples.table.take(spaced(len(examples), count))[self.column].texts().tolist()
        long = " ".join(texts)[: 8 * self.lengths.usual + extra]
        return {"text": self.encoding.clipped(np.array([*texts[:8], "", long, *texts[8:]], object))}
