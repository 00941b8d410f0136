"""Text with an answer for each word."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Port,
    Ragged,
    ReadOptions,
    Session,
    Source,
    Table,
    Task,
    evenly_spaced,
    holds_spans,
    path_of,
    read_lists,
)
from mltk.plugins.kinds.sequences.batching import with_extremes
from mltk.plugins.kinds.sequences.shape import Lengths, TextShape
from mltk.plugins.kinds.text import TextOptions, fitting, sentences
from mltk.plugins.kinds.text.alphabet import plain
from mltk.plugins.kinds.text.batching import WordsBatching
from mltk.plugins.kinds.text.conll import WORD, is_conll, read_conll
from mltk.plugins.kinds.text.entities import Sentence, marks_spans
from mltk.plugins.kinds.text.identifiers import privacy_of, shared_in_lines
from mltk.plugins.kinds.text.preprocessor import LIMIT, TextInput, TextPreprocessor
from mltk.plugins.kinds.text.sources import Lines
from mltk.plugins.kinds.text.spans import split_words
from mltk.plugins.kinds.text.word_splitter import WordSplitter

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_SAMPLE = 47
_CHUNK = 4096  # Different words that go through the preprocessing graph at once.
_LONGEST_WORD = 256  # Characters; the preprocessing graph reads no more.


@dataclass(frozen=True, kw_only=True)
class WordsInput(TextInput):
    """Finds the sentences of words in a file, whatever then tokenises them."""

    sentence: str | None = None  # As in Sentences.
    splitter: WordSplitter | None = None  # For raw text, if the tags mark spans.

    def with_conventions(self, examples: Examples, rows: Array) -> Self:
        """Return the preprocessor with how the training data marked sentences and split words."""
        context, tags = examples.context, examples.table[str(self.target)].distinct[0]
        words = context.words.values[examples.take(rows).items]
        splitter = context.splitter or (WordSplitter.fit(words) if marks_spans(tags) else None)
        return replace(self, sentence=context.sentence, splitter=splitter)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        truth = self.target if self.target in expected else None
        return self._stream(data, reading, expected, truth)

    def stream_scored(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        return self._stream(data, reading, expected, next(iter(expected), None))

    def _stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str], truth: str | None
    ) -> Iterator[Block]:
        """Yield the blocks, with the column `truth` divided among the words if there is one."""
        before = 0
        for examples, column in self._blocks(data, reading, expected):
            if examples.groups is None:
                split = self._by_word(examples.table, column, truth)
                numbers, before = before + np.asarray(split.groups), before + len(examples)
                examples = replace(split, groups=numbers)
            if len(examples):
                assert examples.groups is not None
                words = sentences.ragged_words(examples, column)
                feeds = {"words": clipped_words(words.values), "lengths": words.lengths}
                shown = {"sentence": 1 + examples.groups, "word": examples.table[column].texts()}
                yield Block(examples.table, feeds, shown, examples.groups)

    def _by_word(self, table: Table, column: str, truth: str | None) -> Examples:
        """Split raw texts as the server does. Lists and tagged texts are split already."""
        target = table.find(str(truth or self.target))
        tagged = target and not set(table[target].distinct[0]) <= {"", "[]"}
        has_spans, tags = target and holds_spans(table[target]), target if truth else None
        if has_spans or (self.splitter and not tagged and read_lists(table[column]) is None):
            return split_words(table, column, tags, self.splitter or WordSplitter())
        return sentences.by_word(table, column, tags)

    def raw_sentences(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[tuple[Table, list[Sentence]]]:
        """Yield tables with a row for each sentence, and the sentences with their words' places."""
        splitter = self.splitter or WordSplitter()
        for block, column in self._blocks(data, reading, expected):
            table = block.table
            if block.groups is not None:
                starts = np.unique(block.groups, return_index=True)[1]
                each = np.split(sentences.ragged_words(block, column).values, starts[1:])
                yield table.take(starts), [Sentence.of_words(words.tolist()) for words in each]
            elif (lists := read_lists(table[column])) is not None:
                yield table, [Sentence.of_words(lists[code]) for code in table[column].distinct[1]]
            else:
                texts = table.raw if isinstance(table, Lines) else table[column].texts()
                yield table, list(map(splitter.split, texts))

    def _blocks(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[tuple[Examples, str]]:
        """Yield blocks and their column of text. Those with `groups` have a row for each word."""
        assert self.target
        if isinstance(data, list) and data and all(isinstance(row, list | tuple) for row in data):
            data = pd.Series(list(map(list, data)))
        if (path := path_of(data)) and is_conll(Source(path, reading), likely=True):
            for block in read_conll(Source(path, reading)):
                if block.target and self.target.lower() not in map(str.lower, block.table.cells):
                    block.table.cells[self.target] = block.table.cells[block.target]
                if len(block):
                    yield block, WORD
            return
        for table in (tables := self.tables(data, reading, expected)):
            if self.sentence and table.find(self.sentence):  # A sentence may cross two tables.
                whole = Table.join([table, *tables])
                yield sentences.by_sentence(whole, self.sentence), self.column
            else:
                yield Examples(table), self.column

    def sample(self, examples: Examples) -> Feeds:
        words = examples.context.words.pieces(self.lengths.limit)
        rows = np.unique(words.owners[examples.items])
        some = words.take(rows[evenly_spaced(len(rows), _SAMPLE)])
        every = with_extremes(Ragged(clipped_words(some.values), some.lengths), self.lengths.usual)
        return {"words": every.padded("")}


@dataclass(frozen=True)
class WordsPreprocessor(WordsInput, TextPreprocessor):
    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        if options.unit not in (None, "words", "symbols"):
            raise MltkError(
                f"Tagging reads words and their spelling. Leave out --unit {options.unit}."
            )
        context, training = examples.context, examples.take(rows)
        used, firsts = np.unique(context.words.owners[training.items], return_index=True)
        words = context.words.take(used)
        chunks: Counter[str] = Counter()
        for word, count in Counter(words.values).items():
            chunks[plain(word, not options.keep_case).replace(" ", "")] += count
        del chunks[""]
        codes, distinct = pd.factorize(words.values)
        lines = Ragged(codes, words.lengths)
        privacy = privacy_of(examples.table, rows[firsts], task)
        shared = shared_in_lines(distinct.tolist(), lines, not options.keep_case, privacy)
        vocabulary, seen, size = fitting.fit_tokens(chunks, "symbols", options, task, shared)
        lengths = Lengths.of(words.lengths, options.max_length or LIMIT)
        vocabulary = replace(vocabulary, unit="words")
        fitted = cls(context.column, context.layout, task.target, lengths, vocabulary, seen, size)
        return fitted.with_conventions(examples, rows)

    @property
    def inputs(self) -> list[Port]:
        return [Port("words", "string", ("batch", "length"))]

    @property
    def shape(self) -> TextShape:
        # Padding, an unseen character, the space and the alphabet; small, and then as capitals.
        return replace(super().shape, characters=2 * (3 + len(self.vocabulary.alphabet)))

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.text import onnx_graph

        return onnx_graph.for_words(self.vocabulary)

    @property
    def batching(self) -> Batching:
        return WordsBatching()

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.sequences.dataset import SequenceDataset

        assert examples.items is not None
        words = examples.context.words
        codes, distinct = pd.factorize(words.values)
        chunks = np.array_split(clipped_words(distinct), 1 + len(distinct) // _CHUNK)
        session = Session(self.to_onnx().SerializeToString(), threads=1)
        table = [next(iter(session.run({"words": c[None]}).values()))[0] for c in chunks]
        steps = Ragged(np.concatenate(table).astype(np.int32)[codes], words.lengths)
        return SequenceDataset.tagged(steps.pieces(self.lengths.limit), examples.items, target)


def clipped_words(words: Array) -> Array:
    return np.array([word[:_LONGEST_WORD] for word in words], object)
