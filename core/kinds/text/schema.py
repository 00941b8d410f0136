"""Text with one answer for each: a class or a number."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, listing, notice, quoted
from mltk.core.kinds.schema import Examples, spaced
from mltk.core.kinds.sequences.shape import Lengths
from mltk.core.kinds.text import learning, sentences
from mltk.core.kinds.text.base import LIMIT, TextBase
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_column
from mltk.core.kinds.text.vocabulary import count_chunks
from mltk.core.readers.tables import Data
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds

if TYPE_CHECKING:
    from mltk.core.training.data import Dataset

_SAMPLE = 62


@dataclass(frozen=True)
class TextSchema(TextBase):
    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import reviews

        return reviews(task)

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: TextOptions, expected: Collection[str]
    ) -> Examples:
        return sentences.read(data, reading, [*expected, *filter(None, [options.text])])

    @classmethod
    def arrange(cls, examples: Examples, options: TextOptions, problem: Problem) -> Examples:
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
        chunks = count_chunks(texts, not options.keep_case)
        if not chunks:
            raise MltkError(f"The column {quoted(column)} of {table.source} is empty.")
        unit = options.unit or ("words" if options.vectors else cls._unit(chunks, len(rows)))
        vocabulary, seen, size = learning.learn(chunks, unit, options)
        unmeasured = Lengths(0, 0, options.max_length or LIMIT)
        schema = cls(column, tuple(table.cells), problem.target, vocabulary, unmeasured, seen, size)
        return replace(schema, lengths=Lengths.of(schema.encode(texts).lengths, unmeasured.limit))

    _unit = staticmethod(learning.choose_unit)

    def dataset(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import SequenceDataset

        texts = examples.table[self.column].texts()
        ids = self.encode(texts)
        self._say_cut(self._too_long(texts[ids.lengths == self.lengths.limit]))
        return SequenceDataset(ids, target)

    def sample(self, examples: Examples) -> Feeds:
        """With an empty text and a long one, as padding's faults show at the extremes."""
        texts = examples.table.take(spaced(len(examples), _SAMPLE))[self.column].texts().tolist()
        long = " ".join(texts)[: 8 * self.lengths.usual + 600]
        return {"text": self._clipped(np.array([*texts[:8], "", long, *texts[8:]], object))}
