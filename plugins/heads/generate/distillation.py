"""Sequence-level distillation (Kim and Rush, 2016): a model learns from another's answers."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from mltk.plugins import Array, Head, Job, MltkError, Ragged, TeachingRun, inform
from mltk.plugins.heads.generate import Generate
from mltk.plugins.kinds.sequences.dataset import PairsDataset
from mltk.plugins.kinds.sequences.shape import TextShape
from mltk.plugins.kinds.text.preprocessor import TextBase

_SMALL, _ENOUGH = 10_000, 100_000  # Sources: the most that get made-up ones, and with those.
_FEWEST_EPOCHS = 4
_TRIES = 4  # For each new source. A tiny set has few splices.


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

    def teach(self, job: Job, made_up: bool = True) -> Job:
        """Return the job with the teacher's answers as targets. It is scored on the true ones.

        With `made_up`, a small set also gets new sources, and as many times fewer epochs.
        """
        train, valid, head, source = job.train, job.valid, job.head, self._spec.preprocessor
        assert isinstance(train, PairsDataset) and isinstance(valid, PairsDataset)
        assert isinstance(head, Generate) and isinstance(source, TextBase)
        times = min(_ENOUGH // len(train), job.training.epochs // _FEWEST_EPOCHS)
        wanted = (times - 1) * len(train) if made_up and len(train) <= _SMALL else 0
        new = splices(train.texts, wanted, job.seed) if wanted > 0 else []
        texts = np.concatenate([train.texts, np.array(new, object)])
        if new:
            epochs = math.ceil(job.training.epochs * len(train) / len(texts))
            job = replace(job, training=replace(job.training, epochs=epochs))
            inform(
                f"Adding {len(new):,} sources that are spliced from the data's, for the teacher to "
                f"answer. The same steps then make {epochs:,} epochs."
            )
        answers = self.predictions(source.column, np.concatenate([texts, valid.texts]))
        if (answers == "").mean() > 0.5:
            raise MltkError(f"Most of the answers of {self.file} are empty. Train it for longer.")
        first, second = map(Ragged.of_rows, np.split(head.encode(answers), [len(texts)]))
        train, valid = train.with_examples(texts, first), valid.with_examples(valid.texts, second)
        return replace(job, train=train, valid=valid)


def splices(texts: Array, count: int, seed: int) -> list[str]:
    """Return up to `count` new texts: the start of one, and the end of another from the same unit.

    A unit is a word or, where most texts are one word, a character. None outgrows the longest.
    """
    space = " " if np.mean([" " in text.strip() for text in texts]) > 0.5 else ""
    split = [text.split() if space else list(text) for text in texts]
    cuts = [(units, place) for units in split for place in range(len(units))]
    by_unit = defaultdict(list)
    for units, place in cuts:
        by_unit[units[place]].append((units, place))
    draw, known, longest = random.Random(seed), set(texts), max(map(len, split))
    new: dict[str, None] = {}
    for _ in range(_TRIES * count if cuts else 0):
        first, stop = draw.choice(cuts)
        second, start = draw.choice(by_unit[first[stop]])
        units = first[:stop] + second[start:]
        if len(units) <= longest and (text := space.join(units)) not in known:
            new[text] = None
        if len(new) == count:
            break
    return list(new)
