"""Unicode's canonical order and composition (UAX #15) in a graph.

Texts that differ only in how their accents and syllables are encoded then get the same tokens.
"""

import functools
import unicodedata
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Value, do_while, op, take, where
from mltk.plugins.kinds.text.subwords import stream
from mltk.plugins.kinds.text.subwords.stream import NOTHING

_RADIX = 1 << 23  # More than any code, so that two make one key.
_SYLLABLES = range(0xAC00, 0xD7A4)  # Korean's.


@dataclass(frozen=True)
class _Tables:
    classes: dict[int, int]  # The combining class of each mark that has one.
    parts: dict[int, list[int]]  # What a character is taken apart into. Syllables can stay whole.
    pairs: dict[tuple[int, int], int]  # What two characters compose.
    unstable: list[int]  # A text with none of these is composed already.


def canonical_order(codes: Value, classes: Value) -> Value:
    """Sort each run of marks along the last axis by their combining `classes`, keeping ties."""
    keys = classes.equals(0).cast("int64").op("CumSum", -1) * 256 + classes
    count = keys.op("Shape", start=-1)
    _, order = keys.graph.ops("TopK", 2, keys, count, largest=0)
    return codes.op("GatherElements", order, axis=-1)


def compose(codes: Value) -> Value:
    """Return a stream of code points in NFC. One that is plainly so costs a look-up."""
    tables = _tables()

    def classes_of(codes: Value) -> Value:
        return codes.lookup(tables.classes, 0)

    def merge(_: Value, codes: Value) -> list[Value]:
        """Compose each starter with the first character after it that it can take."""
        classes = classes_of(codes)
        starters = classes.equals(0)
        base = starters.nonzero()[(starters.cumsum() - 1).shift(1, 0)]
        pairs = {first * _RADIX + second: code for (first, second), code in tables.pairs.items()}
        composed = (codes[base] * _RADIX + codes).lookup(pairs, NOTHING)
        before = classes.shift(1, 0)
        able = (composed > NOTHING) & (before.equals(0) | (before < classes))
        counts = able.cumsum()
        chosen = able & (counts - counts[base]).equals(1) & ~able[base]
        merged = codes.op("ScatterElements", base.compress(chosen), composed.compress(chosen))
        merged = merged.compress(~chosen)
        return [merged.size() < codes.size(), merged]

    def normalize(_: Value, codes: Value) -> list[Value]:
        rows = codes.lookup({code: row for row, code in enumerate(tables.parts)}, NOTHING)
        parts = take(stream.padded([*tables.parts.values(), []]), rows).cast("int64")
        whole = where(rows > NOTHING, NOTHING, codes).unsqueeze(1)
        apart = stream.flatten(op("Concat", whole, parts, axis=1))
        [merged] = do_while(merge, canonical_order(apart, classes_of(apart)))
        return [merged.size() < 0, merged]

    needed = codes.lookup(dict.fromkeys(tables.unstable, 1), 0).max() > 0
    return do_while(normalize, codes, given=needed)[0]


def characters() -> set[str]:
    """Return the characters that `compose` must be able to tell apart."""
    tables = _tables()
    parts = np.concatenate([*tables.parts.values(), *tables.pairs]).tolist()
    return set(map(chr, [*tables.classes, *tables.parts, *parts, *_SYLLABLES]))


@functools.cache
def _tables() -> _Tables:
    classes, parts, pairs, replaced = {}, {}, {}, []
    for character in stream.characters(range(3)):
        code, apart = ord(character), unicodedata.normalize("NFD", character)
        if combining := unicodedata.combining(character):
            classes[code] = combining
        if apart == character:
            continue
        if code in _SYLLABLES:
            pairs[ord(unicodedata.normalize("NFC", apart[:-1])), ord(apart[-1])] = code
            continue
        parts[code] = list(map(ord, apart))
        if unicodedata.normalize("NFC", character) == character:
            first, second = (int(part, 16) for part in unicodedata.decomposition(character).split())
            pairs[first, second] = code
        else:
            replaced.append(code)
    return _Tables(classes, parts, pairs, sorted({*classes, *replaced, *(b for _, b in pairs)}))
