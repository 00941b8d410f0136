"""The preprocessing graph: samples at any rate to a scaled log-mel spectrogram.

A loop takes one clip at a time, so that neither padding nor its batch can reach it. Within that,
another takes half a minute at a time, so that a long clip needs little memory.
"""

import math

import numpy as np
import onnx

from mltk.plugins import (
    PREFIX,
    Array,
    GraphBuilder,
    Port,
    Value,
    do_while,
    if_else,
    ints,
    op,
    where,
)
from mltk.plugins.kinds.audio.decoding import HIGHEST_RATE, INPUTS, LOWEST_RATE, MAX_SECONDS
from mltk.plugins.kinds.audio.shape import DECIBELS, AudioConfig, AudioShape

_CHUNK = 3000  # Frames.
# The resampler's sinc has so many zeros a side, under the window exp(beta (sqrt(1 - x²) - 1)).
# It is flat up to 0.9 of the lower rate's band, and 80 dB down from 1.1 of it.
_ZEROS, _BETA = 28, 8.5
_GRID = (
    25  # Rates are rounded to a multiple of this, or of more at higher rates. No usual one moves.
)
_SILENCE, _FULL_SCALE = -60.0, 15.0  # In dB: the least that a clip is scaled up from, and speech.


def build(shape: AudioShape) -> onnx.ModelProto:
    graph = GraphBuilder("audio")
    spectrogram, frames = add_spectrogram(graph, shape)
    axes = ("batch", "frames", shape.config.mels)
    graph.output(spectrogram, Port(f"{PREFIX}spectrogram", "float32", axes))
    graph.output(frames, Port(f"{PREFIX}lengths", "int64", ("batch",)))
    return graph.model()


def add_spectrogram(graph: GraphBuilder, shape: AudioShape) -> tuple[Value, Value]:
    """Add the INPUTS. Return `[batch, frames, mels]`, and each clip's number of frames."""
    audio, lengths, rates = map(graph.input, INPUTS)
    config, batch = shape.config, audio.size()
    lengths, rates = _checked(audio, lengths, rates)
    grid = where(rates < 16_000, _GRID, where(rates < 32_000, 2 * _GRID, 4 * _GRID))
    rates = (rates + grid / 2) / grid * grid
    counts = lengths * config.rate / (rates * config.hop) + 1
    longest, basis = counts.max(), _fourier_basis(graph, shape)
    frequencies = _frequencies(shape)
    filters = graph.constant(_mel_filters(config, frequencies))

    def one_clip(row: Value, state: Value) -> list[Value]:
        length, rate, count = lengths[row], rates[row], counts[row]
        chunks = (count + (_CHUNK - 1)) / _CHUNK
        size = (count + chunks - 1) / chunks
        # Above its own band, a clip that was resampled upwards has only the filter's images.
        heard = filters * (rate.cast("float32") >= 2 * frequencies).cast("float32")

        def one_chunk(number: Value, state: Value) -> list[Value]:
            start = number * size * config.hop - config.fft // 2
            stop = start + (size - 1) * config.hop + config.fft
            signal = _resampled(audio, row, length, rate, start, stop, config.rate)
            parts = signal.reshape(1, 1, -1).op("Conv", basis, strides=[config.hop])
            power = (parts * parts).reshape(2, len(frequencies), -1).sum(0)
            return [number + 1 < chunks, state.op("Identity"), (heard @ power).op("Transpose")]

        power = do_while(one_chunk, row, stacked=1)[1].reshape(-1, config.mels)
        scaled, kept = _scaled(_sliced(power, 0, count), shape.keep_level)
        padded = scaled.op("Pad", _vector(0, 0, longest - count, 0), -1.0)
        return [row + 1 < batch, state.op("Identity"), padded, kept]

    _, spectrogram, frames = do_while(one_clip, batch, stacked=2)
    return _sliced(spectrogram, 0, frames.max(), axis=1), frames


def _checked(audio: Value, lengths: Value, rates: Value) -> tuple[Value, Value]:
    def everywhere(condition: Value) -> Value:
        return (~condition).cast("int64").max() < 1

    sized = lengths.size().equals(audio.size()) & rates.size().equals(audio.size())
    rates = rates.provided(sized, "There must be a length and a rate for each clip.")
    rates = rates.provided(
        everywhere((rates >= LOWEST_RATE) & (rates < HIGHEST_RATE + 1)),
        f"A rate must be from {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz.",
    )
    lengths = lengths.provided(
        everywhere((lengths > 0) & (audio.size(1) >= lengths)),
        "A length must be from 1 to the number of samples in a row.",
    )
    lengths = lengths.provided(
        everywhere(rates * MAX_SECONDS >= lengths),
        f"A clip is over the limit of {MAX_SECONDS // 60} minutes. Cut it into parts.",
    )
    return lengths, rates


def _resampled(
    audio: Value, row: Value, length: Value, rate: Value, start: Value, stop: Value, wanted: int
) -> Value:
    """Return the samples from `start` to `stop` that a clip would have at the `wanted` rate."""

    def span(first: Value, last: Value) -> Value:  # With zeros beyond the clip.
        low, high = (end.op("Max", 0).op("Min", length) for end in (first, last))
        inside = audio.op("Slice", _vector(row, low), _vector(row + 1, high)).reshape(-1)
        before = (low - first).op("Max", 0)
        return inside.op("Pad", _vector(before, last - first - before - (high - low)))

    def polyphase(_: Value, rate: Value, start: Value, stop: Value) -> Value:
        """Each block of `down` samples gives `up` of them, by one matrix of windowed sincs."""
        divisors = ints(*(n for n in range(_GRID, 501) if wanted % n == 0))
        blocks_a_second = where((rate % divisors).equals(0), divisors, _GRID).max()
        down, up = rate / blocks_a_second, op("Div", wanted, blocks_a_second)
        slower = down.op("Max", up)
        margin = slower * _ZEROS / up + 1
        taps = (down + margin * 2).arange()
        ticks = ((taps - margin) * up).cast("float32").unsqueeze(1) - (up.arange() * down).cast(
            "float32"
        )
        zeros = (ticks / slower.cast("float32")).op("Abs").op("Clip", 1e-6, float(_ZEROS))
        window = ((float(_ZEROS**2) - zeros * zeros).op("Sqrt") * (_BETA / _ZEROS)).op("Exp")
        gain = up.cast("float32") / slower.cast("float32") * (math.exp(-_BETA) / math.pi)
        kernel = (zeros * math.pi).op("Sin") / zeros * window * gain

        skipped = start % up  # ONNX's remainder has the divisor's sign, so this rounds down.
        first, blocks = (start - skipped) / up, (stop - start + skipped + up - 1) / up
        samples = span(first * down - margin, (first + blocks) * down + margin)
        places = ((blocks.arange() * down).unsqueeze(1) + taps).reshape(-1)
        rows = samples.op("GatherElements", places).op("Reshape", _vector(blocks, -1))
        return _sliced((rows @ kernel).reshape(-1), skipped, skipped + stop - start)

    return if_else(~rate.equals(wanted), polyphase, span(start, stop), rate, start, stop)


def _frequencies(shape: AudioShape) -> Array:
    """Return those of the Fourier transform that are heard."""
    every = np.fft.rfftfreq(shape.config.fft, 1 / shape.config.rate).astype(np.float32)
    return every[every <= shape.bandwidth]


def _fourier_basis(graph: GraphBuilder, shape: AudioShape) -> Value:
    """Return `[cosines and sines, 1, fft]`. It is worked out on loading, as it would be 600 kB."""
    size = shape.config.fft
    steps, bins = graph.constant(np.arange(size)), np.arange(len(_frequencies(shape)))
    angles = (steps * bins[:, None, None] % size).cast("float32") * (2 * np.pi / size)
    hann = np.sin(np.pi * np.arange(size) / size).astype(np.float32) ** 2
    return op("Concat", angles.op("Cos"), angles.op("Sin"), axis=0) * hann


def _mel_filters(config: AudioConfig, frequencies: Array) -> Array:  # -> [mels, frequencies]
    edges = np.lib.stride_tricks.sliding_window_view(config.edges, 3)
    triangles = [np.interp(frequencies, own, (0, 2 / np.ptp(own), 0)) for own in edges]
    return np.array(triangles, np.float32)


def _scaled(power: Value, keep_level: bool) -> tuple[Value, Value]:
    """Return a clip's spectrogram, and its number of frames without any silence at its end."""
    finite = power.sum(0).sum(0) < float(np.finfo(np.float32).max)
    power = power.provided(finite, "A clip has samples that are NaN or far too large.")
    units = power.op("Max", 1e-20).op("Log") * (10 / math.log(10) / DECIBELS)
    top = units.max().op("Max", _SILENCE / DECIBELS)
    floor = top - 2.0
    numbers = power.size().arange() + 1
    kept = where(units.max(1) > floor, numbers, 1).max()
    scaled = units.op("Max", floor) + (1 - _FULL_SCALE / DECIBELS if keep_level else 1.0 - top)
    return where((numbers > kept).unsqueeze(1), -1.0, scaled), kept


def _vector(*numbers: Value | int) -> Value:
    parts = (ints(n) if isinstance(n, int) else n.unsqueeze(0) for n in numbers)
    return op("Concat", *parts, axis=0)


def _sliced(value: Value, start: Value | int, stop: Value, axis: int = 0) -> Value:
    first = ints(start) if isinstance(start, int) else start.unsqueeze(0)
    return value.op("Slice", first, stop.unsqueeze(0), ints(axis))
