"""Chooses the spectrogram for some clips, from their rates and their lengths."""

import math

import numpy as np

from mltk.plugins import (
    Array,
    EncoderSpec,
    MltkError,
    Unreadable,
    evenly_spaced,
    in_parallel,
    notice,
)
from mltk.plugins.kinds.audio.decoding import read_header
from mltk.plugins.kinds.audio.shape import PASSBAND, AudioConfig, AudioShape, PretrainedAudioShape

DEFAULT = "openai/whisper-tiny"
_MEASURED = 2000  # Clips.
_RATES = (8000, 16_000)  # The least and the most that a network from scratch has by default.
_WINDOW = (2, 10)  # The least and the most seconds.
_FEW = 0.02  # Of the clips, which may have a lower rate than the model listens to.


def measure_shape(
    sounds: Array, encoder: EncoderSpec | None, rate: int | None = None, keep_level: bool = False
) -> AudioShape:
    """Return the shape for the training clips, and for the published `encoder` if there is one.

    It hears only what nearly all the clips hold. Or else a class could be told by its recorder,
    and a better microphone would bring sound that the network has never met.
    """
    tried = list(in_parallel(read_header, sounds[evenly_spaced(len(sounds), _MEASURED)]))
    if not (headers := [own for own in tried if not isinstance(own, Unreadable)]):
        raise MltkError(f"No clip can be read. Of the first, {sounds[0]!s:.200}: {tried[0]}.")
    rates, seconds = np.array(headers).T
    held = int(np.quantile(rates, _FEW, method="lower"))
    if encoder:
        config = encoder.view(AudioConfig)
        if rate not in (None, config.rate):
            raise MltkError(f"This encoder takes {config.rate:,} Hz. Leave out --sample-rate.")
    else:
        rate = (rate or int(np.clip(held, *_RATES))) // 100 * 100
        highest = PASSBAND * min(held, rate) / 2
        mels = 40 if highest < 4000 else 64
        config = AudioConfig(
            rate=rate, fft=rate // 80 * 2, hop=rate // 100, mels=mels, highest=highest
        )
    bandwidth = PASSBAND * min(held, config.rate) / 2
    if held < min(config.rate if encoder else _RATES[1], rates.max()):
        notice(
            f"{(rates <= held).mean():.0%} of the clips are at {held:,} Hz or less, so all are "
            f"heard only up to {bandwidth:,.0f} Hz. Without those, the model would hear more."
        )
    # A clip that is about as long as those of training is one window.
    window = np.clip(math.ceil(1.25 * np.quantile(seconds, 0.95)), *_WINDOW)
    sizes = config.frames(seconds.mean()), config.frames(window)
    if encoder:
        return PretrainedAudioShape(config, bandwidth, keep_level, *sizes, encoder)
    return AudioShape(config, bandwidth, keep_level, *sizes)
