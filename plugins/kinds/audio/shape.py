"""What a family and an encoder are told about sound."""

from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, EncoderSpec

DECIBELS = 40  # In one unit of a spectrogram. It spans two units.
# Resamplers and lossy formats differ in the last tenth of a rate's band, so that is not heard.
PASSBAND = 0.9


@dataclass(frozen=True, kw_only=True)
class AudioConfig:
    """The log-mel spectrogram that an audio encoder wants; by default, what most want."""

    rate: int = 16_000  # In Hz, a multiple of 100.
    fft: int = 400  # Samples in a frame, under a Hann window.
    hop: int = 160  # Samples from one frame to the next.
    mels: int = 80  # Bands on Slaney's scale, of equal area.
    highest: float = 8000  # The bands reach from 0 to this frequency.

    @property
    def edges(self) -> Array:
        """The frequencies of the bands' peaks, with one more at each end."""
        # The scale is linear up to 1 kHz, which is 15 mels, and 27 more are 6.4 times as high.
        top = min(self.highest, 1000) * 0.015 + 27 * np.log(max(self.highest / 1000, 1)) / np.log(
            6.4
        )
        mels = np.linspace(0, top, self.mels + 2)
        return np.where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))

    def frames(self, seconds: float) -> int:
        return 1 + int(seconds * self.rate / self.hop)


@dataclass(frozen=True)
class AudioShape:
    """The network is called as `model(spectrogram, lengths)`.

    spectrogram: float32 `[batch, frames, config.mels]`. A clip's strongest cell is 1, and -1 is
        80 dB below that, or padding.
    lengths: int64 `[batch]`, each 1 or more.

    Attributes:
        bandwidth: In Hz. Nothing above it is heard, since the training clips did not hold it.
        keep_level: Whether a clip's two units lie higher the louder it is.
        usual: The mean number of frames in training.
        window: The most frames that a backbone is given at once.
    """

    config: AudioConfig
    bandwidth: float
    keep_level: bool
    usual: int
    window: int


@dataclass(frozen=True)
class PretrainedAudioShape(AudioShape):
    """Sound for a published encoder."""

    encoder: EncoderSpec
