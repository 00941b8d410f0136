"""Splits raw text into words as the training data was split."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from mltk.plugins.kinds.text.entities import Sentence
from mltk.plugins.kinds.text.identifiers import has_identifier

_CLITIC = re.compile(r"n['’]t|['’](s|re|ve|ll|d|m)", re.IGNORECASE)
_HYPHEN = re.compile(r"(?<=[^\W\d_])-(?=[^\W\d_])")
_MOST_WHOLE = 2000
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, in which a name need not end at a space.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff"
)
_PIECE = re.compile(rf"([^\W\d_{_UNSPACED}]+)|\d+|\S")


@dataclass(frozen=True)
class WordSplitter:
    """By default, every mark at a word's edge is a word of its own.

    Attributes:
        leading: The marks that training kept at the start of a word, as in `@name`.
        trailing: Those that it kept at the end.
        whole: Words with other marks at an edge that it had more than once, such as `U.S.`.
            None is an identifier.
        clitics: Whether it had `'s` and `n't` as words.
        hyphens: Whether it split words at hyphens.
        finely: Whether it was raw text, which is split wherever a span may end instead.
    """

    leading: str = ""
    trailing: str = ""
    whole: tuple[str, ...] = ()
    clitics: bool = False
    hyphens: bool = False
    finely: bool = False

    @classmethod
    def fit(cls, words: Iterable[str]) -> Self:
        counts, alone, first, last = Counter(words), *(Counter[str]() for _ in range(3))
        for word, count in counts.items():
            if all(map(_is_mark, word)):
                alone.update(dict.fromkeys(word, count))
            elif not _CLITIC.fullmatch(word):
                first[word[0]] += count
                last[word[-1]] += count
        leading, trailing = (
            "".join(sorted(c for c, count in edge.items() if _is_mark(c) and count > alone[c]))
            for edge in (first, last)
        )
        apart = sum(count for word, count in counts.items() if _CLITIC.fullmatch(word))
        joined = sum(count for word, count in counts.items() if 0 < _clitic_start(word) < len(word))
        hyphenated = sum(count for word, count in counts.items() if _HYPHEN.search(word))
        rules = cls(leading, trailing, (), apart > joined, alone["-"] > 5 * hyphenated > 0)
        common = (word for word, n in counts.most_common() if n > 1 and not has_identifier(word))
        whole = [word for word in common if len(list(rules._cuts(word))) > 1][:_MOST_WHOLE]
        return cls(leading, trailing, tuple(whole), rules.clitics, rules.hyphens)

    def split(self, text: str) -> Sentence:
        if self.finely:
            return _split_finely(text)
        bounds: list[tuple[int, int]] = []
        for chunk in re.finditer(r"\S+", text):
            stops = [chunk.start() + cut for cut in self._cuts(chunk[0])]
            bounds += zip([chunk.start(), *stops], stops, strict=False)
        return Sentence(text, bounds)

    @functools.cached_property
    def _whole(self) -> frozenset[str]:
        return frozenset(self.whole)

    def _cuts(self, chunk: str) -> Iterator[int]:
        """Yield where each word of a stretch between spaces ends. A run of one mark is one word."""
        start, stop, after = 0, len(chunk), []

        def settled() -> bool:
            short = chunk[start:stop] if stop - start < 40 else ""
            return start == stop or short in self._whole or bool(_CLITIC.fullmatch(short))

        while not settled() and _is_mark(mark := chunk[start]) and mark not in self.leading:
            while start < stop and chunk[start] == mark:
                start += 1
            yield start
        while not settled() and _is_mark(mark := chunk[stop - 1]) and mark not in self.trailing:
            after.append(stop)
            while stop > start and chunk[stop - 1] == mark:
                stop -= 1
        if not settled():
            for hyphen in _HYPHEN.finditer(chunk, start, stop) if self.hyphens else ():
                yield from hyphen.span()
            if self.clitics and start < (cut := start + _clitic_start(chunk[start:stop])) < stop:
                yield cut
        if start < stop:
            yield stop
        yield from reversed(after)


def _split_finely(text: str) -> Sentence:
    """Split into runs of letters, runs of digits and single other characters."""
    bounds: list[tuple[int, int]] = []
    in_word = False
    for piece in _PIECE.finditer(text):
        start, stop = piece.span()
        accent = unicodedata.category(text[start])[0] == "M"
        if bounds and bounds[-1][1] == start and (accent or (in_word and piece[1])):
            start = bounds.pop()[0]
        in_word = bool(piece[1]) or (accent and in_word)
        bounds.append((start, stop))
    return Sentence(text, bounds)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS"


def _clitic_start(word: str) -> int:
    return len(word) - next((size for size in (3, 2) if _CLITIC.fullmatch(word[-size:])), 0)
