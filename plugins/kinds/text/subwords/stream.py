"""A batch of texts as one vector of code points, so that no work is spent on padding.

Each text begins with BOUNDARY. An added token, such as `[MASK]`, is the one code `ADDED + id`.
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.plugins import Array, Value, do_while, if_else, ints, op, take, where
from mltk.plugins.kinds.hashing import hash_factors
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS

NOTHING = -1
UNKNOWN = sys.maxunicode + 1  # Stands for every character that no rule and no token mentions.
BOUNDARY = UNKNOWN + 1
ADDED = BOUNDARY + 1
_FACTORS = hash_factors(32, 5)
_MANY = 500  # Characters, below which looking for repeated words costs more than it saves.

Config = Mapping[str, Any]  # The content of tokenizer.json, or a part of it.


class UnsupportedTokenizerError(Exception):
    """The tokeniser has a step that no graph here repeats exactly. The message names it."""


def require(condition: object, step: str) -> None:
    if not condition:
        raise UnsupportedTokenizerError(step)


def characters(planes: Iterable[int]) -> str:
    """Return every character of some of Unicode's 17 planes."""
    codes = np.concatenate([np.arange(plane << 16, (plane + 1) << 16) for plane in planes])
    return codes[(codes < 0xD800) | (codes > 0xDFFF)].astype("<u4").tobytes().decode("utf-32-le")


def split(texts: Value, added: Iterable[str], skipped: Iterable[str] = ()) -> Value:
    """Split `[B]` strings into `[B, N]` characters and added tokens, padded with ''."""
    codes = sorted(map(ord, skipped))
    groups = itertools.groupby(enumerate(codes), lambda pair: pair[1] - pair[0])
    runs = ([code for _, code in group] for _, group in groups)
    ranges = "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)
    tokens = ("".join(rf"\x{{{ord(character):x}}}" for character in token) for token in added)
    # Of the matches that start first, the operator takes the longest, as Hugging Face does.
    pattern = "|".join([*tokens, f"[^{ranges}]" if ranges else "(?s:.)"])
    # The space keeps N above 0 in a batch of empty strings. `join` takes it out again.
    spaced = op("StringConcat", np.array(" ", object), texts)
    return spaced.op("Tokenizer", mark=0, mincharnum=1, pad_value="", tokenexp=pattern)


def join(codes: Value, boundary: int = BOUNDARY) -> Value:
    """Join the `[B, N]` codes of what `split` gave into one stream."""
    kept = codes.slice(1, 1 + MAX_CHARACTERS, axis=1)
    return flatten(kept.op("Pad", ints(0, 1, 0, 0), boundary))


def flatten(codes: Value) -> Value:
    """Return the codes in a row, without those that are NOTHING."""
    flat = codes.reshape(-1)
    return flat.compress(flat > NOTHING)


def padded(rows: Sequence[Sequence[int]]) -> Array:
    """Return rows of codes as a matrix, filled up with NOTHING."""
    matrix = np.full((len(rows), max(map(len, rows))), NOTHING, np.int32)
    for number, row in enumerate(rows):
        matrix[number, : len(row)] = row
    return matrix


def insert(codes: Value, code: int, before: Value) -> Value:
    """Insert `code` before the marked places."""
    extra = where(before, code, NOTHING)
    return flatten(op("Concat", extra.unsqueeze(1), codes.unsqueeze(1), axis=1))


def since(marks: Value, counts: Value) -> Value:
    """Return how far `counts` has risen since the last mark. The first place must be marked."""
    return counts - counts.compress(marks)[marks.cumsum() - 1]


def follow(first: Value, successors: Value) -> Value:
    """Mark the places on the paths that start at `first`. A successor of NOTHING ends a path."""

    def double(_: Value, places: Value, jumps: Value) -> list[Value]:
        """From the first n places of each path, and jumps over n places, come the next n."""
        further = jumps[places]
        further = further.compress(further > NOTHING)
        return [further.op("Size") > 0, op("Concat", places, further, axis=0), jumps[jumps]]

    places = do_while(double, first, successors.pad(0, 1, NOTHING))[0]
    return successors.full_like(NOTHING).op("ScatterElements", places, places) > NOTHING


@dataclass(frozen=True)
class Words:
    """A stream that is split into words. A boundary or an added token is a word by itself."""

    codes: Value
    starts: Value  # bool

    def compress(self, keep: Value) -> "Words":
        return Words(self.codes.compress(keep), self.starts.compress(keep))

    def tokenize_distinct(self, tokenize: Callable[["Words"], "Words"]) -> Value:
        """Return the ids that `tokenize` gives, one or more for each word, in a stream.

        It sees each distinct word once, which in a large batch is a fraction of the characters.
        """
        word, large = self.starts.cumsum() - 1, self.codes.size() > _MANY
        numbers = (word[-1] + 1).arange()
        twins = if_else(large, _first_twins, numbers, self.codes, self.starts, word)
        distinct = twins.equals(numbers)
        tokens = tokenize(self.compress(distinct[word]))
        return if_else(large, _repeated, tokens.codes, tokens.starts, distinct, twins)

    def truncate(self, tokens: int) -> "Words":
        """Drop the words that cannot be among the first `tokens` of their text."""
        return self.compress(since(self.codes.equals(BOUNDARY), self.starts.cumsum()) < tokens + 1)

    def bound(self, tokens: int) -> "Words":
        """Also cut each text to 16 characters a token, since a word's cost grows as its square."""
        words = self.truncate(tokens)
        places = since(words.codes.equals(BOUNDARY), words.codes.size().arange())
        return words.compress(places < 1 + max(2048, 16 * tokens))


def _first_twins(numbers: Value, codes: Value, starts: Value, word: Value) -> Value:
    """Return, for each word, the number of the first that is spelt like it."""
    begins = starts.nonzero()
    ends, offsets = _ends(begins, codes), codes.size().arange() - begins[word]
    sums = (codes * take(_FACTORS, offsets % len(_FACTORS))).cumsum().pad(1, 0, 0)
    _, firsts, groups = word.graph.ops("Unique", 3, sums[ends] - sums[begins], sorted=0)
    twins, sizes = firsts[groups], ends - begins
    # A hash only suggests a twin. If any is wrong, every word stands for itself.
    differences = (codes[begins[twins][word] + offsets] - codes).op("Abs").max()
    return where(differences + (sizes[twins] - sizes).op("Abs").max() > 0, numbers, twins)


def _repeated(ids: Value, starts: Value, distinct: Value, twins: Value) -> Value:
    """Return every word's ids, given those of the `distinct` words."""
    sources, rank = starts.nonzero(), (distinct.cumsum() - 1)[twins]
    sources, counts = sources[rank], (_ends(sources, ids) - sources)[rank]
    targets, places = counts.op("CumSum", 0, exclusive=1), counts.sum(0).arange()
    owners = places.full_like(0).op("ScatterElements", targets, targets.full_like(1)).cumsum()
    return ids[places + (sources - targets)[owners - 1]]


def _ends(begins: Value, stream: Value) -> Value:
    """Return where each part of a stream ends, given where each begins."""
    return op("Concat", begins.slice(1), stream.op("Shape"), axis=0)
