"""Writes a `cnn --pretrained resnet18` run of format 1 or 2, but for its weights.

Run it with the format's number, under the release that wrote it: 31dd5f0 or 6027de4. Real weights
are too large to commit, so the answers are that release's own for those of `write_weights`.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

import mltk


def write_weights(run):
    """Make the run's weights from its `tensors.json`, which has each one's shape or values."""
    random, weights = np.random.RandomState(0), {}  # Its stream never changes.
    for name, (shape, values) in json.loads((run / "tensors.json").read_text()).items():
        if values is None and len(shape) > 1:
            values = random.uniform(-2, 2, shape) / np.prod(shape[1:]) ** 0.5
        elif values is None:
            values = random.uniform(-0.1, 0.1, shape) + name.endswith(("weight", "var"))
        weights[name] = np.array(values, np.float32 if shape else np.int64)
    safetensors.numpy.save_file(weights, run / "weights.safetensors")


def photos(channels):
    """Return pictures that must be enlarged or shrunk to fit the network."""
    random = np.random.RandomState(1)
    sizes = [(20, 27), (32, 32), (90, 61)]
    return [random.randint(0, 100 + size[0], (1, *size, channels), np.uint8) for size in sizes]


if __name__ == "__main__":
    import onnxruntime

    run, channels = Path(__file__).parent / f"format-{sys.argv[1]}", 1 if sys.argv[1] == "1" else 3
    pixels = np.random.RandomState(0).randint(0, 256, (10, 4 * channels))
    table = pd.DataFrame(pixels).add_prefix("pixel").assign(label=["a", "b"] * 5)
    options = {"image_shape": f"2x2x{channels}", "image_size": 32, "epochs": 1}
    mltk.train("cnn", table, target="label", pretrained="resnet18", out=run, **options)
    tensors = {
        name: (
            value.shape,
            value.tolist() if name in ("gain", "offset") or not value.ndim else None,
        )
        for name, value in sorted(safetensors.numpy.load_file(run / "weights.safetensors").items())
    }
    (run / "tensors.json").write_text(json.dumps(tensors))
    write_weights(run)
    session = onnxruntime.InferenceSession(mltk.export(run))
    answers = [session.run(["probabilities"], {"image": each})[0][0] for each in photos(channels)]
    (run / "answers.json").write_text(json.dumps(np.array(answers).tolist()))
    for name in ("weights.safetensors", "model.onnx", "report.html", ".lock"):
        (run / name).unlink(missing_ok=True)
    shutil.rmtree(run / "tensorboard", ignore_errors=True)
