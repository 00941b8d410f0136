"""Near twins among photos: frames of one video, other exposures of a scene, augmented copies."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mltk.plugins import Array, Examples, connected, evenly_spaced, first_equal, hashed
from mltk.plugins.kinds.image.pixels import pictures_of
from mltk.plugins.kinds.image.sketch import ImageSketch

# What a file's name shares with the other frames of its video, or with Roboflow's copies of it.
_SOURCE = re.compile(
    r"(.*(?<![a-z])(?:mp4|mov|avi|mkv|webm|m4v))(?![a-z])|(.*frame)[_ -]?\d|(.+)\.rf\.",
    re.IGNORECASE,
)
# Distances, as shares of the usual one between two photos: to the next file, and to any.
_NEXT, _NEAREST = 0.4, 0.25
_STRETCHES = 6


class FrameSketch(ImageSketch):
    fewest_distinct = 2  # Even of two videos, one is to validate.

    def twins(self, parts: Sequence[Examples]) -> Array:
        from sklearn.metrics import pairwise_distances
        from sklearn.neighbors import NearestNeighbors

        pictures = [one for part in parts for one in pictures_of(part, self.pixels)]
        copies, count = super().twins(parts), len(pictures)
        if count < 3 or not isinstance(pictures[0], Path):
            return copies
        grey = np.concatenate([self.thumbnails(part) for part in parts]).mean(3).reshape(count, -1)
        grey -= grey.mean(1, keepdims=True)  # So that the exposure does not count.
        grey /= np.linalg.norm(grey, axis=1, keepdims=True) + 1
        usual = np.median(pairwise_distances(grey[evenly_spaced(count, 500)]))

        own, order = (
            np.arange(count),
            np.array(sorted(range(count), key=lambda n: _in_order(pictures[n]))),
        )
        following, steps = own.copy(), np.linalg.norm(np.diff(grey[order], axis=0), axis=1)
        following[order[:-1]] = np.where(steps < _NEXT * usual, order[1:], order[:-1])
        apart, nearest = NearestNeighbors(n_neighbors=2).fit(grey).kneighbors()
        alike = np.where(_NEAREST * usual > apart.T, nearest.T, own)
        named = first_equal(hashed(np.array(list(map(_source, pictures)), object)))
        twins = connected(count, copies, following, named, *alike)

        # Where most are of one video, stretches of it are the best that can be held out.
        longest = order[twins[order] == np.bincount(twins).argmax()]
        if len(parts) == 1 and len(longest) > 0.8 * count:
            for stretch in np.array_split(longest, min(_STRETCHES, len(longest))):
                twins[stretch] = stretch.min()
        return twins


def _source(path: Path) -> str:
    match = _SOURCE.match(path.name)
    return str(path.parent / match[match.lastindex or 0] if match else path)


def _in_order(path: Path) -> str:
    """Return a key by which frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))
