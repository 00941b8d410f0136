"""Sequence-level distillation (Kim and Rush, 2016): a model learns from another's answers."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from mltk.core import files, runs
from mltk.core.errors import MltkError, counted, inform
from mltk.core.heads import Generate, Head
from mltk.core.kinds.sequences.dataset import PairsDataset
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.kinds.sequences.shape import TextShape
from mltk.core.kinds.text.base import TextBase
from mltk.core.readers.tables import path_of
from mltk.core.tensors import Array
from mltk.core.trained import load_trained
from mltk.core.training.job import Job
from mltk.exports.pipeline import export
from mltk.exports.runtime.model import load


class Teacher:
    """A finished run that generates text, named by its folder or by an exported file in it.

    Attributes:
        model: Its network, on the CPU and in evaluation mode.
    """

    def __init__(self, run: Path) -> None:
        path_of(run)
        self._trained = load_trained(run if run.is_dir() else run.parent)
        self._file = run / runs.MODEL if run.is_dir() else run
        if not isinstance(self._trained.blueprint.head, Generate):
            raise MltkError(f"{run} cannot teach: it was not trained with --task generate.")
        self.model: nn.Module = self._trained.model

    def shares_ids(self, shape: TextShape, head: Head) -> tuple[bool, bool]:
        """Whether ids mean to a student what they do to the teacher: in a source, in an answer."""
        own = self._trained.blueprint
        assert isinstance(head, Generate) and isinstance(own.head, Generate)
        return shape.tokens == own.schema.shape.tokens, head.vocabulary == own.head.vocabulary

    def teach(self, job: Job) -> Job:
        """The job with the teacher's answers as targets. The run is scored on the true ones."""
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
        """From the run's exported file, as it decodes. They are kept beside it."""
        folder, schema = self._trained.path, self._trained.blueprint.schema
        assert isinstance(schema, TextBase)
        if not self._file.exists():
            inform(f"Exporting the teacher, {folder}.")
            with torch.random.fork_rng(devices=[]):
                export(folder)
        asked = "\0".join([files.fingerprint(self._file), *texts])
        cache = folder / runs.TAUGHT / f"{hashlib.sha256(asked.encode()).hexdigest()[:16]}.npz"
        if not cache.exists():
            inform(f"The teacher is answering {counted(len(texts), 'example')}.")
            answers = load(self._file).predict(pd.DataFrame({schema.column: texts}))
            runs.write_arrays(cache, {"answers": answers["prediction"].to_numpy(object)})
        return runs.read_arrays(cache)["answers"]
