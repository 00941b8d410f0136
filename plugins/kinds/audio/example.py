"""The built-in example: short tones, in a table that holds each as a data URL."""

import base64
import io
import wave

import numpy as np
import pandas as pd

from mltk.plugins import Array, Example, Task

RATE = 8000
_COUNT = 90
_BENDS = {"falling": -1, "steady": 0, "rising": 1}  # In octaves.


def tones(task: Task) -> Example:
    """Return tones to tell apart by their bend, to find the pitch of, or to take as normal."""
    random, rows = np.random.default_rng(0), []
    for number in range(_COUNT):
        bend = "steady" if task.level == "density" else list(_BENDS)[number % len(_BENDS)]
        pitch, size = int(random.integers(400, 1200)), int(random.integers(RATE // 5, RATE // 2))
        frequencies = pitch * 2 ** (_BENDS[bend] * np.linspace(-0.5, 0.5, size))
        tone = np.sin(2 * np.pi * np.cumsum(frequencies) / RATE) * np.hanning(size) ** 0.25
        samples = 0.5 * tone + random.normal(0, 0.005, size)
        rows.append(
            {"clip": f"data:audio/wav;base64,{as_wav(samples)}", "bend": bend, "pitch": pitch}
        )
    targets = (
        [] if task.level == "density" else ["pitch" if task.target_type == "continuous" else "bend"]
    )
    return Example(
        "tones", pd.DataFrame(rows)[["clip", *targets]], {"target": targets[0]} if targets else {}
    )


def as_wav(samples: Array) -> str:
    """Return a WAV file of samples from -1 to 1, in base64."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, RATE, len(samples), "NONE", ""))
        writer.writeframes((samples * 32767).astype(np.int16).tobytes())
    return base64.b64encode(file.getvalue()).decode()
