"""BERT's tokeniser: normalise, split at spaces and punctuation, and take the longest pieces.

What happens to each character is asked of the `tokenizers` library, and not worked out again:
its steps follow different versions of Unicode, none of them Python's.
"""

import functools
import unicodedata
from typing import Any

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from mltk.plugins import Value, op, take, where
from mltk.plugins.kinds.text.subwords import stream, trie, unicode_forms
from mltk.plugins.kinds.text.subwords.added import AddedTokens
from mltk.plugins.kinds.text.subwords.stream import (
    BOUNDARY,
    NOTHING,
    UNKNOWN,
    Config,
    Words,
    require,
)

_SPACE, _LETTER, _ALONE = range(3)
_FLAGS = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")


def tokenize(texts: Value, config: Config, limit: int, nfc: bool) -> Value:
    """Return the stream of token ids, with NOTHING before each text's."""
    model, normalizer = config["model"], config["normalizer"] or {}
    require(normalizer.get("type") == "BertNormalizer", "a normaliser that is not BERT's")
    require(config["pre_tokenizer"] == {"type": "BertPreTokenizer"}, "its own way to split words")
    flags = tuple(normalizer[flag] for flag in _FLAGS)
    added = AddedTokens.of(config, _normalizer(flags).normalize_str)
    known = {*"".join([*model["vocab"], *added.normalized]), *_roles()}
    codes = added.find_normalized(_normalize(texts, flags, known, added, nfc))
    words = _split_words(codes).truncate(limit)
    return words.tokenize_distinct(lambda words: _longest_pieces(words, model, added))


def _normalize(
    texts: Value, flags: tuple[Any, ...], known: set[str], added: AddedTokens, nfc: bool
) -> Value:
    """Replace each character by a row of codes."""
    changes = _changes(flags)
    # Decomposing also sorts a letter's marks. That cannot show unless two kinds are left to sort.
    if "é" in changes:
        classes = {unicodedata.combining(mark) for mark in known if mark not in changes}
        require(len(classes - {0}) < 2, "combining marks that it reorders")
    rows = {character: (ord(character),) for character in sorted(known)} | {
        character: tuple(ord(part) if part in known else UNKNOWN for part in parts)
        for character, parts in changes.items()
        if parts or unicodedata.category(character) != "Co"  # Private ones are too many to list.
    }
    rows |= {token: (code,) for token, code in added.raw.items()}
    distinct = dict.fromkeys([(UNKNOWN,), (BOUNDARY,), *rows.values()])
    numbers = {row: number for number, row in enumerate(distinct)}
    if nfc and "é" not in changes:  # One that takes accents apart has a normal form of its own.
        units = stream.split(texts, added.raw, changes.keys() - rows.keys())
        codes = {c: ord(c) for c in sorted({*rows, *unicode_forms.characters()} - {*added.raw})}
        codes |= added.raw
        composed = unicode_forms.compose(stream.join(units.lookup({"": NOTHING} | codes, UNKNOWN)))
        by_code = {codes[unit]: numbers[row] for unit, row in rows.items()}
        joined = composed.lookup(by_code | {BOUNDARY: numbers[BOUNDARY,]}, numbers[UNKNOWN,])
    else:
        units = stream.split(texts, added.raw, [c for c, parts in changes.items() if not parts])
        table = {"": NOTHING} | {unit: numbers[row] for unit, row in rows.items() if row}
        joined = stream.join(units.lookup(table, numbers[UNKNOWN,]), numbers[BOUNDARY,])
    return stream.flatten(take(stream.padded(list(distinct)), joined).cast("int64"))


def _split_words(codes: Value) -> Words:
    table = {ord(character): role for character, role in _roles().items()} | {BOUNDARY: _ALONE}
    roles = codes.op("Min", BOUNDARY).lookup(table, _LETTER)
    letters = roles.equals(_LETTER)
    return Words(codes, ~(letters & letters.shift(1, np.False_))).compress(roles > _SPACE)


def _longest_pieces(words: Words, model: Config, added: AddedTokens) -> Words:
    """Find the longest piece at every place, and follow them from the start of each word."""
    # A word that is too long is cut, and ends in a character that no piece has.
    longest = model["max_input_chars_per_word"]
    offsets = stream.since(words.starts, words.codes.size().arange())
    words = Words(where(offsets < longest, words.codes, UNKNOWN), words.starts)
    words = words.compress(offsets < longest + 1)

    # A symbol is a code and whether it starts a word, so that no match runs into the next word.
    prefix, vocabulary = model["continuing_subword_prefix"], model["vocab"]
    pieces = [([2 * code + 1], id_) for code, id_ in added.ids.items()]
    for token, id_ in vocabulary.items():
        if token:
            pieces.append(([2 * ord(token[0]) + 1, *(2 * ord(c) for c in token[1:])], id_))
        if token.startswith(prefix) and token != prefix:
            pieces.append(([2 * ord(c) for c in token.removeprefix(prefix)], id_))
    radix = 2 + max(id_ for _, id_ in pieces)
    entries = ((symbols, len(symbols) * radix + id_ + 1) for symbols, id_ in pieces)
    best = trie.match(words.codes * 2 + words.starts.cast("int64"), entries).max(0)
    sizes, ids = best / radix, best % radix - 1

    ends = words.codes.size().arange() + sizes
    stuck = best < 0
    last = stuck | words.starts.pad(0, 1, np.True_)[ends]
    chosen = stream.follow(words.starts.nonzero(), where(last, NOTHING, ends))

    # If any part of a word has no piece, the whole word is the unknown token.
    word = words.starts.cumsum() - 1
    dead_ends = (chosen & stuck).cast("int64")
    failed = op("ScatterElements", word.full_like(0), word, dead_ends, reduction="add")[word] > 0
    ids = where(failed, vocabulary[model["unk_token"]], ids)
    return Words(ids, words.starts).compress(words.starts | (chosen & ~failed))


def _normalizer(flags: tuple[Any, ...]) -> normalizers.BertNormalizer:
    return normalizers.BertNormalizer(**dict(zip(_FLAGS, flags, strict=True)))


@functools.cache
def _changes(flags: tuple[Any, ...]) -> dict[str, str]:
    """Return what the normaliser makes of each character that it changes."""
    probed = stream.characters((0, 1, 2, 14, 15, 16)).replace("|", "")
    results = _normalizer(flags).normalize_str("|".join(probed)).split("|")
    return {before: after for before, after in zip(probed, results, strict=True) if before != after}


@functools.cache
def _roles() -> dict[str, int]:
    """Return the characters that part words: spaces, and punctuation, which stands alone."""
    probed = stream.characters((0, 1))
    pieces = pre_tokenizers.BertPreTokenizer().pre_tokenize_str(f"aa{'aa'.join(probed)}aa")
    kept = set("".join(piece for piece, _ in pieces))
    spaces = {character: _SPACE for character in probed if character not in kept}
    return spaces | {piece: _ALONE for piece, _ in pieces if len(piece) == 1}
