"""The spectrograms of a training's clips, which are worked out once and kept in a file."""

import tempfile
import weakref
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, MltkError
from mltk.plugins.kinds.audio.decoding import Sound

IN_MEMORY = 2**28  # Bytes. More go to a temporary file, which has no name and so never stays.


class Store:
    def __init__(self, mels: int) -> None:
        self._file, self._mels = tempfile.SpooledTemporaryFile(IN_MEMORY), mels  # noqa: SIM115
        self._frames = 0
        weakref.finalize(self, self._file.close)

    def append(self, spectrogram: Array) -> int:
        """Keep `[frames, mels]`, and return the place of its first frame."""
        try:
            self._file.write(np.ascontiguousarray(spectrogram, np.float32).data)
        except OSError as error:
            raise MltkError(
                f"The spectrograms do not fit in {tempfile.gettempdir()} ({error.strerror}). Set "
                "TMPDIR to a disk with more room: an hour of sound takes up to 120 MB."
            ) from error
        self._frames += len(spectrogram)
        return self._frames - len(spectrogram)

    def read(self, start: int, frames: int) -> Array:
        self._file.seek(4 * self._mels * start)
        values = np.frombuffer(self._file.read(4 * self._mels * frames), np.float32)
        return values.reshape(frames, self._mels)


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """A clip that has been loaded."""

    sound: Sound
    measures: dict[str, float]  # Those in which drift is looked for.
    store: Store
    start: int
    frames: int

    def read(self, first: int = 0, most: int | None = None) -> Array:
        return self.store.read(self.start + first, min(self.frames - first, most or self.frames))
