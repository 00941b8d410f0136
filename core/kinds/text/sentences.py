"""Reads text that may have an answer for each word, and gives such text a row for each word."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import MltkError, counted
from mltk.core.kinds.schema import Examples
from mltk.core.kinds.sequences.ragged import MAX_POSITIONS, Ragged
from mltk.core.kinds.text.conll import WORD, is_conll, read_conll
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.sources import text_column
from mltk.core.readers.source import Source
from mltk.core.readers.table import Column, Table, text_array
from mltk.core.readers.tables import Data, path_of, read_table
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array


@dataclass(frozen=True)
class Sentences:
    """The context of examples that are words, whose `items` are places in `words`."""

    words: Ragged
    column: str  # That a table has its sentences in,
    layout: tuple[str, ...]  # among these.


def read(data: Data, reading: Reading, text: str | None, expected: Collection[str]) -> Examples:
    if not ((path := path_of(data)) and is_conll(Source(path, reading), expected)):
        return Examples(read_table(data, reading, [*expected, *filter(None, [text])]))
    blocks = list(read_conll(Source(path, reading)))
    groups = np.concatenate([block.groups for block in blocks if block.groups is not None])
    whole = replace(blocks[0], table=Table.join([block.table for block in blocks]), groups=groups)
    if text and whole.table[text].name != WORD:
        raise MltkError(f"A CoNLL file's words are in its first field. Leave out --text {text}.")
    return _with_context(whole, WORD, "text", ("text",))


def arrange(examples: Examples, options: TextOptions, problem: Problem) -> Examples:
    """A table is for tagging if its target has as many tags as its text has words."""
    table, target = examples.table, problem.target
    if (
        examples.groups is not None
        or (problem.task or examples.task or "tag") != "tag"
        or not target
    ):
        return examples
    column = text_column(table, options.text, (target, problem.group, problem.order, *options.drop))
    if problem.task is None:
        counts, tags = (_counts(_spaced(table[name])) for name in (column, target))
        if (
            not tags.any()
            or (counts == tags)[tags > 0].mean() < 0.9
            or np.median(tags[tags > 0]) < 2
        ):
            return examples
    words = by_word(table, column, target)
    if len(words) <= len(table) > 20:
        raise MltkError(
            f"{table.source} has one word in each row. Put an empty row after each sentence, or "
            "give a row for each sentence, with spaces between its words and between its tags."
        )
    return _with_context(words, column, column, tuple(table.cells))


def by_word(table: Table, column: str, target: str | None) -> Examples:
    """From a row for each sentence. One with an empty cell of tags has none for any word."""
    cells = {table[name].name: _spaced(table[name]) for name in (column, target) if name}
    counts = _counts(cells[table[column].name])
    owners = np.repeat(np.arange(len(table)), counts)
    rest = Table(table.source, {n: c for n, c in table.cells.items() if n not in cells}, table.rows)
    words = rest.take(owners)
    for name, lists in cells.items():
        own = _counts(lists)
        for row in np.flatnonzero((own != counts) & (own > 0))[:1]:
            raise table[name].fault(
                row,
                f"has {counted(int(own[row]), 'tag')} for {counted(int(counts[row]), 'word')}. "
                "Put spaces between words, and between their tags.",
            )
        items = pc.utf8_split_whitespace(lists.filter(own > 0)).flatten()
        given = own[owners] > 0
        words.cells[name] = items.take(pa.array(given.cumsum() - 1, mask=~given)).fill_null("")
    return Examples(words, task="classify", groups=owners)


def _spaced(column: Column) -> Any:
    """The cells, with spaces between the items of those that are lists, as JSON's often are."""
    if not pc.all(pc.match_substring_regex(column.cells, r"(?s)^(\[.*\])?$")).as_py():
        return column.cells
    try:
        lists = [ast.literal_eval(cell or "[]") for cell in column.cells.to_pylist()]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return column.cells  # Words in brackets.
    return text_array([" ".join("".join(str(i).split()) or "_" for i in row) for row in lists])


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


def _counts(cells: Any) -> Array:
    counts = pc.list_value_length(pc.utf8_split_whitespace(cells)).to_numpy()
    filled: Array = counts * pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    return filled.astype(np.int64)
