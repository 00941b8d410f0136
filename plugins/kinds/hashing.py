"""Hashes of rows, sets, sequences and texts, from which the kinds' sketches make fingerprints."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.plugins import Array, hashed

_ODD = np.uint64(0x9E3779B97F4A7C15)


def chained(before: Array, after: Array) -> Array:
    """Return a hash of two hashes, in their order."""
    return hashed(before * _ODD + after + _ODD)


def hash_rows(matrix: Array) -> Array:
    hashes = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        hashes = chained(hashes, hashed(column))
    return hashes


def hash_sets(hashes: Array, owners: Array, count: int) -> Array:
    """Return a hash of each owner's hashes, in any order."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, owners, hashes)
    return sums


def hash_sequences(hashes: Array, owners: Array) -> Array:
    """Return a hash of each owner's hashes, in their order. `owners` rises."""
    steps = np.arange(len(owners)) - np.searchsorted(owners, owners)
    return hash_sets(chained(hashes, hashed(steps)), owners, owners.max() + 1)


def hash_texts(texts: Array) -> Array:
    """Hash texts without their case, accents, spacing and punctuation."""
    whole = pc.utf8_lower(pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKD"))
    bare = pc.replace_substring_regex(whole, r"[\p{P}\p{Z}\p{C}\x{300}-\x{36f}]+", "")
    keys = pc.if_else(pc.equal(bare, ""), whole, bare)  # :-) is not :-(
    return hashed(keys.to_numpy(zero_copy_only=False))


def hash_factors(count: int, width: int) -> Array:
    """Return numbers of `width` bytes, for a graph to hash texts by. They must never change."""
    digests = (hashlib.sha256(bytes([n])).digest() for n in range(count))
    return np.array([int.from_bytes(digest[:width]) for digest in digests], np.int64)


def word_counts(texts: Array, width: int) -> Array:
    """Return float32 `[texts, width]`: how often the words that hash to each column occur."""
    from sklearn.feature_extraction.text import HashingVectorizer

    counter = HashingVectorizer(n_features=width, alternate_sign=False, norm=None, dtype=np.float32)
    return np.asarray(counter.transform([text[:2000] for text in texts]).toarray())
