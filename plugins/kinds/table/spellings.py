"""The graph's reading of cells as `Matcher` and `Column.is_missing` read them.

A cell that is spelt as in training takes one lookup. Only if a batch has others are those cut into
characters, folded as `fold` does, and looked up by a hash: onnxruntime cannot change a string's
case, but for StringNormalizer, which fails where the locale en_US is absent.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltk.plugins import (
    MISSING_WORDS,
    NOT_MISSING,
    NUMBER_PATTERN,
    Matcher,
    Value,
    fold_text,
    if_else,
    op,
    take,
    where,
    without_zeros,
)
from mltk.plugins.kinds.table.fields import CategoryField
from mltk.plugins.kinds.table.prefixes import FACTORS, LONGEST_CODE

_BLANK = r"[\s\p{Z}]*"
_SPACE, _OTHER = 1, 2  # Ids of characters. 0 pads.
_LONGEST = 200  # Characters. A longer category must be spelt exactly.
_PARTS = 4  # The most characters that one is folded to.
_COLUMN_FACTOR = 1_000_000_000_039


@dataclass(frozen=True)
class Positions:
    """Where the cells of some columns of categories are in one list.

    For each column in turn, the list has an entry for what is unknown, then "", its `known` and
    its `pools`.
    """

    fields: Sequence[CategoryField]
    values: Value  # The columns end to end.

    def ids(self, tables: Sequence[dict[str, int]], unknown: int = 0) -> Value:
        """Give each cell its id in its column's table."""
        ids = [
            id_
            for field, table in zip(self.fields, tables, strict=True)
            for id_ in (unknown, *(table.get(name, unknown) for name in _entries(field)))
        ]
        return take(np.array(ids, np.int64), self.values)


def match(fields: Sequence[CategoryField], columns: Sequence[Value]) -> Positions:
    """Find the categories that the cells of these vectors of strings mean."""
    starts = np.cumsum([0, *(1 + len(_entries(field)) for field in fields)])
    exact = [
        column.lookup({text: int(start) + n for text, n in _spelt_out(field).items()}, ~at)
        for at, (field, column, start) in enumerate(zip(fields, columns, starts, strict=False))
    ]
    found = op("Concat", *exact, axis=0) if len(exact) > 1 else exact[0]

    def with_others(found: Value, *columns: Value) -> Value:
        places = (found < 0).nonzero()
        texts, owners = op("Concat", *columns, axis=0)[places], -1 - found[places]
        own = where(_is_missing(texts, fields[0].markers), 1, _fold_and_find(fields, texts, owners))
        return op("ScatterElements", found, places, own + take(starts, owners))

    # The padding gives a batch of no rows a minimum.
    inexact = op("ReduceMin", found.pad(0, 1, 0), keepdims=0) < 0
    return Positions(fields, if_else(inexact, with_others, found, *columns))


def _spelt_out(field: CategoryField) -> dict[str, int]:
    """Return the entries by their names, with usual spellings of those that folding would lose."""
    entries = {name: n for n, name in enumerate(("", *field.known), 1)}
    folded, matcher = Counter(map(_folded, field.known)), Matcher(field.known)
    for name in field.known:
        if folded[_folded(name)] > 1 or name.lower() in MISSING_WORDS:
            texts = [f" {name}", f"{name} ", f" {name} ", f"{name}.0"]
            if name.lower() in MISSING_WORDS and name in (name.upper(), name.lower()):
                texts += [name.upper(), name.lower(), name.title()]
            for text in texts:
                if (position := matcher.find(text.strip())) >= 0:
                    entries.setdefault(text, position + 2)
    return entries


def _entries(field: CategoryField) -> tuple[str, ...]:
    return ("", *field.known, *field.pools)


def blank_if_missing(texts: Value, markers: Sequence[str]) -> Value:
    return where(_is_missing(texts, markers), np.array("", object), texts)


def nan_if_marked(values: Value, markers: Sequence[float], dtype: str) -> Value:
    """Replace the numbers that `--missing` named."""
    number = np.dtype(dtype).type
    for marker in markers:
        values = where(values.equals(number(marker)), number("nan"), values)
    return values


def _is_missing(texts: Value, markers: Sequence[str]) -> Value:
    usual = "|".join(map(re.escape, sorted(MISSING_WORDS)))
    missing = _spells(texts, f"(?i:{usual})") & ~_spells(texts, "|".join(sorted(NOT_MISSING)))
    own = [re.escape(without_zeros(marker.strip())) for marker in markers]
    own = [f"{word}([.,]0+)?" if word[-1:].isdigit() else word for word in own]
    return missing | _spells(texts, f"(?i:{'|'.join(own)})") if own else missing


def _spells(texts: Value, pattern: str) -> Value:
    return texts.op("RegexFullMatch", pattern=f"{_BLANK}(?:{pattern}){_BLANK}")


def _fold_and_find(fields: Sequence[CategoryField], texts: Value, owners: Value) -> Value:
    """Return each text's entry in its column's part of the list, from its folded characters."""
    entries: dict[tuple[int, bool, str], int] = {}
    for owner, field in enumerate(fields):
        for name, position in Matcher(field.known).aliases.items():
            key = owner, bool(NUMBER_PATTERN.fullmatch(name)), _folded(name)
            if len(key[2]) <= _LONGEST:  # One that two categories share means neither.
                entries[key] = position + 2 if entries.get(key, position + 2) == position + 2 else 0
    has_codes = any(len(field.prefixes) > 1 for field in fields)
    usual = string.digits + (string.ascii_lowercase + string.punctuation if has_codes else ".,+-")
    alphabet = sorted({*usual, *"".join(key[2] for key in entries)} - {" "})
    ids = {character: id_ for id_, character in enumerate(alphabet, _OTHER + 1)}
    longest = max((len(key[2]) for key in entries), default=0)

    # One long cell would pad all the others to its length.
    short = texts.op("RegexFullMatch", pattern=f"(?s).{{0,{longest + 2 * LONGEST_CODE}}}")
    texts = where(short, texts, np.array("\ufffd", object))
    spaced = op("StringConcat", np.array(" ", object), texts)
    split = spaced.op("Tokenizer", mark=0, mincharnum=1, pad_value="", separators=[""])
    rows = _character_rows(ids, "".join(name for field in fields for name in field.known))
    table = np.array([[_OTHER, *[0] * (_PARTS - 1)], *rows.values()], np.int32)
    numbers = split.lookup({character: n for n, character in enumerate(rows, 1)}, 0)
    characters = take(table, numbers).reshape(0, -1).cast("int64")  # [cells, characters]

    firsts = [2 + len(field.known) if field.prefixes else 0 for field in fields]
    pools = take(np.array(firsts), owners)
    if has_codes:
        pools += _longest_prefix(fields, characters, owners, alphabet)
    kept, tags = characters > _SPACE, owners * 2
    if any(key[1] for key in entries):
        numeric = _spells(texts, NUMBER_PATTERN.pattern)
        characters, needless = _number_parts(characters, numeric.unsqueeze(1), ids)
        kept, tags = kept & ~needless, tags + numeric.cast("int64")
    ranks = kept.cumsum(1)
    before = op("Pad", characters, np.array([0, 1, 0, -1]))
    words = characters * 2 + (before.equals(_SPACE) & (ranks > 1)).cast("int64")
    terms = words * kept.cast("int64") * take(FACTORS[: longest + 2], op("Min", ranks, longest + 1))
    hashes = {
        (2 * owner + numeric) * _COLUMN_FACTOR + _hash(text, ids): entry
        for (owner, numeric, text), entry in entries.items()
    }
    found = (terms.sum(1) + tags * _COLUMN_FACTOR).lookup(hashes or {-1: 0}, 0)
    return where(found > 0, found, pools)


def _longest_prefix(
    fields: Sequence[CategoryField], characters: Value, owners: Value, alphabet: Sequence[str]
) -> Value:
    """Return the place of each text's pool, as `prefixes.find` does."""
    ranks = (characters > _SPACE).cumsum(1)
    points = take(np.array([0, 0, 0xFFFD, *map(ord, alphabet)]), characters)
    factors = take(FACTORS[: LONGEST_CODE + 2], op("Min", ranks, LONGEST_CODE + 1))
    hashes = (points * factors).op("CumSum", 1) + (owners * _COLUMN_FACTOR).unsqueeze(1)
    places = {
        owner * _COLUMN_FACTOR + prefix: place
        for owner, field in enumerate(fields)
        for place, prefix in enumerate(field.prefixes)
    }
    return hashes.lookup(places, 0).max(1)


def _number_parts(characters: Value, numeric: Value, ids: dict[str, int]) -> tuple[Value, Value]:
    """Return the characters with points for decimal commas, and which add nothing to a number."""
    characters = where(numeric & characters.equals(ids[","]), ids["."], characters)
    point, digit = characters.equals(ids["."]), characters > ids["0"]

    def any_so_far(flags: Value, reverse: int = 0) -> Value:
        return flags.cast("int64").op("CumSum", 1, reverse=reverse) > 0

    leading = ~(any_so_far(point | digit) | characters.equals(ids["-"]))
    return characters, numeric & (leading | (any_so_far(point) & ~any_so_far(digit, 1)))


def _folded(text: str) -> str:
    if NUMBER_PATTERN.fullmatch(text):
        whole, _, fraction = text.lstrip("+-").replace(",", ".").partition(".")
        sign = "-" if text.startswith("-") else ""
        return sign + whole.lstrip("0") + f".{fraction}".rstrip("0").rstrip(".")
    return unicodedata.normalize("NFKD", fold_text(text))


def _hash(text: str, ids: dict[str, int]) -> int:
    words = [2 * ids[c] + (text[at - 1 : at] == " ") for at, c in enumerate(text) if c != " "]
    return int(FACTORS[1 : 1 + len(words)] @ np.array(words, np.int64))


def _character_rows(ids: dict[str, int], known: str) -> dict[str, list[int]]:
    """Return the ids that each character is folded to, for those that a category could have."""
    rows: dict[str, list[int]] = {"": [0] * _PARTS}
    foldable = _foldable()
    own = {*ids, *known, *unicodedata.normalize("NFC", known)} - foldable.keys()
    for character, parts in (*foldable.items(), *((c, _fold_one(c)) for c in sorted(own))):
        if not parts:  # It fills its row, so that it is right before the next character.
            rows[character] = [_SPACE] * _PARTS
        elif len(parts) <= _PARTS and all(part in ids for part in parts):
            rows[character] = [ids[part] for part in parts] + [0] * (_PARTS - len(parts))
    return rows


def _fold_one(character: str) -> str:
    return unicodedata.normalize("NFKD", fold_text(character))


@functools.cache
def _foldable() -> dict[str, str]:
    """Return what folding makes of the characters that it changes, in the scripts with cases."""
    characters = map(chr, (*range(1, 0x3100), *range(0xFB00, 0xFB07), *range(0xFF01, 0xFFA0)))
    return {c: folded for c in characters if (folded := _fold_one(c)) != c}
