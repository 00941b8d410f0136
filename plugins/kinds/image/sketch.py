"""Twins and quick features of images, from their thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mltk.plugins import (
    Array,
    Examples,
    Sketch,
    Unreadable,
    connected,
    evenly_spaced,
    first_equal,
    in_parallel,
)
from mltk.plugins.kinds.hashing import hash_rows
from mltk.plugins.kinds.image.decoding import Picture, thumbnail
from mltk.plugins.kinds.image.pixels import PixelColumns, pictures_of

_SIDE = 16
_BLANK = np.zeros((_SIDE, _SIDE, 3), np.uint8)  # For an image that cannot be read.
# Saving an image again moves its thumbnail by a root mean square of up to 10 levels. Photos from
# one fixed camera are closer than that, so a twin must also be far nearer than neighbours are.
_MOST_APART, _OF_NEIGHBOURS = 10, 0.2
_CANDIDATES = 4
_BLOCK = 4096


@dataclass(frozen=True)
class ImageSketch(Sketch):
    pixels: PixelColumns | None
    _decoded: dict[Path, Array] = field(default_factory=dict)

    def fingerprints(self, examples: Examples) -> Array:
        return _hash(self.thumbnails(examples))

    def features(self, examples: Examples) -> Array:
        return _pooled(self.thumbnails(examples), 8).reshape(len(examples), -1)

    def twins(self, parts: Sequence[Examples]) -> Array:
        thumbnails = np.concatenate([self.thumbnails(part) for part in parts])
        equal = first_equal(_hash(thumbnails))
        distinct = np.flatnonzero(equal == np.arange(len(equal)))
        links = np.tile(equal, (_CANDIDATES, 1))
        links[:, distinct] = distinct[_copies(thumbnails[distinct])]
        return connected(len(equal), *links)

    def thumbnails(self, examples: Examples) -> Array:  # -> uint8 [examples, side, side, 3]
        small = in_parallel(self._thumbnail, pictures_of(examples, self.pixels))
        return np.array([_BLANK if isinstance(one, Unreadable) else one for one in small])

    def _thumbnail(self, picture: Picture) -> Array:
        if not isinstance(picture, Path):
            return thumbnail(picture, _SIDE)
        if picture not in self._decoded:
            self._decoded[picture] = thumbnail(picture, _SIDE)
        return self._decoded[picture]


def _hash(thumbnails: Array) -> Array:
    return hash_rows(thumbnails.reshape(len(thumbnails), -1).view(np.uint64))


def _pooled(thumbnails: Array, side: int) -> Array:
    blocks = thumbnails.reshape(-1, side, _SIDE // side, side, _SIDE // side, 3)
    return np.asarray(blocks.mean((2, 4), dtype=np.float32))


def _copies(thumbnails: Array) -> Array:
    """Return `[candidates, images]`: the position of a copy of each image, or else its own."""
    from scipy.spatial import KDTree
    from sklearn.metrics import pairwise_distances

    count, flat = len(thumbnails), thumbnails.reshape(len(thumbnails), -1)
    some = flat[evenly_spaced(count, 2000)].astype(np.float32)
    apart = np.sort(pairwise_distances(some[::8], some))[:, min(10, len(some) // 2)]
    reach = min(_MOST_APART, _OF_NEIGHBOURS * np.median(apart) / flat.shape[1] ** 0.5)
    # Pooling brings no two images further apart, so a search among 16 numbers loses no copy.
    coarse = _pooled(thumbnails, 4).mean(3).reshape(count, -1) / 4
    nearest = KDTree(coarse).query(coarse, 1 + _CANDIDATES, eps=1, distance_upper_bound=reach)[1]
    copies = np.tile(np.arange(count), (_CANDIDATES, 1))
    pairs = np.argwhere(nearest[:, 1:] < count)
    for start in range(0, len(pairs), _BLOCK):
        own, rank = pairs[start : start + _BLOCK].T
        other = nearest[own, 1 + rank]
        close = np.square(flat[own].astype(np.float32) - flat[other]).mean(1) <= reach**2
        copies[rank[close], own[close]] = other[close]
    return copies
