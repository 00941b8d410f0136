"""RoBERTa's tokeniser: split as GPT-2 does, spell each word in bytes, and merge pairs."""

import functools

import numpy as np
from tokenizers import pre_tokenizers

from mltk.plugins import Value, do_while, op, take, where
from mltk.plugins.kinds.text.alphabet import composed
from mltk.plugins.kinds.text.subwords import stream, trie, unicode_forms
from mltk.plugins.kinds.text.subwords.added import AddedTokens
from mltk.plugins.kinds.text.subwords.stream import (
    ADDED,
    BOUNDARY,
    NOTHING,
    UNKNOWN,
    Config,
    Words,
    require,
)

_LETTER, _DIGIT, _OTHER, _SPACE, _SPECIAL = range(5)
_CONTRACTIONS = ("'s", "'t", "'re", "'ve", "'m", "'ll", "'d")
_BLANK = ord(" ")
# Byte k of a character of n bytes in UTF-8 is code // _SHIFTS[n - 1, k] % 64 + _MARKS[n - 1, k].
_SHIFTS = 64 ** np.array([[0, 4, 4, 4], [1, 0, 4, 4], [2, 1, 0, 4], [3, 2, 1, 0]], np.int64)
_MARKS = np.array([[0, -1, -1, -1], [192, 128, -1, -1], [224, 128, 128, -1], [240, 128, 128, 128]])


def tokenize(texts: Value, config: Config, limit: int, nfc: bool) -> Value:
    """Return the stream of token ids, with NOTHING before each text's."""
    model, splitter = config["model"], config["pre_tokenizer"] or {}
    composes = config["normalizer"] == {"type": "NFC"}
    require(composes or config["normalizer"] is None, "a normaliser other than NFC before BPE")
    require(splitter.get("type") == "ByteLevel" and splitter["use_regex"], "BPE not on bytes")
    unusual = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    require(not any(map(model.get, unusual)), "a variant of BPE")
    require(not any(t["rstrip"] for t in config["added_tokens"]), "added tokens that take spaces")
    added = AddedTokens.of(config, composed if composes else None)

    # Any character can be spelt in bytes, and no operator gives those, so all are listed.
    everything = stream.characters(range(17))
    table = {"": NOTHING} | dict(zip(everything, map(ord, everything), strict=True)) | added.raw
    codes = stream.join(stream.split(texts, added.raw).lookup(table, UNKNOWN))
    greedy = {ADDED + token["id"] for token in config["added_tokens"] if token["lstrip"]}
    codes = _strip_before(codes, greedy & {*added.raw.values()})
    codes = added.find_normalized(unicode_forms.compose(codes) if nfc or composes else codes)
    codes = _strip_before(codes, greedy & {*added.normalized.values()})
    if splitter["add_prefix_space"]:
        first = (codes.shift(1, 0) > UNKNOWN) & (codes < UNKNOWN)
        codes = stream.insert(codes, _BLANK, first & ~codes.equals(_BLANK))
    words, vocabulary = _split_words(codes).bound(limit), model["vocab"]
    return words.tokenize_distinct(lambda words: _merge(_spell(words, vocabulary, added), model))


def _strip_before(codes: Value, tokens: set[int]) -> Value:
    """Drop the spaces before any of these added tokens."""
    if not tokens:
        return codes
    spaces = codes.lookup({c: 1 for c, role in _roles().items() if role == _SPACE}, 0) > 0
    following = codes.compress(~spaces).pad(0, 1, NOTHING)[(~spaces).cumsum()]
    return codes.compress(~(spaces & (following.lookup(dict.fromkeys(tokens, 1), 0) > 0)))


def _split_words(codes: Value) -> Words:
    r"""Split as GPT-2's pattern does, which comes down to rules about neighbours.

    's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
    """
    roles = codes.op("Min", BOUNDARY).lookup(_roles() | {BOUNDARY: _SPECIAL}, _OTHER)
    changed = ~roles.equals(roles.shift(1, _SPECIAL))
    led = (roles < _SPACE) & codes.shift(1, 0).equals(_BLANK)
    last_space = roles.equals(_SPACE) & (roles.shift(-1, _SPECIAL) < _SPACE)
    starts = (changed & ~led) | last_space | roles.equals(_SPECIAL)

    entries = [(list(map(ord, ending)), len(ending)) for ending in _CONTRACTIONS]
    sizes = where(starts, trie.match(codes, entries).max(0), 0)
    ended = sizes.shift(2, 0).equals(2) | sizes.shift(3, 0).equals(3)
    return Words(codes, (starts & (sizes.shift(1, 0) < 1)) | ended)


def _spell(words: Words, vocabulary: Config, added: AddedTokens) -> Words:
    """Replace each character by the ids of its bytes, and a boundary by NOTHING."""
    visible = [byte for byte in range(256) if chr(byte) in pre_tokenizers.ByteLevel.alphabet()]
    hidden = [byte for byte in range(256) if byte not in visible]
    names = {byte: chr(byte) for byte in visible} | {b: chr(256 + n) for n, b in enumerate(hidden)}
    names = {b: name for b, name in names.items() if b < 0xC0 or 0xC1 < b < 0xF5}  # UTF-8's.
    require(vocabulary.keys() >= set(names.values()), "bytes that are not in its vocabulary")
    ids = {byte: vocabulary[name] for byte, name in names.items()} | added.ids

    codes = words.codes.unsqueeze(1)
    extra = (codes > np.array([0x7F, 0x7FF, 0xFFFF])).cast("int64").sum(1)
    extra = where(words.codes < UNKNOWN, extra, 0)
    digits = codes / take(_SHIFTS, extra)
    digits = where(extra.unsqueeze(1) > 0, digits % 64, digits)
    spelt = (digits + take(_MARKS, extra)).reshape(-1)
    starts = (words.starts.unsqueeze(1) & (np.arange(4) == 0)).reshape(-1)
    present = Words(spelt, starts).compress(spelt > NOTHING)
    return Words(present.codes.lookup(ids, NOTHING), present.starts)


def _merge(words: Words, model: Config) -> Words:
    """In each iteration, every word merges the pairs that have its lowest rank."""
    vocabulary, merges = model["vocab"], model["merges"]
    made = {left + right: rank for rank, (left, right) in enumerate(merges)}
    # Hugging Face merges one pair at a time: the same, unless a merge enables an earlier one.
    in_order = all(made.get(part, -1) < rank for rank, pair in enumerate(merges) for part in pair)
    require(merges and in_order, "merges that are out of order")
    radix, never = 1 + max(vocabulary.values()), len(merges)
    ranks = {vocabulary[a] * radix + vocabulary[b]: rank for rank, (a, b) in enumerate(merges)}
    results = np.array([*(vocabulary[a + b] for a, b in merges), NOTHING], np.int64)
    highest = words.codes.full_like(never - 1)

    def step(_: Value, ids: Value, word: Value) -> list[Value]:
        rank = (ids * radix + ids.shift(-1, 0)).lookup(ranks, never)
        rank = where(word.equals(word.shift(-1, NOTHING)), rank, never)
        chosen = rank.equals(op("ScatterElements", highest, word, rank, reduction="min")[word])
        chosen &= ~chosen.shift(1, np.False_)  # Of overlapping pairs, as in "aaa", the first.
        keep = ~chosen.shift(1, np.False_)
        merged = where(chosen, take(results, rank), ids).compress(keep)
        return [merged.size() < ids.size(), merged, word.compress(keep)]

    ids, word = do_while(step, words.codes, words.starts.cumsum() - 1)
    return Words(ids, word > word.shift(1, NOTHING))


@functools.cache
def _roles() -> dict[int, int]:
    """Return the letters, digits and spaces, as the library's regular expressions know them."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    probed = stream.characters(range(4)).replace(" ", "").replace("'", "")
    roles = {_BLANK: _SPACE}
    for _, (start, stop) in split(probed):  # Each is a run of characters with one role.
        for role, example in ((_LETTER, "a"), (_DIGIT, "1"), (_SPACE, "\t")):
            if len(split(example + probed[start])) == 1:
                roles |= dict.fromkeys(map(ord, probed[start:stop]), role)
    return roles
