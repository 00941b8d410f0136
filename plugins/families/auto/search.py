"""Tries candidates while there is time, and keeps the best ensemble of them."""

import contextlib
import math
import time

import torch
from torch import Tensor

from mltk import plugins
from mltk.plugins import FittedMember, Job, LogScale, Member, MltkError, inform, notice

from . import Options
from .model import Ensemble
from .portfolio import candidates
from .selection import select

_FINISHING = 0.05  # The share of the time that is kept for scoring, saving and the report.
_HEADER = f"{'loss':>8} {'weight':>7} {'ms a row':>9} {'seconds':>8} {'ensemble':>9}  member"


class Leaderboard:
    """The members that were fitted so far, and their best weights."""

    def __init__(self, job: Job) -> None:
        options: Options = job.options
        self._head, self._target = job.head, job.valid.target.cpu()
        self._preprocessing = job.time_preprocessing()
        self._budget = (options.max_latency or math.inf) - self._preprocessing
        if self._budget <= 0:
            raise MltkError(
                f"Preprocessing a row takes {self._preprocessing:.3f} ms, which is over "
                f"--max-latency {options.max_latency:g}. Allow more, or --drop columns of text."
            )
        self.members: list[FittedMember] = []
        self.weights: list[float] = []
        self.loss = math.inf
        self._repeats = job.repeats

    def add(self, fitted: FittedMember) -> None:
        members = [*self.members, fitted]
        outputs = [torch.cat([m.outputs, m.learnt]) for m in members]
        costs = [m.milliseconds for m in members]
        self.weights = select(outputs, self._objective, costs, self._budget)
        self.members = members
        self.loss = self._loss(self.outputs) if self.chosen else math.inf

    @property
    def outputs(self) -> Tensor:
        return torch.stack([weight * m.outputs for m, weight in self.chosen]).sum(0)

    def _objective(self, outputs: Tensor) -> Tensor:
        """Return the loss on new rows, of which the share `repeats` are twins of learnt ones."""
        unseen, *learnt = (
            self._head.loss(y, self._target) for y in outputs.split(len(self._target))
        )
        return unseen + self._repeats * (learnt[0] - unseen) if learnt else unseen

    @property
    def chosen(self) -> list[tuple[FittedMember, float]]:
        return [(m, weight) for m, weight in zip(self.members, self.weights, strict=True) if weight]

    def milliseconds(self, members: list[FittedMember]) -> float:
        return self._preprocessing + sum(member.milliseconds for member in members)

    def line(self, position: int, ensemble: str = "") -> str:
        fitted, weight = self.members[position], self.weights[position]
        return (
            f"{self._loss(fitted.outputs):8.4f} {weight:7.2f} {fitted.milliseconds:9.3f} "
            f"{fitted.seconds:8.1f} {ensemble:>9}  {fitted.member}"
        )

    def _loss(self, outputs: Tensor) -> float:
        with torch.no_grad():
            return float(self._head.loss(outputs, self._target))


def search(job: Job) -> None:
    """Fit `job.model`, and log the ensemble's outputs for the validation rows."""
    assert isinstance(job.model, Ensemble)
    if job.refitting:
        _refit(job, job.model)
        return
    if job.model.models:
        notice("Of the run given to --from, only the preprocessor is kept. The members are new.")
    board = Leaderboard(job)
    try:
        _try_candidates(job, board)
    except KeyboardInterrupt as stop:
        if not (board.chosen and job.may_finish_early(stop)):
            raise
        notice("Stopped. Keeping the best ensemble so far.")
    if not (chosen := board.chosen):
        fastest = min(board.milliseconds([member]) for member in board.members)
        raise MltkError(
            f"No member answers a row within --max-latency {job.options.max_latency:g}. "
            f"The fastest takes {fastest:.3f} ms, with the preprocessing."
        )
    job.model.set_members(chosen)
    job.valid_outputs(board.outputs)
    job.choices.update({str(m.member): m.choices for m, _ in chosen}, members=chosen)
    inform(
        f"Kept {len(chosen)} of {len(board.members)} members, with validation loss "
        f"{board.loss:.4f} and about {board.milliseconds([m for m, _ in chosen]):.2f} ms a row:"
    )
    for position in sorted(range(len(board.members)), key=lambda p: -board.weights[p]):
        if board.weights[position]:
            inform(board.line(position))


def _refit(job: Job, model: Ensemble) -> None:
    """Fit the members that were chosen again, and give them the weights that they had."""
    chosen: list[tuple[FittedMember, float]] = job.choices["members"]
    members = []
    for place, (fitted, weight) in enumerate(chosen):
        left = job.options.max_time - (time.monotonic() - job.started)
        share = fitted.seconds / sum(m.seconds for m, _ in chosen[place:])
        [again] = plugins.fit_members(job, [fitted.member], max_time=share * left)
        if again.error:
            raise MltkError(f"{fitted.member} failed on all the rows: {again.error}")
        members.append((again, weight))
    model.set_members(members)


def _try_candidates(job: Job, board: Leaderboard) -> None:
    options: Options = job.options
    skewed = LogScale.fit(job.head, job.train) is not None
    members, errors = candidates(_families(job), skewed, "graph" in job.shape.parts), []
    seconds = (1 - _FINISHING) * options.max_time - (time.monotonic() - job.started)
    fitting = plugins.fit_members(job, members, max_time=seconds, processes=options.processes)
    inform(_HEADER)
    with contextlib.closing(fitting):
        for fitted in fitting:
            members.remove(fitted.member)
            if fitted.error:
                errors.append(f"{fitted.member.family}: {fitted.error}")
                notice(f"Left out {errors[-1]}")
                continue
            board.add(fitted)
            inform(board.line(-1, f"{board.loss:.4f}" if board.chosen else "too slow"))
            if board.chosen:
                job.log({"valid_loss": board.loss, "seconds": time.monotonic() - job.started})
    if not board.members:
        raise MltkError(f"No member could be trained. {errors[0]}")
    if members:
        job.out_of_time(f"--max-time left no room for {len(members)} more of the candidates.")


def _families(job: Job) -> list[str]:
    usable = Member.families(job)
    if unusable := [name for name in job.options.member if name.lower() not in usable]:
        raise MltkError(f"--member takes {' or '.join(usable)} for this data, not {unusable[0]!r}.")
    return [name.lower() for name in job.options.member] or usable
