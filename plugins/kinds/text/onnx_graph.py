"""The tokeniser as a graph: strings to the tensors `steps` and `lengths`, and ids to text."""

import numpy as np
import onnx

from mltk.plugins import (
    MASK,
    PREFIX,
    Array,
    GraphBuilder,
    Port,
    Value,
    do_while,
    ints,
    op,
    take,
    where,
)
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.characters import BLANK, FACTORS, CharacterTable, packed, zeros
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

TEXT = Port("text", "string", ("batch",))
WORDS = Port("words", "string", ("batch", "length"))
SPELT = 16  # Characters of a word that a tagger sees. Of a longer word, the first and last 8.

_DOUBLINGS = 6  # In one turn of a loop, which is then enough for most texts.


def for_text(vocabulary: Vocabulary, limit: int, characters: int) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary)
    ids = letters.read(graph.input(TEXT), characters)
    tokens = (whole_words if vocabulary.whole else _longest_matches)(letters, ids, limit)
    lengths = tokens.op("Sign").sum(1).op("Max", 1)  # An empty text is one token of padding.
    _finish(graph, tokens.op("Slice", ints(0), lengths.op("ReduceMax"), ints(1)), lengths)
    return graph.model()


def for_words(vocabulary: Vocabulary) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary, capitals=True)
    words = graph.input(WORDS)
    ids = letters.read(words.reshape(-1), 8 * LONGEST)  # [B L, N]
    visible = ~(ids % letters.count).equals(BLANK)
    ids = packed(ids, visible & (ids > 0)).op("Pad", ints(0, 0, 0, LONGEST))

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


def _next(rows: Value) -> Value:
    """Move each row one place to the left."""
    return rows.slice(1, axis=1).op("Pad", ints(0, 0, 0, 1))


def whole_words(letters: CharacterTable, ids: Value, limit: int) -> Value:
    """Look up whole words by a hash, to which each of their characters adds a term."""
    roles = range(alphabet.ALONE + 1)
    begins = np.array([alphabet.begins_word(a, b) for a in roles for b in roles], np.int64)
    after = _next(ids)  # The first character is always the added space.
    starts = take(begins, take(letters.roles * len(roles), ids) + take(letters.roles, after))
    word = starts.op("CumSum", 1)  # From 1.
    slots = zeros(ids, word.max() + ints(2))

    places = ids.size(1).arange()
    beginnings = slots.op("ScatterElements", word * starts, places * starts, axis=1)
    offsets = places - beginnings.op("GatherElements", word, axis=1)
    factors = take(np.append(FACTORS, 0), offsets.op("Min", LONGEST))
    visible = np.arange(letters.count) * (letters.roles != alphabet.SPACE)

    def total(table: Array, weights: Value) -> Value:
        terms = take(table, after) * weights
        sums = slots.op("ScatterElements", word, terms, axis=1, reduction="add")
        return sums.slice(1, 1 + limit, axis=1)

    return letters.look_up_words(
        total(visible, factors), lambda table: total(table, factors.op("Sign"))
    )


def _longest_matches(letters: CharacterTable, ids: Value, limit: int) -> Value:
    """Find the best token that starts at every character, then follow them from the first."""
    idle = take(letters.roles <= alphabet.SPACE, _next(ids))
    keep = (ids > 0) & ~(ids.equals(BLANK) & idle)
    ids = packed(ids, keep)  # One space between words, and none at the end.
    if letters.vocabulary.unit == "characters":
        ids = _next(ids)

    reach = max(map(len, letters.vocabulary.ids))
    places = ids.size(1).arange()
    spans = places.unsqueeze(1) + np.arange(reach)
    padded = ids.op("Pad", ints(0, 0, 0, reach))
    windows = padded.op("Gather", spans, axis=1)  # [B, N, reach]
    result = letters.look_up((windows * FACTORS[:reach]).op("CumSum", 2), 0)
    # A token that parts a letter from its accent is the last choice.
    clean = take(reach * (letters.roles != alphabet.MARK), _next(padded))
    merit = clean.op("Gather", spans, axis=1) + (1 + np.arange(reach))
    best = (merit * result.op("Sign")).cast("int32").op("ArgMax", axis=2)
    tokens = result.op("GatherElements", best, axis=2).squeeze(2)
    tokens = tokens.op("Max", ids.op("Sign"))  # UNKNOWN where nothing matches.
    jumps = best.squeeze(2) + (places + 1)
    jumps = jumps.op("Min", places.max())  # No further than the zero that ends each row.

    def double(_: Value, starts: Value, jumps: Value) -> list[Value]:
        """From the first n starts, and jumps over n tokens, come the next n."""
        for _level in range(_DOUBLINGS):
            starts = op("Concat", starts, jumps.op("GatherElements", starts, axis=1), axis=1)
            jumps = jumps.op("GatherElements", jumps, axis=1)
        unfinished = ids.op("GatherElements", jumps.slice(0, 1, axis=1), axis=1)
        return [unfinished.max() > 0, starts, jumps]

    starts = do_while(double, zeros(ids, ints(1)), jumps)[0]
    return tokens.op("GatherElements", starts.slice(0, limit, axis=1), axis=1)


def decode_in_onnx(graph: GraphBuilder, outputs: Value, vocabulary: Vocabulary, limit: int) -> None:
    """Add the output `prediction`: the text of each row of ids, up to its first 0 or `limit`."""
    ids = outputs.op("Pad", ints(0, 0, 0, limit)).slice(0, limit, axis=1)
    ends = (1 - ids.op("Sign")).op("CumSum", 1)
    ids = where(ends.equals(0), ids, 0)
    places = ids + vocabulary.pieces.shape[1] * np.sign(np.arange(limit))
    texts = places.join_strings(vocabulary.pieces.ravel(), limit)
    graph.output(texts, Port("prediction", "string", ("batch",)))
