"""What is shown of sound."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import Examples, Feeds, Inspector, as_items, inform, printable
from mltk.plugins.kinds.audio.decoding import MAX_SECONDS, measures
from mltk.plugins.kinds.audio.preprocessor import AudioPreprocessor

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Array, Batch, Dataset
    from mltk.plugins.kinds.audio.spectrograms import Spectrogram

_PICTURE = (64, 160)  # Its height and its width.


class AudioInspector(Inspector):
    preprocessor: AudioPreprocessor

    def log_summary(self, train: Dataset) -> None:
        shape, config = self.preprocessor.audio, self.preprocessor.audio.config
        level = (
            "Loudness counts."
            if shape.keep_level
            else "All are made as loud; --keep-level lets loudness count."
        )
        inform(
            f"Clips: {config.mels} mel bands, heard up to {shape.bandwidth:,.0f} Hz, in windows of "
            f"up to {(shape.window - 1) * config.hop / config.rate:g} s. {level}"
        )

    def describe_inputs(self) -> dict[str, str]:
        scale = "from -1 to 1" if self.preprocessor.audio.keep_level else "at any scale"
        return {
            "audio": f"one channel's samples, {scale}, for up to {MAX_SECONDS // 60} minutes",
            "lengths": "how many samples of each row are not padding",
            "rate": "each clip's samples a second",
        }

    def preview(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        sounds = [item.sound for item in examples.items]
        # The folders above its class are left out.
        names = [printable("/".join(s.parts[-2:])) if isinstance(s, Path) else "" for s in sounds]
        pictures = {"spectrogram": as_items(list(map(_picture, examples.items)))}
        return pictures | ({"file": np.array(names, object)} if any(names) else {})

    def profiled(self, feeds: Feeds) -> Feeds:
        return measures(feeds)

    def reference(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        rows = [item.measures for item in examples.items]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        from mltk.plugins import real_positions

        spectrogram, lengths = batch.inputs
        real = real_positions(lengths, spectrogram.shape[1])[..., None]
        spectrum = (spectrogram * real).sum(1) / lengths[:, None]
        return ["duration", *["spectrum"] * spectrum.shape[1]], torch.cat(
            [lengths[:, None], spectrum], 1
        )


def _picture(item: Spectrogram) -> Array:  # -> uint8 [height, width, 3]
    from matplotlib import colormaps

    values = item.read()
    starts = np.arange(_PICTURE[1]) * len(values) // _PICTURE[1]
    bands = np.arange(_PICTURE[0])[::-1] * values.shape[1] // _PICTURE[0]
    shown = np.maximum.reduceat(values, starts)[:, bands].T
    return np.asarray(colormaps["magma"]((shown - shown.max()) / 2 + 1, bytes=True))[..., :3]
