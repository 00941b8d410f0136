"""The way from sound files to the network's tensors."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import (
    DISCRETE,
    LABEL,
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    Finder,
    MltkError,
    Port,
    Preprocessor,
    PretrainedPreprocessor,
    ReadOptions,
    Runner,
    Session,
    Task,
    Unreadable,
    as_items,
    concatenate,
    evenly_spaced,
    fetch_encoder,
    inform,
    listing,
    notice,
    path_of,
    printable,
    read_blocks,
    readable,
    with_layout,
)
from mltk.plugins.kinds.audio import AudioOptions
from mltk.plugins.kinds.audio.decoding import (
    BATCH_SAMPLES,
    CLIPS,
    INPUTS,
    Clip,
    Sound,
    as_feeds,
    decode,
    fitting_runs,
    measures,
    padded_size,
    read_header,
)
from mltk.plugins.kinds.audio.fitting import DEFAULT, measure_shape
from mltk.plugins.kinds.audio.normal import with_verdicts
from mltk.plugins.kinds.audio.reader import find_column
from mltk.plugins.kinds.audio.shape import PASSBAND, AudioShape, PretrainedAudioShape
from mltk.plugins.kinds.audio.sources import clip_column, read_untabled, with_clips
from mltk.plugins.kinds.audio.spectrograms import Spectrogram, Store

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_BLOCK = 256  # Clips.
_SAMPLE = 16  # Clips that an export is verified on.
_SILENT, _BRIEF = 1e-4, 10  # The range of samples that is 80 dB below full scale; and frames.
_LONG = 120  # Seconds. Longer clips are decoded one at a time, whatever the number of cores.


class AudioBatching(Batching):
    largest = _SAMPLE

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        """Run clips of like duration together, since the network pads to the longest."""
        if len(feeds["rate"]) == 1:
            return run(feeds)
        seconds = feeds["lengths"] / feeds["rate"].clip(1)
        order = np.argsort(seconds, kind="stable")
        sizes = list(map(padded_size, feeds["rate"][order], seconds[order]))
        runs = (order[own] for own in fitting_runs(sizes))
        parts = (own[n : n + _SAMPLE] for own in runs for n in range(0, len(own), _SAMPLE))
        outputs = concatenate([run(self.take(feeds, part)) for part in parts])
        return {name: values[np.argsort(order)] for name, values in outputs.items()}

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        longest = max(1, feeds["lengths"][positions].max())
        return super().take(feeds | {"audio": feeds["audio"][:, :longest]}, positions)


@dataclass(frozen=True)
class AudioPreprocessor(Preprocessor):
    audio: AudioShape
    target: str | None
    layout: tuple[str, ...]  # The columns of the training data,
    column: str  # and the one among them that has the clips.

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: AudioOptions, task: Task) -> Self:
        assert examples.items is not None
        shape = cls.measure(examples.items[rows], options, task)
        table, named = examples.table, isinstance(examples.items[0], Path)
        if named and task.split == "auto" and not (task.group or task.order):
            inform(
                "The clips are taken as unrelated. If some share a speaker or a recording, name "
                "that in a table's column for --group, or the score may flatter."
            )
        return cls(shape, task.target, tuple(table.cells), find_column(table, options))

    @classmethod
    def measure(cls, sounds: Array, options: AudioOptions, task: Task) -> AudioShape:
        return measure_shape(sounds, None, options.sample_rate, options.keep_level)

    @property
    def inputs(self) -> list[Port]:
        return INPUTS

    @property
    def shape(self) -> AudioShape:
        return self.audio

    @property
    def batching(self) -> Batching:
        return AudioBatching()

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.audio.onnx_graph import build

        return build(self.audio)

    def load(self, examples: Examples) -> Examples:
        """Run the graph on each clip once. The items of the result are `Spectrogram`s."""
        assert examples.items is not None
        session, alone = Session(self.to_onnx().SerializeToString(), threads=1), threading.Lock()

        def analysed(sound: Sound) -> tuple[Array, Feeds]:
            with alone if read_header(sound)[1] > _LONG else contextlib.nullcontext():
                feeds = as_feeds([decode(sound)])
                [spectrogram], _ = session.run(feeds).values()
                return spectrogram, measures(feeds)

        store, kept, items = Store(self.audio.config.mels), [], []
        for row, (values, measured) in readable(analysed, examples.items, examples.table, "clip"):
            own = {name: float(value[0]) for name, value in measured.items()}
            kept.append(row)
            items.append(
                Spectrogram(examples.items[row], own, store, store.append(values), len(values))
            )
        return replace(examples.take(np.array(kept)), items=as_items(items))

    def transform(self, examples: Examples, target: Array, options: AudioOptions) -> Dataset:
        from mltk.plugins.kinds.audio.dataset import AudioDataset

        assert examples.items is not None
        return AudioDataset(
            examples.items, target, options.augment, examples.target_type in DISCRETE
        )

    def sample(self, examples: Examples) -> Feeds:
        """Return some clips' beginnings, then one of several windows, and one of a single frame."""
        assert examples.items is not None
        config = self.audio.config
        seconds = 2.5 * self.audio.window * config.hop / config.rate
        some = examples.items[evenly_spaced(len(examples), _SAMPLE - 2)]
        clips = [decode(item.sound, first=seconds) for item in some]
        samples, rate = clips[0].samples, clips[0].rate
        long, short = (
            np.resize(samples, math.ceil(seconds * rate)),
            samples[len(samples) // 2 :][:8],
        )
        return as_feeds([*clips, Clip(long, rate), Clip(short, rate)])

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        doubts: dict[str, list[str]] = {}

        def note_doubt(name: str, clip: Clip) -> None:
            if doubt := self.doubt(clip):
                doubts.setdefault(doubt, []).append(name)

        for examples in self._examples(data, reading, expected):
            yield from _blocks(examples, note_doubt)
        for doubt, names in doubts.items():
            notice(f"{listing(names, 3)}: {'it' if len(names) == 1 else 'each'} {doubt}.")

    def doubt(self, clip: Clip) -> str:
        """Return why the answer to a clip may be unsound, or "" if there is no reason."""
        shape, samples = self.audio, clip.samples
        if not samples.size or samples.max() - samples.min() < _SILENT:
            return "is silent, so its answer is a guess unless training had such clips"
        if shape.config.frames(clip.seconds) < min(_BRIEF, shape.usual / 4):
            return "is far shorter than those of training, so its answer is a guess"
        if clip.rate / 2 < PASSBAND * shape.bandwidth:
            return (
                f"holds nothing above {clip.rate // 2:,} Hz, and the model listens up to "
                f"{shape.bandwidth:,.0f}, so its answer is less sure"
            )
        return ""

    def _examples(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Examples]:
        if (examples := read_untabled(data, self.target or LABEL)) is not None:
            yield examples if self.target else with_verdicts(examples)
            return
        finder = Finder(path_of(data), CLIPS)
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            if len(table.cells) > 1:
                table = with_layout(table, self.layout, self.target)
            if (column := table.find(self.column) or clip_column(table)) is None:
                raise MltkError(f"{table.source} has no column of sound files' names.")
            yield with_clips(table, column, finder)


@dataclass(frozen=True)
class PretrainedAudioPreprocessor(PretrainedPreprocessor, AudioPreprocessor):
    audio: PretrainedAudioShape

    @classmethod
    def measure(cls, sounds: Array, options: AudioOptions, task: Task) -> AudioShape:
        _, encoder = fetch_encoder(str(task.pretrained), "audio", DEFAULT)
        return measure_shape(sounds, encoder, options.sample_rate, options.keep_level)


def _blocks(examples: Examples, heard: Callable[[str, Clip], None]) -> Iterator[Block]:
    """Yield runs of clips that fit in memory. An unreadable one is a block with no inputs."""
    sounds = examples.items
    assert sounds is not None
    names = np.array([printable(s) if isinstance(s, Path) else "" for s in sounds], object)
    named = any(names)

    def block(stop: int, clips: Sequence[Clip], error: str = "") -> Block:
        rows = np.arange(stop - max(len(clips), 1), stop)
        shown = {"file": names[rows], "error": np.full(len(rows), error, object)} if named else {}
        return Block(examples.table.take(rows), as_feeds(clips) if clips else {}, shown)

    held: list[Clip] = []
    longest = 0
    for row, sound in enumerate(sounds):
        name = names[row] or f"clip {row}"
        try:
            heard(name, clip := decode(sound))
        except Unreadable as error:
            yield from [block(row, held)] if held else ()
            notice(f"No answer for {name}: {error}.")
            yield block(row + 1, held := [], str(error))
            continue
        longest = max(clip.size, longest if held else 0)
        if held and (len(held) + 1) * longest > BATCH_SAMPLES:
            yield block(row, held)
            held, longest = [], clip.size
        held.append(clip)
        del clip  # Or a long one would still be held while the next is decoded.
        if len(held) == _BLOCK or longest > BATCH_SAMPLES or row + 1 == len(sounds):
            yield block(row + 1, held)
            held = []
