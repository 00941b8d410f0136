"""Reads text that may have an answer for each word, and gives such text a row for each word."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.plugins import (
    Array,
    Column,
    Data,
    Examples,
    MltkError,
    Ragged,
    ReadOptions,
    Source,
    Table,
    Task,
    counted,
    holds_spans,
    name_key,
    notice,
    path_of,
    quoted,
    read_lists,
    read_table,
    span_columns,
)
from mltk.plugins.kinds.sequences.batching import MAX_POSITIONS
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.conll import WORD, is_conll, read_conll
from mltk.plugins.kinds.text.entities import is_unknown, marks_spans
from mltk.plugins.kinds.text.sources import TEXT, text_column
from mltk.plugins.kinds.text.spans import split_words
from mltk.plugins.kinds.text.word_splitter import WordSplitter

_SENTENCE_NAME = re.compile(r"sent(ence)?(#|id|idx|index|no|nr|num|number)?")
_WORD_NAMES = ("word", "words", "token", "tokens", "form")


@dataclass(frozen=True)
class Sentences:
    """The context of examples that are words, whose `items` are places in `words`."""

    words: Ragged
    column: str  # That a table has its sentences in,
    layout: tuple[str, ...]  # among these.
    sentence: str | None = None  # In a table with a row a word, the column that tells them apart.
    splitter: WordSplitter | None = (
        None  # That made the words, if the data had raw texts and spans.
    )


def read(data: Data, reading: ReadOptions, text: str | None, expected: Collection[str]) -> Examples:
    if not ((path := path_of(data)) and is_conll(Source(path, reading), expected)):
        return Examples(read_table(data, reading, [*expected, *filter(None, [text])]))
    blocks = list(read_conll(Source(path, reading)))
    groups = np.concatenate([block.groups for block in blocks if block.groups is not None])
    whole = replace(blocks[0], table=Table.join([block.table for block in blocks]), groups=groups)
    if text and whole.table[text].name != WORD:
        raise MltkError(f"A CoNLL file's words are in its first field. Leave out --text {text}.")
    return _with_context(whole, WORD, "text", ("text",))


def arrange(examples: Examples, options: TextOptions, task: Task) -> Examples:
    """Give examples that are for tagging a row for each word, and blank tags that are unknown."""
    examples = _by_word_if_tagged(examples, options, task)
    if examples.groups is None or not task.target:
        return examples
    column = examples.table[task.target]
    tags = column.distinct[0]
    if marks_spans([tag for tag in tags if not (column.is_missing(tag) or is_unknown(tag))]):
        blanked = column.respelt(["" if is_unknown(tag) else tag for tag in tags])
        examples.table.cells[column.name] = blanked.cells
    return examples


def _by_word_if_tagged(examples: Examples, options: TextOptions, task: Task) -> Examples:
    """Give a table a row for each word, if its target has as many tags as its text has words."""
    table, target = examples.table, task.target
    may_tag = task.level == "position" if task.level else examples.target_type is None
    if examples.groups is not None or task.parts or not (may_tag and target):
        return examples
    others = (*task.aside, task.group, task.order, *options.drop)
    if holds_spans(table[target]):
        named = options.text or table.find(TEXT)
        column = text_column(table, named, (*others, *span_columns(table)))
        notice(f"Reading {quoted(target)} as spans of the characters of {quoted(column)}.")
        splitter = WordSplitter(finely=True)
        words = split_words(table, column, target, splitter)
        return _with_context(words, column, column, tuple(table.cells), splitter=splitter)
    if (sentence := _sentence_column(table, task)) and sentence != table.find(options.text or ""):
        named = options.text or next(filter(None, map(table.find, _WORD_NAMES)), None)
        column = text_column(table, named, (*others, sentence))
        if (_counts(table[column].cells) <= 1).mean() > 0.95:
            notice(f"Reading a word in each row, in the sentences that {quoted(sentence)} marks.")
            words = by_sentence(table, sentence)
            return _with_context(words, column, column, tuple(table.cells), sentence)
    column = text_column(table, options.text, others)
    if task.level is None:
        counts, tags = (_counts(_spaced(table[name])) for name in (column, target))
        given = tags > 0
        if not given.any() or (counts == tags)[given].mean() < 0.9 or np.median(tags[given]) < 2:
            return examples
    words = by_word(table, column, target)
    if len(words) <= len(table) > 20:
        raise MltkError(
            f"{table.source} has one word in each row. Name its column of sentences with --group, "
            "or give a row for each sentence, with spaces between its words and between its tags."
        )
    return _with_context(words, column, column, tuple(table.cells))


def _sentence_column(table: Table, task: Task) -> str | None:
    """Return the column whose runs of one value are sentences, if the table has such a one."""
    names = [name for name in table.cells if _SENTENCE_NAME.fullmatch(name_key(name))]
    if task.level or marks_spans([tag for tag in table[str(task.target)].distinct[0] if tag]):
        names += filter(None, [task.group and table[task.group].name])
    for name in names if len(table.cells) > 2 else ():
        if name != task.target and 2 * len(np.unique(_runs(table[name]))) <= len(table):
            return name
    return None


def _runs(column: Column) -> Array:
    """Number the runs of one value. An empty cell continues the run above it."""
    filled = np.flatnonzero(column.texts() != "")
    starts = np.zeros(len(column.cells), int)
    starts[filled[1:][np.diff(column.distinct[1][filled]) != 0]] = 1
    return starts.cumsum()


def by_sentence(table: Table, sentence: str) -> Examples:
    """Group a table that has a row for each word."""
    return Examples(table, target_type="categorical", groups=_runs(table[sentence]))


def by_word(table: Table, column: str, target: str | None) -> Examples:
    """Turn a row for each sentence into a row for each word. An empty cell of tags tags none."""
    cells = {table[name].name: _spaced(table[name]) for name in (column, target) if name}
    counts = _counts(cells[table[column].name])
    owners = np.repeat(np.arange(len(table)), counts)
    rest = Table(table.source, {n: c for n, c in table.cells.items() if n not in cells}, table.rows)
    words = rest.take(owners)
    for name, lists in cells.items():
        own = _counts(lists)
        if len(rows := np.flatnonzero((own != counts) & (own > 0))):
            row = rows[0]
            raise table[name].fault(
                row,
                f"has {counted(int(own[row]), 'tag')} for {counted(int(counts[row]), 'word')}. "
                "Put spaces between words, and between their tags.",
            )
        items = pc.utf8_split_whitespace(lists.filter(own > 0)).flatten()
        given = own[owners] > 0
        words.cells[name] = items.take(pa.array(given.cumsum() - 1, mask=~given)).fill_null("")
    return Examples(words, target_type="categorical", groups=owners)


def _spaced(column: Column) -> Any:
    """Return the cells, with spaces between the items of those that are lists, as in JSON."""
    if (lists := read_lists(column)) is None:
        return column.cells
    return column.respelt([" ".join("".join(i.split()) or "_" for i in row) for row in lists]).cells


def ragged_words(examples: Examples, column: str) -> Ragged:
    assert examples.groups is not None
    lengths = np.unique(examples.groups, return_counts=True)[1]
    if lengths.max(initial=0) > MAX_POSITIONS:
        raise MltkError(
            f"{examples.table.source} has a sentence of over {MAX_POSITIONS:,} words. Divide it."
        )
    words = examples.table[column].texts()
    words[words == ""] = " "  # "" would be padding.
    return Ragged(words, lengths)


def _with_context(
    examples: Examples,
    words: str,
    column: str,
    layout: tuple[str, ...],
    sentence: str | None = None,
    splitter: WordSplitter | None = None,
) -> Examples:
    if not len(examples):
        raise MltkError(f"{examples.table.source} has no words.")
    context = Sentences(ragged_words(examples, words), column, layout, sentence, splitter)
    return replace(
        examples, items=np.arange(len(examples)), groups=context.words.owners, context=context
    )


def _counts(cells: Any) -> Array:
    counts = pc.list_value_length(pc.utf8_split_whitespace(cells)).to_numpy()
    filled: Array = counts * pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    return filled.astype(np.int64)
