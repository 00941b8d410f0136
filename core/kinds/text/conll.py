"""CoNLL-U, and CoNLL with a word and its tags on each line, as tables with a row for each word."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mltk.core.errors import MltkError, counted
from mltk.core.kinds.schema import Examples
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table, text_array

WORD = "word"
_UNIVERSAL = (WORD, "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_SUFFIXES = (".conllu", ".conll", ".conllx", ".iob", ".iob2", ".bio")
_TABLES = (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_ID = re.compile(r"\d+([-.]\d+)?")
_COMMENT = re.compile(r"#(\s*[\w.-]+( \w+)?\s*=|\s*new(doc|par)\b| \S+ \S+ \S+ \S+ \S)")
_HEADER = re.compile(r"(word|token|form)s?(\s+(tag|label|u?pos|ner|chunk|lemma)s?)+", re.IGNORECASE)
_SAMPLE, _BLOCK = 500, 20_000  # Lines.

Line = tuple[int, list[str]]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_conll(source: Source, *, likely: bool = False) -> bool:
    """By its name, or else by runs of lines with a word and a few tags between empty lines.

    Less will do where it is `likely`: a sentence or two with tabs, or words with no tags.
    """
    if source.path.is_dir() or suffix(source.path) in _TABLES:
        return False
    if suffix(source.path) in _SUFFIXES:
        return True
    with contextlib.suppress(MltkError):  # Not text; another reader's, or its error to report.
        sentences = list(_sentences(itertools.islice(source.lines(), _SAMPLE)))
        rows = [cells for sentence in sentences for _, cells in sentence]
        if rows and all(map(_is_universal, rows)):
            return True
        widths = {len(cells) for cells in rows}
        if likely and len(widths) == 1 and not any(" " in "".join(cells) for cells in rows):
            tabbed = "\t" in next(filter(str.strip, source.lines()))
            if tabbed or (widths == {1} and 1 < len(sentences) < len(rows)):
                return True
        return (
            len(sentences) > 2
            and 1.5 * len(sentences) < len(rows)
            and len(widths) == 1
            and 2 <= len(rows[0]) <= 5
            and sum(" " in "".join(cells) for cells in rows) < 0.05 * len(rows)
            and len({cells[-1] for cells in rows}) < max(10, len(rows) / 3)
        )
    return False


def read_conll(source: Source) -> Iterator[Examples]:
    """Whole sentences, in blocks. They are numbered from 0 in `groups`."""
    names: tuple[str, ...] = ()
    held: list[Line] = []
    groups: list[int] = []
    number, numbered = 0, False
    for sentence in _sentences(source.lines()):
        if not names:  # Some files number their words, as CoNLL-U does.
            counts = [cells[0] for _, cells in sentence] == [
                str(n + 1) for n in range(len(sentence))
            ]
            numbered = counts and len(sentence[0][1]) > 2 and not _is_universal(sentence[0][1])
        if numbered:
            sentence = [(line, cells[1:] or cells) for line, cells in sentence]
        names = names or _names(sentence)
        words = (
            _universal(source, sentence)
            if names == _UNIVERSAL
            else _plain(source, sentence, len(names))
        )
        held += words
        groups += [number] * len(words)
        number += bool(words)
        if len(held) >= _BLOCK:
            yield _block(source, names, held, groups)
            held, groups = [], []
    if held:
        yield _block(source, names, held, groups)
    if not number:
        raise MltkError(f"{source} has no sentences.")


def _sentences(lines: Iterable[str]) -> Iterator[list[Line]]:
    sentence: list[Line] = []
    started = False
    for number, line in enumerate(lines, 1):
        text = line.strip(" \t\r\n\ufeff")
        if not text:
            if sentence:
                yield sentence
            sentence = []
        elif not sentence and (_COMMENT.match(text) or text.startswith("-DOCSTART-")):
            continue
        elif started or not _HEADER.fullmatch(text):
            sentence.append((number, text.split("\t") if "\t" in text else re.split(" +", text)))
            started = True
    if sentence:
        yield sentence


def _is_universal(cells: list[str]) -> bool:
    return len(cells) == 1 + len(_UNIVERSAL) and bool(_ID.fullmatch(cells[0]))


def _names(sentence: list[Line]) -> tuple[str, ...]:
    if any(_is_universal(cells) for _, cells in sentence):
        return _UNIVERSAL
    width = len(sentence[-1][1])
    return (WORD, *map(str, range(2, width)), "tag")[:width]


def _universal(source: Source, sentence: list[Line]) -> list[Line]:
    words = []
    for number, cells in sentence:
        if cells[0].startswith("#"):
            continue
        if not _is_universal(cells):
            raise MltkError(
                f"{source}, line {number} is not CoNLL-U, which has a number and nine more "
                "fields, with tabs between them."
            )
        if cells[0].isdigit():  # Ranges such as 3-4 and empty nodes such as 8.1 are not words.
            words.append((number, [cells[1], *("" if c == "_" else c for c in cells[2:])]))
    return words


def _plain(source: Source, sentence: list[Line], width: int) -> list[Line]:
    words = []
    for number, cells in sentence:
        if len(cells) == width or len(cells) == 1:  # A word alone has no tag.
            words.append((number, cells + [""] * (width - len(cells))))
        elif not cells[0].startswith("#"):
            raise MltkError(
                f"{source}, line {number} has {counted(len(cells), 'field')}, and the first "
                f"sentence has {width}. If a word holds a space, put tabs between the fields."
            )
    return words


def _block(
    source: Source, names: tuple[str, ...], words: list[Line], groups: list[int]
) -> Examples:
    numbers, rows = zip(*words, strict=True)
    cells = dict(zip(names, map(text_array, zip(*rows, strict=True)), strict=True))
    target = "UPOS" if names == _UNIVERSAL else "tag" if len(names) > 1 else None
    table = Table(source, cells, np.array(numbers))
    return Examples(table, target=target, task="classify", groups=np.array(groups))
