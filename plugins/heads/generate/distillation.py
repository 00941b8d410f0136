"""Sequence-level distillation (Kim and Rush, 2016): a model learns from another's answers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mltk.plugins import Head, Job, MltkError, Ragged, TeachingRun
from mltk.plugins.heads.generate import Generate
from mltk.plugins.kinds.sequences.dataset import PairsDataset
from mltk.plugins.kinds.sequences.shape import TextShape
from mltk.plugins.kinds.text.preprocessor import TextBase


class Teacher(TeachingRun):
    """A finished run that generates text. Its network is `model`, on the CPU and for evaluation."""

    def __init__(self, run: Path) -> None:
        super().__init__(run)
        self.model, self._spec = self.trained.model, self.trained.spec
        if not isinstance(self._spec.head, Generate):
            raise MltkError(f"{run} cannot teach: it was not trained with --task generate.")

    def shares_ids(self, shape: TextShape, head: Head) -> tuple[bool, bool]:
        """Say whether ids mean the same to student and teacher: in a source, and in an answer."""
        own = self._spec
        assert isinstance(head, Generate) and isinstance(own.head, Generate)
        return shape.tokens == own.preprocessor.shape.tokens, head.vocabulary == own.head.vocabulary

    def teach(self, job: Job) -> Job:
        """Return the job with the teacher's answers as targets. It is scored on the true ones."""
        train, valid, source = job.train, job.valid, self._spec.preprocessor
        assert isinstance(train, PairsDataset) and isinstance(valid, PairsDataset)
        assert isinstance(job.head, Generate) and isinstance(source, TextBase)
        answers = self.predictions(source.column, np.concatenate([train.texts, valid.texts]))
        if (answers == "").mean() > 0.5:
            raise MltkError(f"Most of the answers of {self.file} are empty. Train it for longer.")
        first, second = map(Ragged.of_rows, np.split(job.head.encode(answers), [len(train)]))
        return replace(job, train=train.with_target(first), valid=valid.with_target(second))
