"""Noisy parallel decoding (Gu et al., 2018): several answers at once, and a teacher to choose."""

from pathlib import Path

import torch
from torch import Tensor

from mltk.plugins import Generate, MltkError, Teacher, TextShape

from ..transformer.translator import Translator
from .fertility import Fertility
from .parallel import MarginRecorder, Parallel


class Candidates(MarginRecorder):
    """Decodes at lengths changed by 0, +1, -1, +2 and so on, and keeps the teacher's favourite.

    Nothing is drawn at random, so the file repeats. The teacher sees each answer whole, and so
    scores them all in one pass.
    """

    changes: Tensor

    def __init__(self, model: Fertility, teacher: Translator, count: int) -> None:
        super().__init__()
        self.model, self.teacher, self.count = model, teacher, count
        changes = [(k + 1) // 2 * (1 if k % 2 else -1) for k in range(count)]
        self.register_buffer("changes", torch.tensor(changes, dtype=torch.float32)[:, None])

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        memory, real = self.model.encode(steps, lengths)
        ends = self.model.expected_ends(memory, real)[:, None]  # [B, 1, S]
        total = ends[..., -1:].clamp(min=0.01)
        ends = (ends / total * (total + self.changes).clamp(min=1)).flatten(0, 1)  # [B K, S]
        encoded = (memory, real, self.teacher.encode(steps, lengths)[0])
        memory, real, teacher_memory = (x.repeat_interleave(self.count, 0) for x in encoded)
        answers = self.model.write(memory, real, ends)
        scores = self.teacher.likelihood(teacher_memory, real, answers).reshape(-1, 1, self.count)
        best = self.choose(scores, torch.ones_like(scores[..., 0], dtype=torch.bool))[:, 0]
        rows = best + self.count * torch.arange(steps.shape[0], device=steps.device)
        return answers.index_select(0, rows) * (steps[:, :1] > 0)


def with_teacher(
    model: Parallel, run: Path | None, count: int, shape: TextShape, head: Generate
) -> Candidates:
    if not isinstance(model, Fertility):
        raise MltkError("--candidates is for a run that was trained with --method fertility.")
    if run is None or not run.exists():
        raise MltkError(
            "--candidates needs a teacher to choose among them. Name its run with --teacher."
        )
    teacher = Teacher(run)
    if not (isinstance(teacher.model, Translator) and all(teacher.shares_ids(shape, head))):
        raise MltkError(
            f"{run} cannot score this run's answers. It must be a transformer that was trained on "
            "the same examples, with the same options for text."
        )
    return Candidates(model, teacher.model, count).eval()
