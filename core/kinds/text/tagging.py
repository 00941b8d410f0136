"""Text with an answer for each word."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from mltk.core.contract import Example
from mltk.core.errors import MltkError
from mltk.core.kinds.schema import Block, Examples, Runner, spaced
from mltk.core.kinds.sequences.ragged import Ragged, by_position, with_extremes
from mltk.core.kinds.sequences.shape import Lengths, TextShape
from mltk.core.kinds.text import learning, sentences
from mltk.core.kinds.text.alphabet import plain
from mltk.core.kinds.text.base import LIMIT
from mltk.core.kinds.text.conll import WORD, is_conll, read_conll
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.schema import TextSchema
from mltk.core.readers.source import Source
from mltk.core.readers.tables import Data, path_of
from mltk.core.sessions import Session
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    import onnx

    from mltk.core.training.data import Dataset

_SAMPLE = 47
_CHUNK = 4096  # Different words that go through the front graph at once.
_LONGEST_WORD = 256  # Characters; the front graph reads no more.


@dataclass(frozen=True)
class WordsSchema(TextSchema):
    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import journeys

        return journeys()

    @classmethod
    def learn(cls, examples: Examples, rows: Array, options: TextOptions, problem: Problem) -> Self:
        if options.unit not in (None, "words", "symbols"):
            raise MltkError(
                f"Tagging reads words and their spelling. Leave out --unit {options.unit}."
            )
        context, training = examples.context, examples.take(rows)
        words = context.words.take(np.unique(context.words.owners[training.items]))
        chunks: Counter[str] = Counter()
        for word, count in Counter(words.values).items():
            chunks[plain(word, not options.keep_case).replace(" ", "")] += count
        del chunks[""]
        vocabulary, seen, size = learning.learn(chunks, "symbols", options)
        lengths = Lengths.of(words.lengths, options.max_length or LIMIT)
        vocabulary = replace(vocabulary, unit="words")
        return cls(context.column, context.layout, problem.target, vocabulary, lengths, seen, size)

    @property
    def inputs(self) -> list[Port]:
        return [Port("words", "string", ("batch", "length"))]

    @property
    def shape(self) -> TextShape:
        # Padding, an unseen character, the space and the alphabet; small, and then as capitals.
        return replace(super().shape, characters=2 * (3 + len(self.vocabulary.alphabet)))

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.text import front

        return front.for_words(self.vocabulary)

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        for examples, column in self._words(data, reading, expected):
            if len(examples):
                assert examples.groups is not None
                words = sentences.ragged_words(examples, column)
                feeds = {"words": clipped_words(words.values), "lengths": words.lengths}
                shown = {"sentence": 1 + examples.groups, "word": examples.table[column].texts()}
                yield Block(examples.table, feeds, shown, examples.groups)

    def _words(
        self, data: Data, reading: Reading, expected: Collection[str]
    ) -> Iterator[tuple[Examples, str]]:
        """Blocks with a row for each word, and the column that holds it."""
        assert self.target
        if isinstance(data, list) and data and all(isinstance(row, list | tuple) for row in data):
            data = pd.Series(list(map(list, data)))
        if (path := path_of(data)) and is_conll(Source(path, reading), likely=True):
            for block in read_conll(Source(path, reading)):
                if block.target and self.target.lower() not in map(str.lower, block.table.cells):
                    block.table.cells[self.target] = block.table.cells[block.target]
                yield block, WORD
            return
        before = 0
        for table in self.tables(data, reading, expected):
            scored = self.target in expected and table.find(self.target)
            block = sentences.by_word(table, self.column, self.target if scored else None)
            assert block.groups is not None
            yield replace(block, groups=before + block.groups), self.column
            before += len(table)

    def answer(self, feeds: Feeds, run: Runner) -> Feeds:
        words = Ragged(feeds["words"], feeds["lengths"])
        return by_position(words, lambda batch: run({"words": batch.padded("")}))

    def dataset(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import SequenceDataset

        assert examples.items is not None
        words = examples.context.words
        codes, distinct = pd.factorize(words.values)
        chunks = np.array_split(clipped_words(distinct), 1 + len(distinct) // _CHUNK)
        front = Session(self.front().SerializeToString(), threads=1)
        table = [next(iter(front.run({"words": c[None]}).values()))[0] for c in chunks]
        steps = Ragged(np.concatenate(table).astype(np.int32)[codes], words.lengths)
        return SequenceDataset.tagged(steps.pieces(self.lengths.limit), examples.items, target)

    def sample(self, examples: Examples) -> Feeds:
        words = examples.context.words.pieces(self.lengths.limit)
        rows = np.unique(words.owners[examples.items])
        some = words.take(rows[spaced(len(rows), _SAMPLE)])
        every = with_extremes(Ragged(clipped_words(some.values), some.lengths), self.lengths.usual)
        return {"words": every.padded("")}

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        words = feeds["words"][positions]
        return {"words": words[:, : (words != "").sum(1).max()]}

    def unpadded(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        return {name: values[feeds["words"] != ""] for name, values in outputs.items()}

    def explain(self) -> dict[str, str]:
        return {"words": "a sentence in each row, padded with ''"}

    def typical(self) -> dict[str, object]:
        return {"words": ["Any", "words", "."]}


def clipped_words(words: Array) -> Array:
    return np.array([word[:_LONGEST_WORD] for word in words], object)
