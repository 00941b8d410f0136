"""Reads text that may have an answer for each word, and gives such text a row for each word."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from mltk.core.errors import MltkError, counted
from mltk.core.kinds.schema import Examples
from mltk.core.kinds.sequences.ragged import MAX_POSITIONS, Ragged
from mltk.core.kinds.text.conll import WORD, is_conll, read_conll
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_column
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data, path_of, read_table
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array


@dataclass(frozen=True)
class Sentences:
    """The context of examples that are words, whose `items` are places in `words`."""

    words: Ragged
    column: str  # That a table has its sentences in,
    layout: tuple[str, ...]  # among these.


def read(data: Data, reading: Reading, expected: Collection[str]) -> Examples:
    if not ((path := path_of(data)) and is_conll(Source(path, reading))):
        return Examples(read_table(data, reading, expected))
    blocks = list(read_conll(Source(path, reading)))
    groups = np.concatenate([block.groups for block in blocks if block.groups is not None])
    whole = replace(blocks[0], table=Table.join([block.table for block in blocks]), groups=groups)
    return _with_context(whole, WORD, "text", ("text",))


def arrange(examples: Examples, options: TextOptions, problem: Problem) -> Examples:
    """A table is for tagging if its target has as many tags as its text has words."""
    table, target = examples.table, problem.target
    if examples.task or problem.task not in (None, "tag") or not target:
        return examples
    column = text_column(table, options.text, (target, problem.group, problem.order, *options.drop))
    if problem.task is None:
        words, tags = (_counts(table, name) for name in (column, target))
        if (words == tags).mean() < 0.9 or np.median(tags) < 2:
            return examples
    return _with_context(by_word(table, column, target), column, column, tuple(table.cells))


def by_word(table: Table, column: str, target: str | None) -> Examples:
    """From a row for each sentence, whose words and tags have spaces between them."""
    counts = _counts(table, column)
    owners = np.repeat(np.arange(len(table)), counts)
    split = [table[name].name for name in (column, target) if name]
    if target:
        tags = _counts(table, target)
        for row in np.flatnonzero(tags != counts)[:1]:
            raise table[target].fault(
                row,
                f"has {counted(int(tags[row]), 'tag')} for {counted(int(counts[row]), 'word')}. "
                "Put spaces between words, and between their tags.",
            )
    rest = Table(table.source, {n: c for n, c in table.cells.items() if n not in split}, table.rows)
    words = rest.take(owners)
    for name in split:
        filled = table.cells[name].filter(pc.not_equal(table.cells[name], ""))
        words.cells[name] = pc.utf8_split_whitespace(filled).flatten()
    return Examples(words, task="classify", groups=owners)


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


def _with_context(examples: Examples, words: str, column: str, layout: tuple[str, ...]) -> Examples:
    if not len(examples):
        raise MltkError(f"{examples.table.source} has no words.")
    context = Sentences(ragged_words(examples, words), column, layout)
    return replace(
        examples, items=np.arange(len(examples)), groups=context.words.owners, context=context
    )


def _counts(table: Table, name: str) -> Array:
    cells = table[name].cells
    counts = pc.list_value_length(pc.utf8_split_whitespace(cells)).to_numpy()
    filled: Array = counts * pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    return filled.astype(np.int64)
