"""Twins, groups and quick features of clips, from a coarse spectrogram of their beginnings."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mltk.plugins import (
    NO_TWINS,
    Array,
    Examples,
    Grouping,
    Session,
    Sketch,
    Task,
    Unreadable,
    connected,
    first_equal,
    in_parallel,
)
from mltk.plugins.kinds.audio import groups
from mltk.plugins.kinds.audio.decoding import Sound, as_feeds, decode, read_header
from mltk.plugins.kinds.audio.shape import DECIBELS, AudioConfig, AudioShape
from mltk.plugins.kinds.audio.sources import with_columns

_SECONDS, _MELS, _BANDS, _STEPS = 10, 32, 8, 32
_SHAPE = AudioShape(
    AudioConfig(rate=8000, fft=256, hop=80, mels=_MELS, highest=3600), 3600, False, 0, 0
)
_FLOOR = -0.2  # 48 dB down. Lossy formats and 8 bits change what is fainter.
# A copy in another format or at another rate rises and falls as its original does, and has its
# spectrum. Another take of a word does the first less well, and another piece of a hum not at all.
_CORRELATION, _DECIBELS_APART = 0.98, 0.7
_COPIES = 8  # More clips than this that are so alike are a sound that comes again, as a beep does.
_PROJECTED, _CANDIDATES = 12, 4


class Outline(NamedTuple):
    fingerprint: int
    spectrum: Array  # Each band's mean, and then its standard deviation.
    course: Array  # How wider bands rise and fall, as a unit vector.


BLANK = Outline(NO_TWINS, np.zeros(2 * _MELS, np.float32), np.zeros(_BANDS * _STEPS, np.float32))


def outline(sound: Sound) -> Outline:
    clip = decode(sound, first=_SECONDS)
    [spectrogram], _ = _session().run(as_feeds([clip])).values()
    audible = spectrogram.clip(_FLOOR)
    ends = np.linspace(0, len(audible), _STEPS + 1).astype(int)
    steps = np.add.reduceat(audible, ends[:-1]) / np.diff(ends).clip(1)[:, None]
    bands = steps.reshape(_STEPS, _BANDS, -1).mean(2)
    course = (bands - bands.mean(0)).ravel().astype(np.float32)
    content = clip.samples.tobytes() + repr(read_header(sound)).encode()
    digest = hashlib.blake2b(content, digest_size=8).digest()
    return Outline(
        int.from_bytes(digest) if clip.samples.any() else NO_TWINS,
        np.concatenate([audible.mean(0), audible.std(0)]),
        course / (np.linalg.norm(course) + 1e-6),
    )


@functools.cache
def _session() -> Session:
    from mltk.plugins.kinds.audio.onnx_graph import build

    return Session(build(_SHAPE).SerializeToString(), threads=1)


@dataclass(frozen=True)
class AudioSketch(Sketch):
    task: Task
    _outlines: dict[Sound, Outline] = field(default_factory=dict)

    def fingerprints(self, examples: Examples) -> Array:
        return np.array([own.fingerprint for own in self._of(examples)], np.uint64)

    def features(self, examples: Examples) -> Array:
        return np.array([own.spectrum for own in self._of(examples)])

    def twins(self, parts: Sequence[Examples]) -> Array:
        from scipy.spatial import KDTree

        hashes, *arrays = zip(*(own for part in parts for own in self._of(part)), strict=True)
        equal, (spectra, courses) = first_equal(np.array(hashes, np.uint64)), map(np.array, arrays)
        rows = np.flatnonzero((equal == np.arange(len(equal))) & courses.any(1))
        links = np.tile(equal, (_CANDIDATES, 1))
        if len(rows) > _CANDIDATES:
            directions = np.random.default_rng(0).normal(size=(courses.shape[1], _PROJECTED))
            points = courses[rows] @ directions
            nearest = KDTree(points).query(points, 1 + _CANDIDATES, eps=1)[1]
            for link, others in zip(links, rows[nearest.T[1:]], strict=True):
                apart = DECIBELS * np.sqrt(np.square(spectra[rows] - spectra[others]).mean(1))
                alike = (courses[rows] * courses[others]).sum(1) > _CORRELATION
                link[rows] = np.where(alike & (apart < _DECIBELS_APART), others, rows)
        near = connected(len(equal), *links)
        return np.where(np.bincount(near[rows], minlength=len(near))[near] <= _COPIES, near, equal)

    def with_keys(self, examples: Examples) -> Examples:
        assert examples.items is not None
        table, paths = examples.table, [own for own in examples.items if isinstance(own, Path)]
        # With no target, what sounds alike is likely a machine, and all of them must be learnt.
        if len(paths) < len(examples) or not self.task.target or self.grouping(examples):
            return examples
        features = self.features(examples)
        if (parts := groups.sources_in_names(paths, table, self.task, features)) is None:
            return examples
        return with_columns(examples, {groups.DERIVED: parts.tolist()})

    def grouping(self, examples: Examples) -> Grouping | None:
        return groups.find_grouping(examples.table, self.task)

    def _of(self, examples: Examples) -> list[Outline]:
        assert examples.items is not None
        new = [sound for sound in dict.fromkeys(examples.items) if sound not in self._outlines]
        for sound, own in zip(new, in_parallel(outline, new), strict=True):
            self._outlines[sound] = BLANK if isinstance(own, Unreadable) else own
        return [self._outlines[sound] for sound in examples.items]
