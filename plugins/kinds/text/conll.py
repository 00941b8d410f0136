"""CoNLL-U, and CoNLL with a word and its tags on each line, as tables with a row for each word."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mltk.plugins import (
    Examples,
    MltkError,
    Source,
    Table,
    counted,
    has_own_reader,
    name_key,
    text_array,
)

WORD = "word"
_UNIVERSAL = (WORD, "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_SUFFIXES = (".conllu", ".conll", ".conllx", ".iob", ".iob2", ".bio")
_ID = re.compile(r"\d+([-.]\d+)?")
_COMMENT = re.compile(r"#(\s*[\w.-]+( \w+)?\s*=|\s*new(doc|par)\b| \S+ \S+ \S+ \S+ \S)")
_HEADER = re.compile(r"(word|token|form)s?(\s+(tag|label|u?pos|ner|chunk|lemma)s?)+", re.IGNORECASE)
_SPAN_TAG = re.compile(r"O|[BIESLU](-.+)?")
_PLACEHOLDERS = {"", "-", "--", "_", "?", "*"}
_QUOTED = re.compile(r'"(.+)"')
_LONGEST = 100_000  # Characters of a line that a spreadsheet saved.
_SAMPLE, _BLOCK = 500, 20_000  # Lines.

Line = tuple[int, list[str]]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_conll(source: Source, expected: Collection[str] = (), *, likely: bool = False) -> bool:
    """Recognise CoNLL by its suffix, or by runs of words and tags between empty lines.

    Less will do where it is `likely`: a sentence or two with tabs, or words with no tags.
    """
    if source.path.is_dir() or has_own_reader(source.path):
        return False
    if suffix(source.path) in _SUFFIXES:
        return True
    with contextlib.suppress(MltkError):  # Not text; another reader's, or its error to report.
        sentences = _sample(source)[0]
        rows = [cells for sentence in sentences for _, cells in sentence]
        if rows and all(map(_is_universal, rows)):
            return True
        if rows and set(map(name_key, expected)) & set(map(name_key, rows[0])):
            return False  # A table's header, above single words and some empty rows.
        widths = {len(cells) for cells in rows}
        if len(widths) != 1 or sum(" " in "".join(cells) for cells in rows) > 0.05 * len(rows):
            return False
        if widths == {1}:
            return likely and 1 < len(sentences) < len(rows)
        if likely and any("\t" in line for line in itertools.islice(source.lines(), _SAMPLE)):
            return True
        return (
            len(sentences) > 3
            and 1.5 * len(sentences) < len(rows) < 50 * len(sentences)
            and len(rows[0]) <= 5
            and len({cells[-1] for cells in rows}) < max(20, len(rows) / 3)
        )
    return False


def _sample(source: Source) -> tuple[list[list[Line]], str | None]:
    """Return the first sentences, below any title, and the separator if it is a CSV file."""
    lines = list(itertools.islice(source.lines(), _SAMPLE))
    filled = [line for line in lines if line.strip()]
    untabbed = [line for line in filled if "\t" not in line]
    sep = next((m for m in ";," if sum(m in line for line in untabbed) > 0.9 * len(filled)), None)
    sentences = list(_sentences(lines, sep))
    widths = Counter(len(cells) for sentence in sentences for _, cells in sentence)
    if len(sentences) > 2 and not any(_is_universal(cells) for _, cells in sentences[0]):
        [(usual, _)] = widths.most_common(1)
        top = [cells for _, cells in sentences[0][:4]]
        if title := [n for n, cells in enumerate(top) if len(cells) != usual or not cells[-1]]:
            del sentences[0][: title[-1] + 1]
    return [sentence for sentence in sentences if sentence], sep


def read_conll(source: Source) -> Iterator[Examples]:
    """Yield whole sentences, in blocks. They are numbered from 0 in `groups`."""
    names: tuple[str, ...] = ()
    pending: list[Line] = []
    groups: list[int] = []
    number, numbered = 0, False
    sample, sep = _sample(source)
    start = sample[0][0][0] if sample else 0
    for whole in _sentences(source.lines(), sep):
        if whole[0][0] < start:
            source.notice(f"passed over the title above line {start}.")
        if not (sentence := [line for line in whole if line[0] >= start]):
            continue
        if not names:  # Some files number their words, as CoNLL-U does.
            counts = all(cells[0] == str(n) for n, (_, cells) in enumerate(sentence, 1))
            numbered = counts and len(sentence[0][1]) > 2 and not _is_universal(sentence[0][1])
        if numbered:
            sentence = [(line, cells[1:] or cells) for line, cells in sentence]
        names = names or _column_names(sentence)
        if names == _UNIVERSAL:
            words = _universal_words(source, sentence)
        else:
            words = _plain_words(source, sentence, len(names))
        pending += words
        groups += [number] * len(words)
        number += bool(words)
        if len(pending) >= _BLOCK:
            yield _block(source, names, pending, groups)
            pending, groups = [], []
    if pending:
        yield _block(source, names, pending, groups)
    if not number:
        raise MltkError(f"{source} has no sentences.")


def _sentences(lines: Iterable[str], sep: str | None) -> Iterator[list[Line]]:
    sentence: list[Line] = []
    for number, line in enumerate(lines, 1):
        text = line.strip(" \t\r\n\ufeff")
        if sep:
            cells = [c.strip() for c in next(csv.reader([text[:_LONGEST]], delimiter=sep), [])]
        else:
            cells = text.split("\t") if "\t" in text else re.split(" +", text)
            cells = [q[1].replace('""', '"') if (q := _QUOTED.fullmatch(c)) else c for c in cells]
        if not any(cells):
            if sentence:
                yield sentence
            sentence = []
        elif not sentence and (_COMMENT.match(text) or text.startswith("-DOCSTART-")):
            continue
        elif number > 5 or not _HEADER.fullmatch(" ".join(cells)):
            sentence.append((number, cells))
    if sentence:
        yield sentence


def _is_universal(cells: list[str]) -> bool:
    return len(cells) == 1 + len(_UNIVERSAL) and bool(_ID.fullmatch(cells[0]))


def _column_names(sentence: list[Line]) -> tuple[str, ...]:
    if any(_is_universal(cells) for _, cells in sentence):
        return _UNIVERSAL
    width = len(sentence[-1][1])
    return (WORD, *map(str, range(2, width)), "tag")[:width]


def _universal_words(source: Source, sentence: list[Line]) -> list[Line]:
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


def _plain_words(source: Source, sentence: list[Line], width: int) -> list[Line]:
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


def _without_placeholders(cells: tuple[str, ...]) -> Sequence[str]:
    """Among span tags, `-` and `_` mark a word that was not tagged. Elsewhere they may be tags."""
    tags = set(cells) - _PLACEHOLDERS
    if not (tags and all(map(_SPAN_TAG.fullmatch, tags))):
        return cells
    return ["" if cell in _PLACEHOLDERS else cell for cell in cells]


def _block(
    source: Source, names: tuple[str, ...], words: list[Line], groups: list[int]
) -> Examples:
    numbers, rows = zip(*words, strict=True)
    forms, *tags = zip(*rows, strict=True)
    columns = [forms, *map(_without_placeholders, tags)]
    cells = dict(zip(names, map(text_array, columns), strict=True))
    target = "UPOS" if names == _UNIVERSAL else "tag" if len(names) > 1 else None
    table = Table(source, cells, np.array(numbers))
    return Examples(table, target=target, target_type="categorical", groups=np.array(groups))
