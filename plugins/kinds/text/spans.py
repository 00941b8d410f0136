"""Turns texts with labelled spans of characters into words with BIO tags."""

import bisect
import itertools

import numpy as np

from mltk.plugins import Examples, Span, Table, counted, has_labels, read_spans, text_array
from mltk.plugins.kinds.text.entities import Sentence
from mltk.plugins.kinds.text.word_splitter import WordSplitter


def split_words(table: Table, column: str, target: str | None, splitter: WordSplitter) -> Examples:
    """Give raw texts a row for each word, with the tags that the spans in `target` make."""
    sentences = list(map(splitter.split, table[column].texts()))
    owners = np.repeat(np.arange(len(table)), [len(sentence.bounds) for sentence in sentences])
    own = {table[column].name: [word for sentence in sentences for word in sentence.words]}
    if target:
        own[table[target].name] = _tags(table, target, sentences)
    rest = Table(table.source, {n: c for n, c in table.cells.items() if n not in own}, table.rows)
    words = rest.take(owners)
    words.cells |= {name: text_array(cells) for name, cells in own.items()}
    return Examples(words, target_type="categorical", groups=owners)


def _tags(table: Table, target: str, sentences: list[Sentence]) -> list[str]:
    column, tags = table[target], []
    changed: dict[str, list[int]] = {}  # The rows of the spans that each thing was done to.
    for row, (sentence, labelled) in enumerate(zip(sentences, has_labels(column), strict=True)):
        edges = set(itertools.chain(*sentence.bounds))
        own, changes = _tagged(sentence, read_spans(column, row, sentence.text, edges.__contains__))
        tags += own if labelled else [""] * len(own)
        for change in changes:
            changed.setdefault(change, []).append(table.rows[row])
    for change, rows in changed.items():
        table.source.notice(f"{change.format(counted(len(rows), 'span'))}, as in row {rows[0]}.")
    return tags


def _tagged(sentence: Sentence, spans: list[Span]) -> tuple[list[str], list[str]]:
    """Return a tag for each word, and what was done to each span that tags cannot hold."""
    starts, stops = ([bound[end] for bound in sentence.bounds] for end in (0, 1))
    tags, changes = ["O"] * len(starts), []
    for span in sorted(set(spans), key=lambda span: (span.start - span.stop, span[:3])):
        first, last = bisect.bisect_right(stops, span.start), bisect.bisect_left(starts, span.stop)
        if set(tags[first:last]) != {"O"}:
            changes.append("a word takes one tag, so left out {} that a longer one overlaps")
            continue
        if (starts[first], stops[last - 1]) != span[:2]:
            changes.append("widened {} to whole words")
        tags[first:last] = [f"B-{span.label}", *[f"I-{span.label}"] * (last - first - 1)]
    return tags, changes
