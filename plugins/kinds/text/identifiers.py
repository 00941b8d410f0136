"""Keeps email addresses, accounts and phone numbers out of vocabularies.

An identifier is a stretch with no space that has a digit, or looks like an address. Its words are
stored only if enough rows share them, or if they are ordinary words somewhere else.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mltk.plugins import Array, Privacy, Ragged, Table, Task
from mltk.plugins.kinds.text.alphabet import UNSPACED, plain, words_in

HIDDEN = "\U0010ffff"  # Stands for what was taken out of a text. Unicode will never assign it.
AT = "@＠"

_STRETCH = re.compile(rf"(?:[^ {UNSPACED}]|\d)+")
_SIGN = re.compile(rf"\d|[{AT}]\w|\w[{AT}]|://|\w_\w|\w\.[^\W\d_]{{2}}")
_NUMBERS = {7: "<long-number>", 5: "<5-or-6-digits>", 4: "<4-digits>", 1: "<short-number>"}
_ADDRESS, _MIXED = "<address>", "<letters-and-digits>"
SHAPES = (_ADDRESS, _MIXED, *_NUMBERS.values())


def has_identifier(text: str) -> bool:
    return _SIGN.search(text) is not None


def without_identifiers(text: str) -> str:
    """Return a plain text with HIDDEN in the place of each identifier."""
    if not has_identifier(text):
        return text
    return _STRETCH.sub(lambda match: HIDDEN if has_identifier(match[0]) else match[0], text)


def shape_token(digits: int, letters: int, ats: int) -> str | None:
    """Return the token that stands for an unknown word with so many of each, if one does."""
    if ats and digits + letters:
        return _ADDRESS
    if digits and letters:
        return _MIXED
    return next((token for least, token in _NUMBERS.items() if digits >= least), None)


def tally(word: str) -> tuple[int, int, int]:
    """Count what `shape_token` takes."""
    return sum(map(str.isdecimal, word)), sum(map(str.isalpha, word)), sum(c in AT for c in word)


def privacy_of(table: Table, rows: Array, task: Task) -> Privacy:
    """Return the rule for some `rows`. The passages of one long line count as one row."""
    return replace(Privacy.of(table, rows, task), originals=table.rows[rows])


def shared_in_texts(texts: Iterable[str], fold: bool, privacy: Privacy) -> set[str]:
    """Return the identifiers, and the words of them, that enough of the texts share."""
    numbers: defaultdict[str, int] = defaultdict()
    numbers.default_factory = numbers.__len__
    codes: list[int] = []
    lengths = []
    for text in texts:
        codes += map(numbers.__getitem__, chunks := text.split())
        lengths.append(len(chunks))
    lines = Ragged(np.array(codes, np.int32), np.array(lengths, np.int64))
    return shared_in_lines(list(numbers), lines, fold, privacy)


def shared_in_lines(chunks: Sequence[str], lines: Ragged, fold: bool, privacy: Privacy) -> set[str]:
    """Do the same for `lines` of positions in `chunks`, which are stretches between spaces."""
    numbers: dict[str, int] = {}
    codes: list[int] = []
    lengths = np.zeros(len(chunks), np.int64)
    for position, chunk in enumerate(chunks):
        if has_identifier(text := plain(chunk, fold)):
            parts = {*text.split(), *words_in(text)}
            codes += (numbers.setdefault(part, len(numbers)) for part in parts)
            lengths[position] = len(parts)
    places = np.flatnonzero((lengths > 0)[lines.values])
    found = Ragged(np.array(codes, np.int64), lengths).take(lines.values[places])
    rows = np.searchsorted(lines.starts, places, "right") - 1
    shared = privacy.shared(found.values, len(numbers), rows[found.owners])
    return {part for part, number in numbers.items() if shared[number]}


def rare_identifiers(chunks: Mapping[str, int], shared: Collection[str], split: bool) -> set[str]:
    """Return what must not be stored of plain `chunks`: their words if `split`, or whole ones."""
    suspect = list(filter(has_identifier, chunks))
    if not split:
        return set(suspect).difference(shared)
    ordinary = (words_in(without_identifiers(chunk)) for chunk in chunks)
    words = {w for chunk in suspect for w in words_in(chunk) if any(map(str.isalnum, w))}
    return words.difference(shared, chain.from_iterable(ordinary))
