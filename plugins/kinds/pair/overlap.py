"""The graph that measures how much two texts have in common, with no vocabulary.

A text is a set of pieces of each unit, such as its words or its runs of three characters. A piece
is known by its hash, so one that training never saw still matches. It weighs the square of its
inverse document frequency. All sums are of integers, so they are the same in any order, and so
whichever side a text is on.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, Privacy, Value, ints, op, take, where
from mltk.plugins.kinds.hashing import hash_factors
from mltk.plugins.kinds.text import alphabet
from mltk.plugins.kinds.text.characters import BLANK, CharacterTable
from mltk.plugins.kinds.text.vocabulary import Vocabulary

# A code is a stretch between spaces that has a digit, read without its punctuation.
UNITS = ("words", "numbers", "codes", "pieces of codes", "runs of 3", "runs of 6")
CHARACTERS = 4000  # That are read of a text.
BUCKETS = 2**20  # Pieces share a frequency by their hash.
_PRIME, _FACTORS = 2**31 - 1, hash_factors(32, 4)
_STEPS = 16  # To a unit of the logarithm, in the table of frequencies.
_SHORTEST_CODE = 4
_SCRIPTS = (
    range(0x1800),
    range(0x3040, 0x3100),
    range(0x4E00, 0xA000),
)  # Others count as punctuation.
_OTHER, _SPACE, _LETTER, _DIGIT, _ALONE, _MARK = range(6)


@dataclass(frozen=True)
class Pieces:
    """The pieces of some texts, end to end."""

    hashes: Value
    units: Value
    texts: Value  # The number of each one's text.
    codes: Value  # For a run of 3 within a code, a number that no other code has. Otherwise 0.


@dataclass(frozen=True)
class Overlap:
    """For each pair of columns and then, if there are several, for the whole records."""

    totals: list[Value]  # Of each side: the weight of its pieces, `[B, pairs, units]`.
    shared: Value  # That of those which both have.
    codes: list[Value]  # Of each side: `[B, pairs, 2]`, how much of its best code the other has.


def pieces_of(texts: Value) -> Pieces:
    """Cut `[T]` strings into pieces. Case, accents and punctuation do not count."""
    table = _characters()
    ids = table.read(texts, CHARACTERS)
    # Each text begins with a space, so no word runs on from one into the next.
    owners, types = ids.equals(0).cumsum(), take(_types(table), ids)
    visible = ((ids > 0) & (types < _MARK)).nonzero()
    ids, types, owners = ids[visible], types[visible], owners[visible]

    before, is_digit = types.shift(1, _SPACE), types.equals(_DIGIT)
    begins = {
        "text": ~owners.equals(owners.shift(1, -1)),
        "stretch": types.equals(_SPACE),
        "word": (before < _LETTER) | before.equals(_ALONE) | types.equals(_ALONE),
        "number": ~(is_digit & before.equals(_DIGIT)),
    }
    # One more character at the end, of no text, keeps every vector from being empty.
    kept = (types > _SPACE).nonzero()
    ids, owners = ids[kept].pad(0, 1, 0), owners[kept].pad(0, 1, -1)
    is_digit = types[kept].pad(0, 1, _OTHER).equals(_DIGIT)
    text, stretch, word, number = (b.cumsum()[kept].pad(0, 1, -1) for b in begins.values())

    whole = _Runs(ids, stretch)
    digits, lengths = whole.total(is_digit.cast("int64")), whole.lengths
    in_code = (digits > 0)[whole.members]
    is_long = (lengths >= _SHORTEST_CODE)[whole.members]
    code = where(in_code & is_long & stretch.shift(-2, -2).equals(stretch), stretch, 0)
    words, numbers = _Runs(ids, word), _Runs(ids, number)
    units: list[tuple[Value, Value, Value | None]] = [  # Hashes, their places, and which count.
        (words.hashes, words.starts, None),
        (numbers.hashes, numbers.starts, is_digit[numbers.starts]),
        (whole.hashes, whole.starts, (digits > 0) & (digits < lengths)),
    ]
    every = ids.size().arange()
    for size, group, only in ((4, stretch, in_code), (3, text, None), (6, text, None)):
        hashes = _ngram_hashes(ids, size)
        inside = group.shift(1 - size, -2).equals(group)
        units.append((hashes, every, inside if only is None else inside & only))

    columns: list[list[Value]] = []
    for unit, (hashes, starts, counts) in enumerate(units):
        real = owners[starts] >= 0
        chosen = (real if counts is None else real & counts).nonzero()
        at = starts[chosen]
        codes = code[at] if UNITS[unit] == "runs of 3" else at.full_like(0)
        salted = (hashes[chosen] + int(_FACTORS[unit])) % _PRIME
        columns.append([salted, at.full_like(unit), owners[at], codes])
    return Pieces(*(op("Concat", *own, axis=0) for own in zip(*columns, strict=True)))


@functools.cache
def _characters() -> CharacterTable:
    """Return ids for the letters of living scripts, whether or not training had them."""
    every = "".join(map(chr, itertools.chain(*_SCRIPTS)))
    letters = {
        c for c in alphabet.plain(every, True) if c.isalnum() or alphabet.role(c) == alphabet.MARK
    }
    return CharacterTable(Vocabulary("characters", True, "".join(sorted(letters)), ()))


def _types(table: CharacterTable) -> Array:
    types = np.full(table.count, _OTHER)
    types[BLANK] = _SPACE
    for character, id_ in table.ids.items():
        role = alphabet.role(character)
        if character.isdigit():
            types[id_] = _DIGIT
        elif character.isalnum():  # In a script with no spaces, each letter is a word.
            types[id_] = _LETTER if role == alphabet.LETTER else _ALONE
        elif role == alphabet.MARK:  # A Latin accent is dropped; a vowel sign is a letter.
            types[id_] = _MARK if character < "\u0370" else _LETTER
    return types


class _Runs:
    """The runs of characters that have one number in `groups`."""

    def __init__(self, ids: Value, groups: Value) -> None:
        begins = ~groups.equals(groups.shift(1, -2))
        self.starts, self.members = begins.nonzero(), begins.cumsum() - 1
        self._ends = op("Concat", self.starts.slice(1), ids.op("Shape"), axis=0)
        self.lengths = self._ends - self.starts
        within = ids.size().arange() - self.starts[self.members]
        self.hashes = self.total((ids * take(_FACTORS, within % len(_FACTORS))) % _PRIME)

    def total(self, values: Value) -> Value:
        sums = values.cumsum().pad(1, 0, 0)
        return sums[self._ends] - sums[self.starts]


def _ngram_hashes(ids: Value, size: int) -> Value:
    hashes = ids * int(_FACTORS[0])
    for offset in range(1, size):
        hashes += ids.shift(-offset, 0) * int(_FACTORS[offset])
    return hashes


def fit_frequencies(
    buckets: Array, texts: Array, distinct: Array, rows: Array, privacy: Privacy
) -> Array:
    """Return each bucket's inverse document frequency. One that few rows share counts as unseen.

    `buckets` and `texts` have an entry for each piece. For each text, `distinct` says whether it
    is the first of its like, and `rows` gives its row.
    """
    texts, buckets = np.divmod(np.unique(texts * BUCKETS + buckets), BUCKETS)
    counts = np.bincount(buckets[distinct[texts]], minlength=BUCKETS)
    common = privacy.shared(buckets, BUCKETS, rows[texts]) & (counts >= privacy.min_rows)
    logs = np.log((2 + distinct.sum()) / (1 + np.where(common, counts, 1)))
    return np.asarray(np.round(_STEPS * logs).clip(1, 255), np.uint8)


def measure(sides: Sequence[Sequence[Value]], frequencies: Array) -> Overlap:
    """Compare the left columns with the right. `sides` has the strings of each."""
    count, batch, width = len(sides[0]), sides[0][0].size(), len(UNITS)
    pieces = pieces_of(op("Concat", *sides[0], *sides[1], axis=0))
    row, column = pieces.texts % batch, (pieces.texts / batch) % count
    side, hashes, units, codes = (
        pieces.texts / (batch * count),
        pieces.hashes,
        pieces.units,
        pieces.codes,
    )
    slots = count + (count > 1)
    if count > 1:  # Each piece counts for its whole record too.
        column = op("Concat", column, column.full_like(count), axis=0)
        codes = op("Concat", codes * 2, where(codes > 0, codes * 2 + 1, 0), axis=0)
        row, side, hashes, units = (op("Concat", v, v, axis=0) for v in (row, side, hashes, units))
    places = row * slots + column
    # In order, a piece that both sides have stands twice in a row. The -2 is of no text.
    keys = (((places * width + units) * 2**31 + hashes) * 2 + side).pad(1, 0, -2)
    keys, _, inverse = keys.graph.ops("Unique", 3, keys)
    bare = keys / 2
    both = (bare.equals(bare.shift(1, -3)) | bare.equals(bare.shift(-1, -3))).cast("int64")
    groups, on = (bare / 2**31).op("Max", 0), keys % 2
    weights = take(frequencies, bare % BUCKETS).cast("int64")
    weights = where(keys < 0, 0, weights * weights)

    def totals(values: Value) -> Value:
        sums = _scattered(batch * (slots * width), groups, values, "add")
        return sums.reshape(-1, slots, width).cast("float32") / float(_STEPS**2)

    own = [totals(weights * (1 - on)), totals(weights * on)]
    found = _best_codes(codes, both[inverse.slice(1)], places * 2 + side, batch * (2 * slots))
    found = found.reshape(-1, slots, 2, 2).cast("float32")
    return Overlap(
        own,
        totals(weights * both * on),
        [found.op("Gather", n, axis=2) for n in (0, 1)],
    )


def _best_codes(codes: Value, shared: Value, owners: Value, count: Value) -> Value:  # -> [count, 2]
    """Return the most runs of one code that the other side has, and of a code that it has whole."""
    at = (codes > 0).nonzero()
    codes, shared, owners = (values[at].pad(0, 1, 0) for values in (codes, shared, owners))
    size = codes.max() + 1
    found = _scattered(size, codes, shared, "add")[codes]
    lacking = _scattered(size, codes, 1 - shared, "add")[codes]
    best = (_scattered(count, owners, v, "max") for v in (found, where(lacking > 0, 0, found)))
    return op("Concat", *(values.unsqueeze(1) for values in best), axis=1)


def _scattered(size: Value, places: Value, values: Value, reduction: str) -> Value:
    zeros = op("Expand", ints(0), size.reshape(1))
    return zeros.op("ScatterElements", places, values, reduction=reduction)
