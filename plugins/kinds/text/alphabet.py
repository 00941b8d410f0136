"""Characters: which are the same, and where a word begins.

Every rule here is about one character at a time, so that the graph can hold it as a table.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

# Roles. A word is a run of letters and marks; anything else visible stands alone, with its marks.
NOTHING, SPACE, LETTER, MARK, ALONE = range(5)
WIDEST = 4  # Characters that one may turn into.

_MOST_LETTERS = 30_000
_ASSIGNED = range(0xD800), range(0xE000, 0x20000), range(0x2F800, 0x2FA1E), range(0xE0000, 0xE01F0)
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"[{UNSPACED}]")
_JAMO = re.compile("[\u1160-\u11ff]")  # These end a Korean syllable, as an accent ends a letter.
_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


@functools.lru_cache(maxsize=65_536)
def role(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace() or category == "Cc" or character == "\u200b":
        return SPACE
    if category[0] == "M" or category == "Cf" or _JAMO.match(character):
        return MARK
    return LETTER if category[0] in "LN" and not _UNSPACED.match(character) else ALONE


def begins_word(before: int, own: int) -> bool:
    """Say whether a word begins, from the roles of a character and of the one before it."""
    if own == MARK:
        return before in (NOTHING, SPACE)
    return own == ALONE or (own == LETTER and before not in (LETTER, MARK))


def parts(character: str, fold: bool) -> list[tuple[str, bool]]:
    """Split a character into a base and its accents, and say which of those were capitals.

    Folding also lowers the case, spells out ligatures and wide forms, and drops what is invisible.
    """
    if role(character) == SPACE:
        return [(" ", False)]
    if not fold:
        return [(part, False) for part in unicodedata.normalize("NFD", character)]
    if unicodedata.category(character) == "Cf" or _SELECTOR.match(character):
        return []
    return [
        ("'" if low in "‘’" else '"' if low in "“”" else low, part.isupper())
        for part in unicodedata.normalize("NFKD", character)
        for low in unicodedata.normalize("NFKD", part.casefold())
    ][:WIDEST]


class _Plain(dict[int, str]):
    def __init__(self, fold: bool) -> None:
        self._fold = fold

    def __missing__(self, code: int) -> str:
        self[code] = "".join(part for part, _ in parts(chr(code), self._fold))
        return self[code]


_PLAIN = {fold: _Plain(fold) for fold in (False, True)}


def plain(text: str, fold: bool, sort_marks: bool = True) -> str:
    """Return the text as the graph sees it: taken apart, with marks in Unicode's order."""
    text = text.translate(_PLAIN[fold])
    return unicodedata.normalize("NFD", text) if sort_marks else text


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def words_in(text: str) -> list[str]:
    """Return the words of a plain text."""
    if text.isascii():
        return re.findall(r"[A-Za-z0-9]+|[^ ]", text)
    words, before = [], NOTHING
    for character, own in zip(text, map(role, text), strict=True):
        if begins_word(before, own):
            words.append([character])
        elif own != SPACE:
            words[-1].append(character)
        before = own
    return ["".join(word) for word in words]


def fit_alphabet(texts: Iterable[str], fold: bool) -> str:
    """Return the commonest characters of plain texts, and all of ASCII's letters and digits."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    seen = {character for character, _ in counts.most_common(_MOST_LETTERS)}
    return "".join(sorted(seen.union(plain(string.ascii_letters + string.digits, fold)) - {" "}))


@functools.cache
def changeable() -> tuple[str, ...]:
    """Return every character that might be anything but itself, or that may be dropped."""
    return tuple(
        character
        for codes in _ASSIGNED
        for character in map(chr, codes)
        if unicodedata.category(character)[0] in "MZ"
        or unicodedata.category(character) in ("Cc", "Cf")
        or unicodedata.normalize("NFKD", character.casefold()) != character
        or character in "‘’“”"
        or "\u1160" <= character <= "\u11ff"
    )
