"""The tokeniser as a graph: strings to the tensors `steps` and `lengths`, and ids to text."""

import numpy as np
import onnx

from mltk.plugins import MASK, PREFIX, Array, GraphBuilder, Port, Value, ints, op, take, where
from mltk.plugins.kinds.sequences.shape import UNKNOWN
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.characters import BLANK, FACTORS, CharacterTable, as_rows
from mltk.plugins.kinds.text.subwords.stream import NOTHING, Words, follow
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

TEXT = Port("text", "string", ("batch",))
WORDS = Port("words", "string", ("batch", "length"))
SPELT = 16  # Characters of a word that a tagger sees. Of a longer word, the first and last 8.


def for_text(vocabulary: Vocabulary, limit: int, characters: int) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary)
    ids = letters.read(graph.input(TEXT), characters)
    tokens = as_rows((whole_words if vocabulary.whole else _longest_matches)(letters, ids), limit)
    lengths = tokens.op("Sign").sum(1).op("Max", 1)  # An empty text is one token of padding.
    _finish(graph, tokens.op("Slice", ints(0), lengths.op("ReduceMax"), ints(1)), lengths)
    return graph.model()


def for_words(vocabulary: Vocabulary) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary, capitals=True)
    words = graph.input(WORDS)
    ids = letters.read(words.reshape(-1), 8 * LONGEST)
    ids = as_rows(ids.compress(~(ids % letters.count).equals(BLANK)))  # [B L, N]
    ids = ids.op("Pad", ints(0, 0, 0, LONGEST))

    small = ids.slice(0, LONGEST, axis=1) % letters.count
    tokens = letters.look_up_words(
        small @ FACTORS[:, None], lambda table: take(table, small).op("ReduceSum", ints(1))
    )

    size = ids.op("Sign").op("ReduceSum", ints(1))
    skipped = (size - SPELT).op("Max", 0)
    slots = np.arange(SPELT)
    places = skipped * (2 * slots // SPELT) + slots
    steps = tokens.op("Concat", ids.op("GatherElements", places, axis=1), axis=1)
    steps = steps.op("Reshape", op("Concat", words.op("Shape"), ints(1 + SPELT), axis=0))

    present = graph.name(~words.equals(np.array("", object)), MASK)
    ends = (words.size(1).arange() + 1) * present.cast("int64")
    _finish(graph, steps, ends.max(1).op("Max", 1), 1 + SPELT)
    return graph.model()


def _finish(graph: GraphBuilder, steps: Value, lengths: Value, *width: int) -> None:
    graph.output(steps, Port(f"{PREFIX}steps", "int64", ("batch", "length", *width)))
    graph.output(lengths, Port(f"{PREFIX}lengths", "int64", ("batch",)))


def whole_words(letters: CharacterTable, ids: Value) -> Value:  # [N] -> [M]
    """Look up whole words by a hash, to which each of their characters adds a term."""
    roles = range(alphabet.ALONE + 1)
    # The zero that ends a text is a word too, whose hash and id are 0.
    begins = [b == alphabet.NOTHING or alphabet.begins_word(a, b) for a in roles for b in roles]
    pairs = take(letters.roles * len(roles), ids.shift(1, 0)) + take(letters.roles, ids)
    starts = take(np.array(begins), pairs)
    word, firsts = starts.cumsum(), starts.nonzero().pad(1, 0, 0)  # Word 0 is the first space.
    offsets = ids.size().arange() - firsts[word]
    factors = take(np.append(FACTORS, 0), offsets.op("Min", LONGEST))
    visible = np.arange(letters.count) * (letters.roles != alphabet.SPACE)

    def total(table: Array, weights: Value) -> Value:
        terms = take(table, ids) * weights
        return firsts.full_like(0).op("ScatterElements", word, terms, reduction="add").slice(1)

    return letters.look_up_words(
        total(visible, factors), lambda table: total(table, factors.op("Sign"))
    )


def _longest_matches(letters: CharacterTable, ids: Value) -> Value:  # [N] -> [M]
    """Split into the longest tokens. None reaches across a space, or the end of a text."""
    idle = take(letters.roles <= alphabet.SPACE, ids)
    ids = ids.compress(~(ids.equals(BLANK) & idle.shift(-1, np.True_)))  # One space before a word.
    if letters.vocabulary.unit == "characters":
        ids = ids.compress(~(ids.equals(BLANK) & ids.shift(1, 0).equals(0)))
    if max(map(len, letters.vocabulary.ids)) == 1:  # Each character is a token.
        known = letters.vocabulary.ids
        by_id = [0, UNKNOWN, *(known.get(character, UNKNOWN) for character in letters.ids)]
        return take(np.array(by_id), ids)
    starts = take(letters.roles <= alphabet.SPACE, ids) | ids.shift(1, 0).equals(0)
    return Words(ids, starts).tokenize_distinct(lambda words: _split(letters, words))


def _split(letters: CharacterTable, words: Words) -> Words:
    """Find the best token that starts at every character, and follow them through each word."""
    ids, reach = words.codes, max(map(len, letters.vocabulary.ids))
    places, word = ids.size().arange(), words.starts.cumsum()
    spans = places.unsqueeze(1) + np.arange(reach)
    inside = word.pad(0, reach, 0)[spans].equals(word.unsqueeze(1))
    hashes = (ids.pad(0, reach, 0)[spans] * FACTORS[:reach]).op("CumSum", 1)
    found = letters.look_up(hashes * inside.cast("int64"), 0)  # [N, reach]
    # A token that parts a letter from its accent is the last choice.
    parts = take(letters.roles == alphabet.MARK, ids) & ~words.starts
    clean = where(parts, 0, reach).slice(1).pad(0, reach, reach)
    merit = (clean[spans] + (1 + np.arange(reach))) * found.op("Sign")
    best = merit.cast("int32").op("ArgMax", axis=1)
    tokens = found.op("GatherElements", best, axis=1).squeeze(1)
    tokens = tokens.op("Max", ids.op("Sign"))  # UNKNOWN where nothing matches.
    ends = best.squeeze(1) + (places + 1)
    last = words.starts.pad(0, 1, np.True_)[ends]
    return Words(tokens, words.starts).compress(
        follow(words.starts.nonzero(), where(last, NOTHING, ends))
    )


def decode_in_onnx(graph: GraphBuilder, outputs: Value, vocabulary: Vocabulary, limit: int) -> None:
    """Add the output `prediction`: the text of each row of ids, up to its first 0 or `limit`."""
    ids = outputs.op("Pad", ints(0, 0, 0, limit)).slice(0, limit, axis=1)
    ends = (1 - ids.op("Sign")).op("CumSum", 1)
    ids = where(ends.equals(0), ids, 0)
    places = ids + vocabulary.pieces.shape[1] * np.sign(np.arange(limit))
    texts = places.join_strings(vocabulary.pieces.ravel(), limit)
    graph.output(texts, Port("prediction", "string", ("batch",)))
