"""Made sounds for the tests of the audio kind. Each is a function of time, so it has any rate."""

import io
from pathlib import Path

import numpy as np
import soundfile

PITCHES = {"low": 300, "middle": 700, "high": 1500}


def note(pitch, rate=16_000, seconds=0.4, seed=0):
    """Return a note with faint partials all over the first 3 kHz."""
    random, time = np.random.default_rng(seed), np.arange(round(rate * seconds)) / rate
    partials = random.uniform(50, 3000, (40, 1))
    faint = np.sin(2 * np.pi * (partials * time + random.random((40, 1)))).sum(0) / 200
    wave = np.sin(2 * np.pi * pitch * random.uniform(0.97, 1.03) * time) + faint
    return (0.4 * wave * np.sin(np.pi * time / seconds)).astype(np.float32)


def write(path, samples, rate=16_000, **how):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **how)
    return Path(path)


def as_bytes(samples, rate=16_000, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def write_notes(folder, each=12):
    for number in range(each * len(PITCHES)):
        name = list(PITCHES)[number % len(PITCHES)]
        samples = note(PITCHES[name], seconds=0.25 + number % 5 / 20, seed=number)
        write(Path(folder, name, f"{number}.wav"), samples)
    return Path(folder)


def feeds(*clips, fill=0):
    """Return the file's inputs for pairs of samples and a rate."""
    audio = np.full((len(clips), 7 + max(len(samples) for samples, _ in clips)), fill, np.float32)
    for row, (samples, _) in zip(audio, clips, strict=True):
        row[: len(samples)] = samples
    lengths, rates = np.array([(len(samples), rate) for samples, rate in clips]).T.copy()
    return {"audio": audio, "lengths": lengths, "rate": rates}
