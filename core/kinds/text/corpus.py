"""Running text with no target, held as integer ids."""

from __future__ import annotations

import array
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, inform
from mltk.core.files import files_in
from mltk.core.kinds.schema import Examples, spaced
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.kinds.sequences.shape import Lengths
from mltk.core.kinds.text.alphabet import plain
from mltk.core.kinds.text.base import LIMIT, TextBase
from mltk.core.kinds.text.encoding import Encoding
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import TEXT, as_strings, is_lines, text_column
from mltk.core.kinds.text.vocabulary import FIRST, LONGEST, learn_vocabulary
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table, cell_text
from mltk.core.readers.tables import Data, path_of, read_table
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds

if TYPE_CHECKING:
    from mltk.core.training.data import Dataset

MAX_WORDS = 500_000_000
_PASSAGE = 256  # Ids in a training example.
_PIECE = 1000  # A longer line is split, so that some of it can validate.
_STRETCH = re.compile(r"\S{1,1024}")  # Text without spaces must still fit the front graph.


@dataclass(frozen=True)
class Corpus:
    """Each different stretch between spaces is tokenised once, however often it occurs."""

    chunks: list[str]
    lines: Ragged  # Of positions in `chunks`.
    column: str


@dataclass(frozen=True)
class CorpusSchema(TextBase):
    """An example is a passage of ids, with 0 between lines. Unknown words are left out."""

    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import topics

        return topics()

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: TextOptions, expected: Collection[str]
    ) -> Examples:
        source, column, texts = running_text(data, reading, options)
        numbers: defaultdict[str, int] = defaultdict()
        numbers.default_factory = numbers.__len__
        ids, lengths = array.array("i"), array.array("q")
        for text in texts:
            if chunks := _STRETCH.findall(text):
                ids.extend(map(numbers.__getitem__, chunks))
                lengths.append(len(chunks))
            if len(ids) > MAX_WORDS:
                raise MltkError(f"{source} has over {MAX_WORDS:,} words. Train on a part of it.")
        if not ids:
            raise MltkError(f"{source} has no text.")
        lines = Ragged(np.frombuffer(ids, np.int32), np.frombuffer(lengths, np.int64))
        lines = lines.pieces(min(_PIECE, max(10, len(ids) // 20)))
        rows = np.arange(len(lines))
        corpus = Corpus(list(numbers), lines, column)
        return Examples(Table(source, {}, 1 + rows), rows, context=corpus)

    @classmethod
    def learn(cls, examples: Examples, rows: Array, options: TextOptions, problem: Problem) -> Self:
        if options.vectors:
            raise MltkError("--vectors is for families that use word vectors, not learn them.")
        corpus, fold = examples.context, not options.keep_case
        counts = np.bincount(corpus.lines.take(rows).values, minlength=len(corpus.chunks))
        chunks: Counter[str] = Counter()
        for chunk, count in zip(corpus.chunks, counts.tolist(), strict=True):
            for part in plain(chunk, fold).split() if count else ():
                chunks[part] += count
        # A small corpus has few words that occur five times.
        least = options.min_count or int(np.clip(np.log10(counts.sum()) * 2 - 7, 1, 5))
        vocabulary = learn_vocabulary(
            chunks, options.unit or "words", fold, options.vocabulary, least
        )
        if vocabulary.unit == "words":  # Punctuation would take up places in every window.
            tokens = (t for t in vocabulary.tokens if unicodedata.category(t[0])[0] != "P")
            vocabulary = replace(vocabulary, tokens=tuple(tokens))
        if len(vocabulary.tokens) < 2:
            raise MltkError(
                f"{examples.table.source} has under two words that occur {least} times or more. "
                "Give more text, or lower --min-count."
            )
        lengths = Lengths(_PASSAGE, _PASSAGE, options.max_length or LIMIT)
        return cls(
            corpus.column, (corpus.column,), None, vocabulary, lengths, len(vocabulary.tokens), 0
        )

    def review(self, train: Dataset) -> None:
        inform(f"Vocabulary: {len(self.vocabulary.tokens):,} {self.vocabulary.unit}.")

    def dataset(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import SequenceDataset

        corpus = examples.context
        lines = corpus.lines.take(examples.items)
        used, chunks = np.unique(lines.values, return_inverse=True)
        tokens = Encoding(self.vocabulary, 1024).ids(np.array(corpus.chunks, object)[used])
        known = tokens.values >= FIRST
        # One more chunk, a lone 0, ends each line.
        counts = np.bincount(tokens.owners[known], minlength=len(tokens))
        tokens = Ragged(np.append(tokens.values[known], np.int32(0)), np.append(counts, 1))
        chunks = np.insert(chunks.astype(np.int32), np.cumsum(lines.lengths), len(used))
        parts = np.array_split(chunks, 1 + len(chunks) // 1_000_000)
        ids = np.concatenate([tokens.take(part).values for part in parts])
        passages = Ragged(ids, np.array([len(ids)])).pieces(_PASSAGE)
        return SequenceDataset(passages, np.zeros(len(passages), np.int64))

    def sample(self, examples: Examples) -> Feeds:
        corpus = examples.context
        lines = corpus.lines.take(examples.take(spaced(len(examples), 63)).items)
        words = np.split(np.array(corpus.chunks, object)[lines.values], lines.starts[1:])
        texts = [" ".join(line)[: 8 * LONGEST] for line in words]
        return {"text": np.array([*texts[:8], "", *texts[8:]], object)}

    def typical(self) -> dict[str, object]:
        return {"text": self.vocabulary.tokens[len(self.vocabulary.tokens) // 100]}


def running_text(
    data: Data, reading: Reading, options: TextOptions
) -> tuple[Source, str, Iterator[str]]:
    if (strings := as_strings(data)) is not None:
        return Source(Path("the data"), reading), TEXT, map(cell_text, strings)
    path = path_of(data)
    if path and (path.is_dir() or (is_lines(path) and not options.text)):
        files = [file for file in files_in(path) if is_lines(file)] if path.is_dir() else [path]
        lines = (line for file in files for line in Source(file, reading)._pieces())
        return Source(path, reading), TEXT, lines
    table = read_table(data, reading, list(filter(None, [options.text])))
    column = text_column(table, options.text, options.drop)
    return table.source, column, iter(table[column].texts())
