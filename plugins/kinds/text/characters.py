"""The first step of every tokeniser's graph: strings to rows of character ids.

An id is 0 for padding, then UNSEEN, BLANK, and one for each character of the alphabet.
"""

import functools
import hashlib
import itertools
import unicodedata
from collections.abc import Callable

import numpy as np

from mltk.plugins import Array, GraphBuilder, Value, do_while, ints, take
from mltk.plugins.kinds.sequences.shape import UNKNOWN
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.identifiers import shape_token, tally
from mltk.plugins.kinds.text.subwords.unicode_forms import canonical_order
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

UNSEEN, BLANK = 1, 2

# ONNX cannot cut a string at a place that it has worked out, so a token is found by a hash of its
# ids, sum_i id_i FACTORS[i]. Two tokens share one with a chance of 2^-40, and no sum overflows.
FACTORS = np.array(
    [int.from_bytes(hashlib.sha256(bytes([i])).digest()[:5]) for i in range(LONGEST)], np.int64
)
_TALLY = 64 ** np.arange(3)  # Packs a word's counts of digits, letters and @ into one number.


class CharacterTable:
    """With `capitals`, a character that was one before folding has `count` added to its id."""

    def __init__(self, vocabulary: Vocabulary, *, capitals: bool = False) -> None:
        self.vocabulary, self._capitals = vocabulary, capitals
        self.ids = {c: id_ for id_, c in enumerate(" " + vocabulary.alphabet, BLANK)}
        self.count = BLANK + len(self.ids)

    @functools.cached_property
    def roles(self) -> Array:
        """By id."""
        own = map(alphabet.role, self.ids)
        roles = np.array([alphabet.NOTHING, alphabet.ALONE, *own], np.int64)
        if self.vocabulary.unit == "symbols":
            roles[roles > alphabet.SPACE] = alphabet.LETTER
        return roles

    def read(self, graph: GraphBuilder, strings: str, most: int) -> str:  # [B] -> [B, N]
        """Return the ids of a space and then up to `most` characters. Every row ends in a zero."""
        # The space keeps N above 0 in a batch of empty strings.
        spaced = graph.op("StringConcat", np.array(" ", object), strings)
        split = graph.op("Tokenizer", spaced, mark=0, mincharnum=1, pad_value="", separators=[""])
        split = graph.op("Slice", split, ints(0), ints(1 + most), ints(1))
        rows = self._rows()
        distinct = {row: n for n, row in enumerate(dict.fromkeys([(UNSEEN,), *rows.values()]))}
        table = np.zeros((len(distinct), max(map(len, distinct))), np.int32)
        for row, number in distinct.items():
            table[number, : len(row)] = row
        keys, values = list(rows), [distinct[row] for row in rows.values()]
        numbers = graph.op(
            "LabelEncoder", split, keys_strings=keys, values_int64s=values, default_int64=0
        )
        ids = graph.op("Reshape", graph.op("Gather", table, numbers), ints(0, -1))
        ids = graph.cast(ids, "int64")
        ids = packed(graph, ids, graph.op("Greater", ids, np.int64(0)))
        return self._sort_marks(Value(graph, ids)).name if self.vocabulary.sort_marks else ids

    def _sort_marks(self, ids: Value) -> Value:
        by_id = np.tile([0] * BLANK + list(map(unicodedata.combining, self.ids)), 2)
        if len(set(by_id)) < 3:  # Marks of one class keep their order.
            return ids
        classes = take(by_id, ids)
        first, second = classes.slice(0, -1, axis=1), classes.slice(1, axis=1)
        unsorted = ((first - second) * second).max() > 0

        def sort(iteration: Value, ids: Value) -> list[Value]:
            return [iteration < 0, canonical_order(ids, take(by_id, ids))]

        return do_while(sort, ids, given=unsorted)[0]

    def look_up(self, graph: GraphBuilder, hashes: str, absent: int) -> str:
        """Return the id of the token with each hash. A hash of 0 is padding."""
        factors, keys = FACTORS.tolist(), {0: 0}
        for token, id_ in self.vocabulary.ids.items():
            terms = zip(token, factors, strict=False)
            keys.setdefault(sum(self.ids.get(c, UNSEEN) * factor for c, factor in terms), id_)
        mapping = {"keys_int64s": list(keys), "values_int64s": list(keys.values())}
        return graph.op("LabelEncoder", hashes, **mapping, default_int64=absent)

    def look_up_words(self, graph: GraphBuilder, hashes: str, total: Callable[[Array], str]) -> str:
        """Return the id of each word, or else of its shape, or else UNKNOWN.

        `total` adds up a table's entries for the ids of each word's first LONGEST characters.
        """
        known = self.vocabulary.ids
        counts = itertools.product(range(LONGEST + 1), range(LONGEST + 1), range(3))
        possible = (count for count in counts if sum(count) <= LONGEST)
        shapes = {int(_TALLY @ n): known[s] for n in possible if (s := shape_token(*n)) in known}
        if not shapes:
            return self.look_up(graph, hashes, UNKNOWN)
        tallies = total(np.array([(0, 0, 0)] * BLANK + list(map(tally, self.ids))) @ _TALLY)
        mapping = {"keys_int64s": list(shapes), "values_int64s": list(shapes.values())}
        shaped = graph.op("LabelEncoder", tallies, **mapping, default_int64=UNKNOWN)
        words = self.look_up(graph, hashes, UNKNOWN)
        return graph.op("Where", graph.op("Equal", words, np.int64(UNKNOWN)), shaped, words)

    def _rows(self) -> dict[str, tuple[int, ...]]:
        """Return the ids that each character turns into, for those that are not simply UNSEEN.

        An accent that training never saw is dropped, so that the word is still known.
        """
        rows: dict[str, tuple[int, ...]] = {"": ()}
        for character in (*self.ids, *alphabet.changeable()):
            row = tuple(
                self.ids.get(part, UNSEEN)
                + self.count * (self._capitals and capital and part in self.ids)
                for part, capital in alphabet.parts(character, self.vocabulary.fold)
                if part in self.ids or alphabet.role(part) != alphabet.MARK
            )
            if row != (UNSEEN,):
                rows[character] = row
        return rows


def packed(graph: GraphBuilder, ids: str, keep: str) -> str:  # [B, N] -> [B, M]
    """Move the kept ids to the left. Every row ends in a zero."""
    kept = graph.cast(keep, "int64")
    places = graph.op("Mul", graph.op("CumSum", kept, np.int64(1)), kept)  # The rest go to place 0.
    width = graph.op("Add", graph.op("ReduceMax", places, keepdims=0), ints(2))
    moved = graph.op("ScatterElements", zeros(graph, ids, width), places, ids, axis=1)
    return graph.op("Slice", moved, ints(1), width, ints(1))


def zeros(graph: GraphBuilder, like: str, width: str) -> str:  # -> [len(like), width]
    size = graph.op("Concat", graph.op("Shape", like, end=1), width, axis=0)
    return graph.op("Expand", np.int64(0), size)
