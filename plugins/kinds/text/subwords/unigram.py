"""XLM-R's tokeniser: the likeliest way to cut each word into pieces (Kudo, 2018)."""

import functools

import numpy as np
from tokenizers import pre_tokenizers

from mltk.plugins import Value, do_while, take, where
from mltk.plugins.kinds.text.subwords import stream, trie, unicode_forms
from mltk.plugins.kinds.text.subwords.added import AddedTokens
from mltk.plugins.kinds.text.subwords.charsmap import CharsMap
from mltk.plugins.kinds.text.subwords.stream import NOTHING, UNKNOWN, Config, Words, require

_MARKER = "▁"  # Begins each word.
_SPLITTERS = [
    {"type": "WhitespaceSplit"},
    {"type": "Metaspace", "replacement": _MARKER, "prepend_scheme": "always", "split": True},
]
_UNKNOWN_PENALTY = 10.0


def tokenize(texts: Value, config: Config, limit: int, nfc: bool) -> Value:
    """Return the stream of token ids, with NOTHING before each text's."""
    model, normalizer = config["model"], config["normalizer"]
    splitters = (config["pre_tokenizer"] or {}).get("pretokenizers")
    require(splitters == _SPLITTERS, "its own way to split words")
    require(not normalizer or normalizer["type"] == "Precompiled", "a normaliser of its own")
    require(model["unk_id"] is not None and not model["byte_fallback"], "a variant of Unigram")
    charsmap = CharsMap(normalizer["precompiled_charsmap"]) if normalizer else None
    added = AddedTokens.of(config, charsmap.normalize_str if charsmap else None)

    known = {*"".join([*(piece for piece, _ in model["vocab"]), *added.normalized]), _MARKER}
    known |= _spaces() | (charsmap.characters if charsmap else set())
    known |= unicode_forms.characters() if nfc else set()
    table = {"": NOTHING} | {character: ord(character) for character in sorted(known)} | added.raw
    codes = stream.join(stream.split(texts, added.raw).lookup(table, UNKNOWN))
    codes = unicode_forms.compose(codes) if nfc else codes
    codes = added.find_normalized(charsmap.normalize(codes) if charsmap else codes)
    words = _split_words(codes).bound(limit)
    return words.tokenize_distinct(lambda words: _viterbi(words, model, added))


def _split_words(codes: Value) -> Words:
    spaces = codes.lookup(dict.fromkeys(sorted(map(ord, _spaces())), 1), 0) > 0
    gaps = spaces | (codes > UNKNOWN)
    unmarked = gaps.shift(1, np.False_) & ~gaps & ~codes.equals(ord(_MARKER))
    codes = stream.insert(where(spaces, NOTHING, codes), ord(_MARKER), unmarked)
    return Words(codes, codes.equals(ord(_MARKER)) | (codes > UNKNOWN))


def _viterbi(words: Words, model: Config, added: AddedTokens) -> Words:
    """Score all words together, a character in each iteration, and trace the best paths back."""
    vocabulary, unknown = model["vocab"], model["unk_id"]
    pieces = [
        (list(map(ord, piece)), id_, score)
        for id_, (piece, score) in enumerate(vocabulary)
        if piece and _MARKER not in piece[1:]
    ]
    pieces += [([code], id_, 0.0) for code, id_ in added.ids.items()]
    lowest = min(score for _, score in vocabulary)
    # After the pieces come a character that is not one, and no match, whose number is -1.
    ids = np.array([*(id_ for _, id_, _ in pieces), unknown, NOTHING], np.int32)
    scores = np.array([*(score for *_, score in pieces), lowest - _UNKNOWN_PENALTY, -np.inf])

    entries = ((codes, number) for number, (codes, *_) in enumerate(pieces))
    matches = trie.match(words.codes, entries, backwards=True).op("Transpose")  # [N, D]
    back, places = matches.size(1).arange(), words.codes.size().arange()
    matches = where((matches < 0) & back.equals(0), len(pieces), matches)
    origins, gains = (places.unsqueeze(1) - back).op("Max", 0), take(scores, matches)
    last = words.starts.shift(-1, np.True_)

    # before[n] is the best score of the part of a word before n. The sums are in float64 and in
    # Hugging Face's order, since rounding decides between paths with the same pieces.
    def step(_: Value, ends: Value, before: Value) -> list[Value]:
        ends = ends.compress(~last[ends])
        following = ends + 1
        best = (before[origins[ends]] + gains[ends]).max(1)
        return [ends.size() > 0, following, before.op("ScatterElements", following, best)]

    before = do_while(step, words.starts.nonzero(), places.full_like(np.float64(0)))[1]
    choice = (before[origins] + gains).op("ArgMax", axis=1, select_last_index=1)  # The longest.
    tokens = take(ids, matches.op("GatherElements", choice, axis=1).reshape(-1)).cast("int64")
    origin = places - choice.reshape(-1)
    first = words.starts[origin]
    chosen = stream.follow(last.nonzero(), where(first, NOTHING, origin - 1))

    tokens, first = tokens.compress(chosen), first.compress(chosen)
    missing = tokens.equals(unknown)  # A run of these in a word is one token.
    return Words(tokens, first).compress(first | ~(missing & missing.shift(1, np.False_)))


@functools.cache
def _spaces() -> set[str]:
    probed = stream.characters([0])
    pieces = pre_tokenizers.WhitespaceSplit().pre_tokenize_str(probed)
    return set(probed).difference(*(piece for piece, _ in pieces))
