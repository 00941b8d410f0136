"""Runs the trials of `mltk tune`."""

import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import optuna
import torch
from optuna.trial import TrialState

from mltk.core.analysis.experiments import experiment
from mltk.core.analysis.tuning.space import Space, suggest
from mltk.core.errors import MltkError, inform
from mltk.core.options import as_flags
from mltk.core.runs.config import parse_options
from mltk.core.settings import Training
from mltk.core.training.config import TrainConfig
from mltk.core.training.devices import torch_device
from mltk.core.training.job import Job
from mltk.core.training.loop import mean_loss
from mltk.core.training.prepare import PreparedData


@dataclass(frozen=True)
class Search:
    config: TrainConfig
    prepared: PreparedData
    space: Space
    study: optuna.Study
    seconds_a_trial: float

    def run(self, deadline: float, trials: int | None) -> dict[str, Any]:
        """Return the best options. The first trial is of the defaults, so they are never worse."""
        if self.study.trials:
            inform(f"Going on after trial {len(self.study.trials)}.")
        inform(f"{'trial':>5} {'loss':>8} {'best':>8} {'seconds':>8}  options")
        for _ in range(trials) if trials else itertools.count():
            if not self._completed():
                self._try(self.study.ask(), {}, math.inf)
                continue
            # The best is trained once more, which takes what it took before.
            until = deadline - self.study.best_trial.user_attrs["seconds"]
            if time.monotonic() >= until:
                break
            self._try(trial := self.study.ask(), suggest(trial, self.space), until)
        best: dict[str, Any] = self.study.best_trial.user_attrs["options"]
        return best

    def _completed(self) -> bool:
        return bool(self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))

    def _try(self, trial: optuna.Trial, values: dict[str, Any], until: float) -> None:
        def observe(line: Mapping[str, float]) -> None:
            if "valid_loss" in line:
                trial.report(line["valid_loss"], int(line["epoch"]))
            if time.monotonic() > until or trial.should_prune():
                raise optuna.TrialPruned

        family, began, flags = self.config.family, time.monotonic(), as_flags(values)
        hurried = values
        if family.description.training is not None or hasattr(self.config.options, "max_time"):
            hurried = values | {"max_time": float(f"{self.seconds_a_trial:.3g}")}
        try:
            config = self.config.updated(parse_options(family, hurried))
            device = torch_device(config.values.get("device", "auto"))
            loss = _validation_loss(experiment(config, self.prepared, device, observe))
            if not math.isfinite(loss):
                raise MltkError("The validation loss is NaN or infinite.")
        except optuna.TrialPruned:
            self.study.tell(trial, state=TrialState.PRUNED)
            result = "pruned"
        except MltkError as error:  # It diverged, or its options do not go together.
            self.study.tell(trial, state=TrialState.FAIL)
            if not self._completed():
                raise
            result, flags = "failed", [*flags, f"({error})"]
        else:
            trial.set_user_attr("seconds", seconds := time.monotonic() - began)
            # A limit that was nowhere near would only keep the run from being repeatable.
            trial.set_user_attr(
                "options", hurried if seconds > self.seconds_a_trial / 2 else values
            )
            self.study.tell(trial, loss)
            result = f"{loss:.4f}"
        inform(
            f"{trial.number + 1:5} {result:>8} {self.study.best_value:8.4f} "
            f"{time.monotonic() - began:8.1f}  {' '.join(flags) or 'the defaults'}"
        )


def _validation_loss(job: Job) -> float:
    """Return the head's loss with no smoothing or, for a head that has none, the family's."""
    head = job.head.for_training(Training())
    if head.scorer.pooled and job.history:  # Training has judged its epochs as well as can be.
        return min(line["valid_loss"] for line in job.history)
    if head.output_names or not head.has_loss:
        return mean_loss(job, job.valid)
    if job.held_out:
        return float(head.loss(torch.from_numpy(job.given_outputs[0]), job.valid.target.cpu()))
    batches = job.valid.batches(4 * job.training.batch_size)
    return float(head.loss(*head.layout.gather(job.model, batches)))
