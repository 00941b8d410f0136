"""The tokeniser as a graph: strings to the tensors `steps` and `lengths`."""

import numpy as np
import onnx

from mltk.plugins import MASK, PREFIX, Array, GraphBuilder, Port, Value, do_while, ints, op
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.characters import BLANK, FACTORS, CharacterTable, packed, zeros
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

TEXT = Port("text", "string", ("batch",))
WORDS = Port("words", "string", ("batch", "length"))
SPELT = 16  # Characters of a word that a tagger sees. Of a longer word, the first and last 8.

_DOUBLINGS = 6  # In one turn of a loop, which is then enough for most texts.
_ONE, _ZERO, _END = np.int64(1), np.int64(0), np.iinfo(np.int64).max


def for_text(vocabulary: Vocabulary, limit: int, characters: int) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary)
    ids = letters.read(graph, graph.input(TEXT), characters)
    tokens = (whole_words if vocabulary.whole else _longest_matches)(graph, letters, ids, limit)
    counts = graph.op("ReduceSum", graph.op("Sign", tokens), ints(1), keepdims=0)
    lengths = graph.op("Max", counts, _ONE)  # An empty text is one token of padding.
    longest = graph.op("ReduceMax", lengths)
    _finish(graph, graph.op("Slice", tokens, ints(0), longest, ints(1)), lengths)
    return graph.model()


def for_words(vocabulary: Vocabulary) -> onnx.ModelProto:
    graph, letters = GraphBuilder("front"), CharacterTable(vocabulary, capitals=True)
    words = graph.input(WORDS)
    ids = letters.read(graph, graph.op("Reshape", words, ints(-1)), 8 * LONGEST)  # [B L, N]
    folded = graph.op("Mod", ids, np.int64(letters.count))
    visible = graph.op("Not", graph.op("Equal", folded, np.int64(BLANK)))
    ids = packed(graph, ids, graph.op("And", visible, graph.op("Greater", ids, _ZERO)))
    ids = graph.op("Pad", ids, ints(0, 0, 0, LONGEST))

    first = graph.op("Slice", ids, ints(0), ints(LONGEST), ints(1))
    small = graph.op("Mod", first, np.int64(letters.count))
    tokens = letters.look_up_words(
        graph,
        graph.op("MatMul", small, FACTORS[:, None]),
        lambda table: graph.op("ReduceSum", graph.op("Gather", table, small), ints(1)),
    )

    size = graph.op("ReduceSum", graph.op("Sign", ids), ints(1))
    skipped = graph.op("Max", graph.op("Sub", size, np.int64(SPELT)), _ZERO)
    slots = np.arange(SPELT)
    places = graph.op("Add", graph.op("Mul", skipped, 2 * slots // SPELT), slots)
    steps = graph.op("Concat", tokens, graph.op("GatherElements", ids, places, axis=1), axis=1)
    shape = graph.op("Concat", graph.op("Shape", words), ints(1 + SPELT), axis=0)
    steps = graph.op("Reshape", steps, shape)

    graph.name(graph.op("Not", graph.op("Equal", words, np.array("", object))), MASK)
    ends = graph.op("Mul", graph.op("Add", _places(graph, words), _ONE), graph.cast(MASK, "int64"))
    lengths = graph.op("Max", graph.op("ReduceMax", ends, ints(1), keepdims=0), _ONE)
    _finish(graph, steps, lengths, 1 + SPELT)
    return graph.model()


def _finish(graph: GraphBuilder, steps: str, lengths: str, *width: int) -> None:
    graph.output(steps, Port(f"{PREFIX}steps", "int64", ("batch", "length", *width)))
    graph.output(lengths, Port(f"{PREFIX}lengths", "int64", ("batch",)))


def _places(graph: GraphBuilder, rows: str) -> str:  # [B, N] -> 0, 1, ..., N - 1
    return graph.op("Range", _ZERO, graph.op("Gather", graph.op("Shape", rows), _ONE), _ONE)


def _next(graph: GraphBuilder, rows: str) -> str:
    """Move each row one place to the left."""
    return graph.op("Pad", graph.op("Slice", rows, ints(1), ints(_END), ints(1)), ints(0, 0, 0, 1))


def whole_words(graph: GraphBuilder, letters: CharacterTable, ids: str, limit: int) -> str:
    """Look up whole words by a hash, to which each of their characters adds a term."""
    roles = range(alphabet.ALONE + 1)
    begins = np.array([alphabet.begins_word(a, b) for a in roles for b in roles], np.int64)
    after = _next(graph, ids)  # The first character is always the added space.
    before = graph.op("Gather", letters.roles * len(roles), ids)
    own = graph.op("Gather", letters.roles, after)
    starts = graph.op("Gather", begins, graph.op("Add", before, own))
    word = graph.op("CumSum", starts, _ONE)  # From 1.
    slots = zeros(graph, ids, graph.op("Add", graph.op("ReduceMax", word, keepdims=0), ints(2)))

    places = _places(graph, ids)
    begun, where = graph.op("Mul", word, starts), graph.op("Mul", places, starts)
    beginnings = graph.op("ScatterElements", slots, begun, where, axis=1)
    offsets = graph.op("Sub", places, graph.op("GatherElements", beginnings, word, axis=1))
    factors = graph.op("Gather", np.append(FACTORS, 0), graph.op("Min", offsets, np.int64(LONGEST)))
    visible = np.arange(letters.count) * (letters.roles != alphabet.SPACE)

    def total(table: Array, weights: str) -> str:
        terms = graph.op("Mul", graph.op("Gather", table, after), weights)
        sums = graph.op("ScatterElements", slots, word, terms, axis=1, reduction="add")
        return graph.op("Slice", sums, ints(1), ints(1 + limit), ints(1))

    return letters.look_up_words(
        graph, total(visible, factors), lambda table: total(table, graph.op("Sign", factors))
    )


def _longest_matches(graph: GraphBuilder, letters: CharacterTable, ids: str, limit: int) -> str:
    """Find the best token that starts at every character, then follow them from the first."""
    blank = graph.op("Equal", ids, np.int64(BLANK))
    idle = graph.op("Gather", letters.roles <= alphabet.SPACE, _next(graph, ids))
    real = graph.op("Greater", ids, _ZERO)
    keep = graph.op("And", real, graph.op("Not", graph.op("And", blank, idle)))
    ids = packed(graph, ids, keep)  # One space between words, and none at the end.
    if letters.vocabulary.unit == "characters":
        ids = _next(graph, ids)

    reach = max(map(len, letters.vocabulary.ids))
    places = _places(graph, ids)
    spans = graph.op("Add", graph.op("Unsqueeze", places, ints(1)), np.arange(reach))
    padded = graph.op("Pad", ids, ints(0, 0, 0, reach))
    windows = graph.op("Gather", padded, spans, axis=1)  # [B, N, reach]
    terms = graph.op("Mul", windows, FACTORS[:reach])
    result = letters.look_up(graph, graph.op("CumSum", terms, np.int64(2)), 0)
    # A token that parts a letter from its accent is the last choice.
    clean = graph.op("Gather", reach * (letters.roles != alphabet.MARK), _next(graph, padded))
    merit = graph.op("Add", graph.op("Gather", clean, spans, axis=1), 1 + np.arange(reach))
    merit = graph.cast(graph.op("Mul", merit, graph.op("Sign", result)), "int32")
    best = graph.op("ArgMax", merit, axis=2)
    tokens = graph.op("Squeeze", graph.op("GatherElements", result, best, axis=2), ints(2))
    tokens = graph.op("Max", tokens, graph.op("Sign", ids))  # UNKNOWN where nothing matches.
    jumps = graph.op("Add", graph.op("Squeeze", best, ints(2)), graph.op("Add", places, _ONE))
    end = Value(graph, places).max()  # The zero that ends each row.
    jumps = graph.op("Min", jumps, end.name)

    def double(_: Value, starts: Value, jumps: Value) -> list[Value]:
        """From the first n starts, and jumps over n tokens, come the next n."""
        for _level in range(_DOUBLINGS):
            starts = op("Concat", starts, jumps.op("GatherElements", starts, axis=1), axis=1)
            jumps = jumps.op("GatherElements", jumps, axis=1)
        unfinished = Value(graph, ids).op("GatherElements", jumps.slice(0, 1, axis=1), axis=1)
        return [unfinished.max() > 0, starts, jumps]

    first = zeros(graph, ids, graph.op("Identity", ints(1)))
    starts = do_while(double, Value(graph, first), Value(graph, jumps))[0]
    return graph.op("GatherElements", tokens, starts.slice(0, limit, axis=1).name, axis=1)
