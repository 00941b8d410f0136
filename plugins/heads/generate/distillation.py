"""Sequence-level distillation (Kim and Rush, 2016): a model learns from another's answers."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from mltk.plugins import (
    MODEL,
    TAUGHT,
    Array,
    Head,
    Job,
    MltkError,
    Ragged,
    counted,
    export,
    fingerprint,
    inform,
    load,
    load_run,
    path_of,
    read_arrays,
    write_arrays,
)
from mltk.plugins.heads.generate import Generate
from mltk.plugins.kinds.sequences.dataset import PairsDataset
from mltk.plugins.kinds.sequences.shape import TextShape
from mltk.plugins.kinds.text.base import TextBase


class Teacher:
    """A finished run that generates text, named by its folder or by an exported file in it.

    Attributes:
        model: Its network, on the CPU and in evaluation mode.
    """

    def __init__(self, run: Path) -> None:
        path_of(run)
        self._trained = load_run(run if run.is_dir() else run.parent)
        self._run = run
        self._file = run / MODEL if run.is_dir() else run
        if not isinstance(self._trained.spec.head, Generate):
            raise MltkError(f"{run} cannot teach: it was not trained with --task generate.")
        self.model: nn.Module = self._trained.model

    def shares_ids(self, shape: TextShape, head: Head) -> tuple[bool, bool]:
        """Say whether ids mean the same to student and teacher: in a source, and in an answer."""
        own = self._trained.spec
        assert isinstance(head, Generate) and isinstance(own.head, Generate)
        return shape.tokens == own.preprocessor.shape.tokens, head.vocabulary == own.head.vocabulary

    def teach(self, job: Job) -> Job:
        """Return the job with the teacher's answers as targets. It is scored on the true ones."""
        train, valid = job.train, job.valid
        assert isinstance(train, PairsDataset) and isinstance(valid, PairsDataset)
        assert isinstance(job.head, Generate)
        answers = self._answers(np.concatenate([train.texts, valid.texts]))
        if (answers == "").mean() > 0.5:
            raise MltkError(f"Most of the answers of {self._file} are empty. Train it for longer.")
        ids = job.head.encode(answers)
        first, second = map(Ragged.of_rows, np.split(ids, [len(train)]))
        return replace(job, train=train.with_target(first), valid=valid.with_target(second))

    def _answers(self, texts: Array) -> Array:
        """Decode with the run's exported file, and cache the answers beside it."""
        folder, preprocessor = self._trained.path, self._trained.spec.preprocessor
        assert isinstance(preprocessor, TextBase)
        if not self._file.exists():
            inform(f"Exporting the teacher, {folder}.")
            with torch.random.fork_rng(devices=[]):
                export(folder)
        asked = "\0".join([fingerprint(self._file), *texts])
        cache = folder / TAUGHT / f"{hashlib.sha256(asked.encode()).hexdigest()[:16]}.npz"
        if not cache.exists():
            inform(f"The teacher is answering {counted(len(texts), 'example')}.")
            answers = load(self._run).predict(pd.DataFrame({preprocessor.column: texts}))
            write_arrays(cache, {"answers": answers["prediction"].to_numpy(object)})
        return read_arrays(cache)["answers"]
