"""Reads text for training: with targets, as lines to model, or as a corpus."""

import array
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mltk.plugins import (
    ID_NAME,
    NO_TWINS,
    Array,
    Data,
    Example,
    Examples,
    Level,
    MltkError,
    Ragged,
    Reader,
    ReadOptions,
    Sketch,
    Source,
    Table,
    Task,
    bookkeeping_columns,
    cell_text,
    files_in,
    holds_labels,
    inform,
    path_of,
    read_blocks,
    read_or_sample,
    read_table,
    silenced,
    span_columns,
    text_array,
)
from mltk.plugins.kinds.hashing import hash_sequences, hash_texts, word_counts
from mltk.plugins.kinds.text import TextOptions, examples as generated, sentences
from mltk.plugins.kinds.text.aligned import read_aligned
from mltk.plugins.kinds.text.conll import is_conll
from mltk.plugins.kinds.text.sources import TEXT, as_strings, is_lines, text_column

MAX_CHARACTERS = 500_000_000
_PASSAGE = re.compile(r"(?s)\S.{0,999}(?=\s|$)|\S{1,1000}")  # A longer line is several examples.
MAX_WORDS = 500_000_000
_PIECE = 1000  # A longer line is split, so that some of it can validate.
_STRETCH = re.compile(r"\S{1,1024}")  # Text without spaces must still fit the tokeniser's graph.


class TextReader(Reader):
    def example(self, task: Task) -> Example:
        if task.level == "example":
            return generated.reviews(task.target_type == "continuous")
        return generated.journeys() if task.level == "position" else generated.spelling()

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        if not (pair := self.options.pair):
            return sentences.read(data, self.reading, self.options.text, expected)
        if (path := path_of(data, stem=True)) is None:
            raise MltkError("--pair is for files. For a table, give --text and --target.")
        return Examples(read_aligned(path, pair, self.reading), target=pair[1], target_type="text")

    def read_or_sample(self, data: Data, expected: Collection[str], task: Task) -> Examples:
        """Sample a large table that has one answer for each text, to be learnt from scratch."""
        if self.options.pair or task.pretrained or task.level not in (None, "example"):
            return self.read(data, expected)
        if (path := path_of(data)) is None or is_conll(Source(path, self.reading), expected):
            return self.read(data, expected)
        names = [*expected, *filter(None, [self.options.text])]
        table, rest = read_or_sample(path, self.reading, names)
        return Examples(table, rest=rest)

    def recognise(self, data: Data) -> Level | None:
        """Know a CoNLL file, texts with spans, and a table of nothing but a text and its label."""
        if self.options.pair:
            return "sequence"
        if (path := path_of(data)) and path.is_file() and is_conll(Source(path, self.reading)):
            return "position"
        table = next(read_blocks(data, self.reading))
        if span_columns(table):
            return "position"
        names = table.cells.keys() - bookkeeping_columns(table)
        target = table.find(self.task.target or "label")
        if self.task.labels or (target and table[target].present().mean() < 0.8):
            names = {name for name in names if not ID_NAME.search(name)}  # A pile to label.
        if len(names) not in ((1, 2) if self.task.labels else (2,)):  # The label may be elsewhere.
            return None
        names = {name for name in names if not holds_labels(table[name])}
        distinct = (table[name].distinct[0] for name in names)
        phrases = [
            len(texts) > len(table) / 2 and np.mean([len(text.split()) for text in texts]) >= 3
            for texts in distinct
        ]
        return "sequence" if sum(phrases) == 2 else "example" if any(phrases) else None

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        if rest := examples.rest:
            with silenced():  # A sample's rows are far apart, so they would hide any sentences.
                top = Examples(next(read_blocks(rest.path, rest.reading, rest.expected)))
                tagged = not settled and sentences.arrange(top, self.options, task).context
            if not tagged and task.level in (None, "example"):
                return examples
            inform("Tagging and generation need all the rows at once, so it is read whole.")
            examples = Examples(read_table(rest.path, rest.reading, rest.expected))
        return sentences.arrange(examples, self.options, task)

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        if isinstance(examples.context, sentences.Sentences):
            return TextSketch(examples.context.column)
        others = (*task.aside, task.group, task.order, *self.options.drop)
        return TextSketch(text_column(examples.table, self.options.text, others))


class LinesReader(Reader):
    def example(self, task: Task) -> Example:
        return Example("reviews", pd.DataFrame(generated.reviews(False).data)[["review"]], {})

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        source, column, texts = running_text(data, self.reading, self.options)
        rows, passages, size = [], [], 0
        for number, text in enumerate(texts, 1):
            parts = _PASSAGE.findall(text)
            passages += parts
            rows += [number] * len(parts)
            if (size := size + len(text)) > MAX_CHARACTERS:
                raise MltkError(
                    f"{source} has over {MAX_CHARACTERS:,} characters. Train on a part."
                )
        if not passages:
            raise MltkError(f"{source} has no text.")
        return Examples(Table(source, {column: text_array(passages)}, np.array(rows)))

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        return TextSketch(*examples.table.cells)


@dataclass(frozen=True)
class Corpus:
    """Each different stretch between spaces is tokenised once, however often it occurs."""

    chunks: list[str]
    lines: Ragged  # Of positions in `chunks`.
    column: str


class CorpusReader(Reader):
    def example(self, task: Task) -> Example:
        return generated.topics()

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        source, column, texts = running_text(data, self.reading, self.options)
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
        whole = Ragged(np.frombuffer(ids, np.int32), np.frombuffer(lengths, np.int64))
        lines = whole.pieces(min(_PIECE, max(10, len(ids) // 20)))
        rows = np.arange(len(lines))
        corpus = Corpus(list(numbers), lines, column)
        origins = np.searchsorted(whole.starts, lines.starts, "right")  # The pieces share a row.
        share = max(0.01, min(0.1, 200 / len(rows)))  # Vectors gain from every line that trains.
        return Examples(Table(source, {}, origins), rows, context=corpus, valid_share=share)


def running_text(
    data: Data, reading: ReadOptions, options: TextOptions
) -> tuple[Source, str, Iterator[str]]:
    if (strings := as_strings(data)) is not None:
        return Source(Path("the data"), reading), TEXT, map(cell_text, strings)
    path = path_of(data)
    if path and (path.is_dir() or (is_lines(path) and not options.text)):
        files = [file for file in files_in(path) if is_lines(file)] if path.is_dir() else [path]
        lines = (line for file in files for line in Source(file, reading).pieces())
        return Source(path, reading), TEXT, lines
    table = read_table(data, reading, list(filter(None, [options.text])))
    column = text_column(table, options.text, options.drop)
    return table.source, column, iter(table[column].texts())


@dataclass(frozen=True)
class TextSketch(Sketch):
    """Twins and quick features of texts."""

    column: str

    def fingerprints(self, examples: Examples) -> Array:
        if examples.groups is not None:  # A word has its sentence's.
            words: Ragged = examples.context.words
            return np.take(hash_sequences(hash_texts(words.values), words.owners), examples.groups)
        texts = examples.table[self.column].texts()
        return np.where(texts == "", np.uint64(NO_TWINS), hash_texts(texts))

    def features(self, examples: Examples) -> Array:
        return word_counts(examples.table[self.column].texts(), 256)
