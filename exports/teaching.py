"""A finished run as a teacher: its network, and its answers to texts, which are cached."""

import hashlib
from pathlib import Path

import pandas as pd
import torch

from mltk.core.errors import counted, inform
from mltk.core.files import fingerprint
from mltk.core.io.tables import path_of
from mltk.core.onnx.ports import Array
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.exports.onnx.pipeline import export
from mltk.exports.runtime.model import load


class TeachingRun:
    """A run that is named by its folder, or by an exported file in it."""

    def __init__(self, run: Path) -> None:
        path_of(run)
        self.trained = load_run(run if run.is_dir() else run.parent)
        self.file = run / store.MODEL if run.is_dir() else run

    def predictions(self, column: str, texts: Array) -> Array:
        """Answer with the exported file, which is made if need be, and cache that in the run."""
        folder = self.trained.path
        if not self.file.exists():
            inform(f"Exporting the teacher, {folder}.")
            with torch.random.fork_rng(devices=[]):
                export(folder)
        asked = "\0".join([fingerprint(self.file), *texts])
        cache = folder / store.TAUGHT / f"{hashlib.sha256(asked.encode()).hexdigest()[:16]}.npz"
        if not cache.exists():
            inform(f"The teacher is answering {counted(len(texts), 'example')}.")
            answers = load(self.file).predict(pd.DataFrame({column: texts}))
            store.write_arrays(cache, {"answers": answers["prediction"].to_numpy(object)})
        return store.read_arrays(cache)["answers"]
