"""A sound file to its samples, through libsndfile."""

import contextlib
import functools
import importlib.util
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from mltk.plugins import Array, Feeds, FileType, MltkError, Port, Unreadable
from mltk.plugins.kinds.audio import SUFFIXES

INSTALL = 'pip install "mltk-onnx[audio]"'
MAX_SECONDS, MAX_SAMPLES = 3600, 180_000_000  # Of a clip: an hour, at up to 48 kHz.
LOWEST_RATE, HIGHEST_RATE = 1000, 384_000
BATCH_SAMPLES = 2**23  # Of the clips that are answered together, with their padding.
INPUTS = [
    Port("audio", "float32", ("batch", "samples")),
    Port("lengths", "int64", ("batch",)),
    Port("rate", "int64", ("batch",)),
]
CLIPS = FileType(
    "clip",
    tuple(f".{suffix}" for suffix in SUFFIXES),
    rb"R(IFF|F64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|FORM....AIF",
    "--audio-column",
)
_BLOCK = 2**20  # Frames that are decoded at once.
_CUT_SHORT = re.compile(r"^ *(?:data|SSND|Data Size) +: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN = 2**63 - 1  # The frames of a file that does not state them.
_STREAMED = 2**31 - 2**12  # A writer that cannot go back to its header states such a size.


@dataclass(frozen=True, eq=False)
class Clip:
    samples: Array  # float32, in one channel.
    rate: int

    @property
    def size(self) -> int:
        return len(self.samples)

    @property
    def seconds(self) -> float:
        return self.size / self.rate


Sound = Path | bytes | Clip  # A file, a file's content, or samples.
MISSING = Clip(np.zeros(0, np.float32), 16_000)


class TooLong(Unreadable):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it is over the limit of {seconds / 60:.3g} minutes. Cut it into parts")


def has_extra() -> bool:
    return importlib.util.find_spec("soundfile") is not None


def check_extra() -> None:
    if not has_extra():
        raise MltkError(f"Reading sound files needs an extra: {INSTALL}")


def read_header(sound: Sound) -> tuple[int, float]:
    """Return the rate and the seconds, as a file states them if it does."""
    if not isinstance(sound, Clip):
        with _opened(sound) as (file, _):
            if file.frames != _UNKNOWN:
                return file.samplerate, file.frames / file.samplerate
        sound = decode(sound)
    return sound.rate, sound.seconds


def decode(sound: Sound, most: float = MAX_SECONDS, first: float = np.inf) -> Clip:
    """Return the mean of the channels, of the `first` seconds. Refuse more than `most` seconds."""
    if isinstance(sound, Clip):
        _check_rate(sound.rate)
        clip = Clip(sound.samples[: _wanted(sound.size, sound.rate, most, first)], sound.rate)
    else:
        with _opened(sound) as (file, stream):
            clip = _read(file, most, first)
            if file.format in ("MP3", "OGG") and first == np.inf:
                _check_whole(stream, clip.size < 0.9 * file.frames)
    if not clip.size:
        raise Unreadable("it has no samples")
    if not max(clip.samples.max(), -clip.samples.min()) < 2**32:
        raise Unreadable("it has samples that are NaN or far too large")
    return clip


def _read(file: Any, most: float, first: float) -> Clip:
    rate, stated = file.samplerate, file.frames != _UNKNOWN
    unstated = int(min(1 + min(most * rate, MAX_SAMPLES), first * rate))
    samples = np.empty(_wanted(file.frames, rate, most, first) if stated else unstated, np.float32)
    weights, filled = np.full(file.channels, 1 / file.channels, np.float32), 0
    step = _BLOCK // file.channels
    while len(block := file.read(min(step, len(samples) - filled), "float32", True)):
        np.dot(block, weights, out=samples[filled : (filled := filled + len(block))])
    return Clip(
        samples[:filled] if stated else samples[: _wanted(filled, rate, most, first)].copy(), rate
    )


def _check_whole(stream: IO[bytes], short: bool) -> None:
    """libsndfile stops at the length that a header states, or that it guesses for an MP3."""
    place, rest, size = stream.tell(), stream.read(8), stream.seek(0, os.SEEK_END)
    if size - place > 1024 + 0.02 * size and not rest.startswith((b"TAG", b"APETAG", b"LYRICS")):
        raise Unreadable(
            "it holds more than its header says, as files that were joined do. Convert it to WAV"
        )
    stream.seek(0)
    if short and re.search(b"Xing|Info", stream.read(2**18)):  # The length was then no guess.
        raise Unreadable("the file is cut short")


def _wanted(frames: int, rate: int, most: float, first: float) -> int:
    if frames > (most := min(most, MAX_SAMPLES / rate)) * rate:
        raise TooLong(most)
    return int(min(frames, first * rate))


def _check_rate(rate: int) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise Unreadable(f"its rate is {rate:,} Hz, not from {LOWEST_RATE:,} to {HIGHEST_RATE:,}")


@functools.cache
def _sequential_reader() -> Any:
    import soundfile

    class InOrder(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Or else each read ends in a seek, which spoils an MP3's next frames."""
            return False

    return InOrder


@contextlib.contextmanager
def _opened(sound: Path | bytes) -> Iterator[tuple[Any, IO[bytes]]]:
    check_extra()
    import soundfile

    head = b""
    try:
        with io.BytesIO(sound) if isinstance(sound, bytes) else sound.open("rb", 0) as stream:
            if not (head := stream.read(12)):
                raise Unreadable("the file is empty")
            stream.seek(0)
            # By its descriptor, a file is read with the GIL free, and its name says nothing.
            # On Windows libsndfile closes only the handle behind one, so they would run out.
            by_descriptor = isinstance(sound, Path) and sys.platform != "win32"
            source = os.dup(stream.fileno()) if by_descriptor else stream
            with _sequential_reader()(source) as file:
                sizes = _CUT_SHORT.search(file.extra_info)
                if sizes and int(sizes[2]) < 0.99 * int(sizes[1]) and int(sizes[1]) < _STREAMED:
                    raise Unreadable("the file is cut short")
                _check_rate(file.samplerate)
                yield file, stream
    except soundfile.SoundFileError:
        if re.match(rb"....ftyp|\xff[\xf1\xf9]|0&\xb2u|\x1aE\xdf\xa3", head, re.DOTALL):
            raise Unreadable("M4A, AAC, WMA and WebM are not read. Convert it to WAV") from None
        raise Unreadable("it is damaged, or is not WAV, FLAC, OGG or MP3") from None
    except FileNotFoundError:
        raise Unreadable("it does not exist") from None
    except OSError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None


def from_samples(samples: Any, rate: Any) -> Clip:
    """Return the clip of an array `[samples]`, or one with channels along its shorter axis."""
    try:
        array = np.asarray(samples)
    except ValueError:  # Lists of unequal lengths.
        array = np.asarray(None)
    whole = isinstance(rate, int | float | np.number) and 0 < float(rate) < 2**31
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2) or not whole:
        raise MltkError("A clip is its samples, in one array of numbers, and their rate in Hz.")
    with np.errstate(all="ignore"):  # `decode` refuses what overflows.
        floats = array.astype(np.float32)
        if array.dtype.kind != "f" and array.itemsize <= 4:  # As scipy and PyAudio give them.
            floats = floats / np.float32(2 ** (8 * array.itemsize - 1)) - (array.dtype.kind == "u")
        if array.ndim == 2:
            floats = floats.mean(int(np.argmin(array.shape))) if array.size else floats.ravel()
    return Clip(floats, round(rate))


def as_feeds(clips: Sequence[Clip]) -> Feeds:
    """Return clips as one batch of the file's inputs."""
    lengths = np.array([clip.size for clip in clips], np.int64)
    if len(clips) == 1 and lengths[0]:  # A long one is not copied.
        audio = clips[0].samples[None]
    else:
        audio = np.zeros((len(clips), lengths.max(initial=1)), np.float32)
        for row, clip in zip(audio, clips, strict=True):
            row[: clip.size] = clip.samples
    return {"audio": audio, "lengths": lengths, "rate": np.array([c.rate for c in clips], np.int64)}


def measures(feeds: Feeds) -> Feeds:
    """Return the seconds, the rate and the level in dB of each clip of a batch."""
    rows = [row[:length] for row, length in zip(feeds["audio"], feeds["lengths"], strict=True)]
    power = np.array([np.dot(row, row) / max(1, len(row)) for row in rows], float)
    rate, level = feeds["rate"].astype(float), 10 * np.log10(power.clip(1e-12))
    return {"seconds": feeds["lengths"] / rate.clip(1), "rate": rate, "level": level}


def padded_size(rate: float, seconds: float) -> int:
    """Return what a clip counts for in a batch. At a low rate, its spectrogram is the larger."""
    return int(max(rate, 16_000) * seconds)


def fitting_runs(sizes: Sequence[int]) -> Iterator[slice]:
    """Yield runs of clips of these sizes that are within BATCH_SAMPLES once padded, or alone."""
    start = longest = 0
    for row, size in enumerate(sizes):
        if row > start and (row + 1 - start) * max(longest, size) > BATCH_SAMPLES:
            yield slice(start, row)
            start, longest = row, 0
        longest = max(longest, size)
    yield slice(start, None)
