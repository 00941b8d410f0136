"""Pools for the categories that are too rare to store.

A code joins the others that begin as it does, as a postcode joins its district. Its pool is the
longest prefix that several rare codes share, or else the empty one, which takes all that is left.
A prefix is stored as its hash, sum_i FACTORS[i] character_i, by which the graph finds it.
"""

import re
from collections.abc import Sequence

import numpy as np

from mltk.plugins import Array, Privacy, fold_text
from mltk.plugins.kinds.hashing import hash_factors

LONGEST_CODE = 32
FACTORS = hash_factors(256, 4)
_CODE = re.compile(rf"(?=.*\d)[!-?A-~]{{1,{LONGEST_CODE}}}")  # With a digit, and with no @.


def fit(texts: Sequence[str], codes: Array, privacy: Privacy) -> tuple[int, ...]:
    """Return the pools' hashes, shortest first. `codes` has each row's place among rare `texts`."""
    compact = np.array([_compact(text) for text in texts], object)
    left = np.flatnonzero([bool(_CODE.fullmatch(text)) for text in compact])
    found: list[str] = []
    for length in range(max(map(len, compact[left]), default=0), 0, -1):
        starts, places, sizes = np.unique(compact[left].astype(f"U{length}"), False, True, True)
        shared = (sizes >= privacy.min_rows) & (np.char.str_len(starts) == length)
        if shared.any() and not privacy.counts_rows:
            pools = np.full(len(texts), -1)
            pools[left] = places
            rows = np.flatnonzero(pools[codes] >= 0)
            shared &= privacy.shared(pools[codes[rows]], len(starts), rows)
        found += starts[shared].tolist()
        left = left[~shared[places]]
    return (0, *(int(_hashes(prefix)[-1]) for prefix in reversed(found)))


def find(texts: Sequence[str], prefixes: Sequence[int]) -> Array:
    """Return the place of each text's pool."""
    places = {prefix: place for place, prefix in enumerate(prefixes)}
    if len(places) == 1:
        return np.zeros(len(texts), int)
    each = (_hashes(_compact(text)).tolist() for text in texts)
    return np.array([max((places.get(h, 0) for h in hashes), default=0) for hashes in each], int)


def _compact(text: str) -> str:
    return fold_text(text).replace(" ", "")


def _hashes(text: str) -> Array:
    """Return the hash of each of a text's prefixes."""
    characters = np.array(list(map(ord, text[:LONGEST_CODE])), np.int64)
    return np.cumsum(characters * FACTORS[1 : 1 + len(characters)])
