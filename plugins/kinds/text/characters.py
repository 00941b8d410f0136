"""The first step of every tokeniser's graph: strings to a stream of character ids.

An id is 0 at the end of a text, then UNSEEN, BLANK, and one for each character of the alphabet.
The texts of a batch lie end to end, so that no work is spent on padding.
"""

import functools
import itertools
import unicodedata
from collections.abc import Callable

import numpy as np

from mltk.plugins import Array, Value, do_while, ints, op, take, where
from mltk.plugins.kinds.hashing import hash_factors
from mltk.plugins.kinds.sequences.shape import UNKNOWN
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.identifiers import shape_token, tally
from mltk.plugins.kinds.text.subwords.stream import NOTHING, flatten, padded
from mltk.plugins.kinds.text.subwords.unicode_forms import canonical_order
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

UNSEEN, BLANK = 1, 2

# ONNX cannot cut a string at a place that it has worked out, so a token is found by a hash of its
# ids, sum_i id_i FACTORS[i]. Two tokens share one with a chance of 2^-40, and no sum overflows.
FACTORS = hash_factors(LONGEST, 5)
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

    def read(self, strings: Value, most: int) -> Value:  # [B] -> [N]
        """Return, for each text in turn, the ids of a space and up to `most` characters, and 0."""
        # The space keeps the operator's width above 0 in a batch of empty strings.
        spaced = op("StringConcat", np.array(" ", object), strings)
        split = spaced.op("Tokenizer", mark=0, mincharnum=1, pad_value="", separators=[""])
        rows = self._rows()
        distinct = {r: n for n, r in enumerate(dict.fromkeys([(0,), (UNSEEN,), *rows.values()]))}
        table = {character: distinct[row] for character, row in rows.items()} | {"": NOTHING}
        numbers = split.lookup(table, distinct[UNSEEN,]).slice(0, 1 + most, axis=1)
        numbers = flatten(numbers.op("Pad", ints(0, 0, 0, 1)))
        ids = flatten(take(padded(list(distinct)), numbers).cast("int64"))
        return self._sort_marks(ids) if self.vocabulary.sort_marks else ids

    def _sort_marks(self, ids: Value) -> Value:
        by_id = np.tile([0] * BLANK + list(map(unicodedata.combining, self.ids)), 2)
        if len(set(by_id)) < 3:  # Marks of one class keep their order.
            return ids
        classes = take(by_id, ids)
        first, second = classes.slice(0, -1), classes.slice(1)
        unsorted = ((first - second) * second).max() > 0

        def sort(iteration: Value, ids: Value) -> list[Value]:
            return [iteration < 0, canonical_order(ids, take(by_id, ids))]

        return do_while(sort, ids, given=unsorted)[0]

    def look_up(self, hashes: Value, absent: int) -> Value:
        """Return the id of the token with each hash. A hash of 0 gives 0."""
        factors, keys = FACTORS.tolist(), {0: 0}
        for token, id_ in self.vocabulary.ids.items():
            terms = zip(token, factors, strict=False)
            keys.setdefault(sum(self.ids.get(c, UNSEEN) * factor for c, factor in terms), id_)
        return hashes.lookup(keys, absent)

    def look_up_words(self, hashes: Value, total: Callable[[Array], Value]) -> Value:
        """Return the id of each word, or else of its shape, or else UNKNOWN.

        `total` adds up a table's entries for the ids of each word's first LONGEST characters.
        """
        known = self.vocabulary.ids
        counts = itertools.product(range(LONGEST + 1), range(LONGEST + 1), range(3))
        possible = (count for count in counts if sum(count) <= LONGEST)
        shapes = {int(_TALLY @ n): known[s] for n in possible if (s := shape_token(*n)) in known}
        words = self.look_up(hashes, UNKNOWN)
        if not shapes:
            return words
        tallies = total(np.array([(0, 0, 0)] * BLANK + list(map(tally, self.ids))) @ _TALLY)
        return where(words.equals(UNKNOWN), tallies.lookup(shapes, UNKNOWN), words)

    def _rows(self) -> dict[str, tuple[int, ...]]:
        """Return the ids that each character turns into, for those that are not simply UNSEEN.

        An accent that training never saw is dropped, so that the word is still known.
        """
        rows: dict[str, tuple[int, ...]] = {}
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


def as_rows(ids: Value, limit: int | None = None) -> Value:  # [N] -> [B, M]
    """Give each text of a stream a row, which ends in zeros unless it is cut at `limit`."""
    ends = ids.equals(0).nonzero()
    begins = (ends + 1).shift(1, 0)
    width = (ends - begins).max() + 1
    places = (width.op("Min", limit) if limit else width).arange()
    return ids[(begins.unsqueeze(1) + places).op("Min", ends.unsqueeze(1))]
