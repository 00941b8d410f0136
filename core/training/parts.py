"""Another family as a part of this one's model: how it is built, and fitted on the job's folds."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mltk.core import registry
from mltk.core.contract.family import Family, load_family
from mltk.core.contract.head import Head
from mltk.core.contract.kind import KINDS
from mltk.core.data.dataset import Dataset
from mltk.core.errors import MltkError, notice
from mltk.core.files import temporary_folder
from mltk.core.options import override
from mltk.core.runs.config import parse_options
from mltk.core.settings import Training
from mltk.core.training.job import Job
from mltk.core.training.scoring import network_outputs
from mltk.core.training.setup import run_job


@dataclass(frozen=True)
class Problem:
    """What a part needs of a job. Unlike the job, it can be sent to another process."""

    shape: Any
    head: Head
    train: Dataset
    valid: Dataset
    device: torch.device
    seed: int
    held_out: tuple[Tensor, ...]
    repeats: float
    choices: Mapping[str, Any] | None  # In a refit: what validation chose the first time.

    @staticmethod
    def of(job: Job) -> "Problem":
        data = job.shape, job.head, job.train, job.valid
        choices = job.choices if job.refitting else None
        return Problem(*data, job.device, job.seed, job.held_out, job.repeats, choices)


@dataclass(frozen=True)
class FittedPart:
    """A part after cross-validation.

    Attributes:
        models: Its networks, on the CPU, whose outputs are to be averaged.
        outputs: For the validation rows, each from a network that did not train on it.
        learnt: If the job has `repeats`, its outputs for the same rows once it has trained on them.
        choices: What validation chose for it, as in a `Job`.
    """

    models: list[nn.Module]
    outputs: Tensor
    learnt: Tensor
    choices: Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    """An installed family, with some of the flags of `mltk train` as its `options`."""

    family: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def families(job: Job) -> list[str]:
        """Return the names of the installed families that could be parts for this job."""
        names = []
        for name in registry.entries(registry.FAMILIES):
            try:
                family = load_family(name)
                described = family.description
                plain = not (described.delegate or described.head or name == job.family.name)
                plain = plain and (family.can_refit or not job.will_refit)
                if plain and Part(name).own_shape(job.shape) and job.head.task in family.heads:
                    names.append(name)
            except MltkError as error:
                notice(f"{error} Going on without it.")
        return names

    def resolve(self) -> tuple[Family, Any, dict[str, Any]]:
        """Return the family, its own options, and the values of the others."""
        family = load_family(self.family)
        values = parse_options(family, self.options)
        own = {o.name: values.pop(o.name) for o in family.own_options if o.name in values}
        return family, family.description.options(**own), values

    def own_shape(self, shape: Any) -> Any:
        """Return the shape as which it can take these examples, or None if it cannot."""
        described = load_family(self.family).description
        for kind, part in shape.parts.items():
            optional = {name for names in KINDS[kind].optional_tensors.values() for name in names}
            if kind in described.kinds and optional <= set(described.takes):
                return part
        return None

    def tensors(self, shape: Any) -> slice:
        """Return which of a batch's inputs it takes: of molecules, perhaps their table alone."""
        return slice(-len(self.own_shape(shape).axes), None)

    def build(self, shape: Any, head: Head) -> nn.Module:
        """Return the untrained network."""
        (family, options, _), shape = self.resolve(), self.own_shape(shape)
        model: nn.Module = family.call("build", options=options, shape=shape, head=head)
        return model

    def fit(self, problem: Problem, deadline: float) -> FittedPart:
        """Train it on every fold, hurried to end by the `deadline` of `time.monotonic`."""
        models, outputs, learnt = [], [], []
        head, device = problem.head, problem.device
        with temporary_folder() as folder:
            whole = self._job(problem, folder)
            jobs, size = [whole], 4 * whole.training.batch_size
            if not whole.family.description.cross_validate:
                alone = replace(whole, held_out=(), repeats=0.0)
                jobs = [replace(alone, train=train, valid=valid) for train, valid in whole.folds()]
            for number, job in enumerate(jobs):
                job = job.with_time_limit((deadline - time.monotonic()) / (len(jobs) - number))
                with torch.random.fork_rng([device] if device.type == "cuda" else []):
                    torch.manual_seed(seed := problem.seed + number)
                    run_job(job := job.for_model(self.build(job.shape, head).to(device), seed))
                if job.held_out:
                    outputs.append(torch.from_numpy(job.given_outputs[0]))
                else:
                    outputs.append(
                        torch.from_numpy(network_outputs(job.model, head, job.valid, size))
                    )
                if problem.repeats:
                    learnt.append(
                        torch.from_numpy(network_outputs(job.model, head, whole.valid, size))
                    )
                models.append(job.model.cpu().eval())
        if not torch.cat(outputs).isfinite().all():
            raise MltkError("It gives NaN or infinity.")
        familiar = torch.stack(learnt or [torch.Tensor()]).mean(0)
        return FittedPart(models, torch.cat(outputs), familiar, whole.choices)

    def _job(self, problem: Problem, folder: Path) -> Job:
        family, options, values = self.resolve()
        shape, train, valid = self.own_shape(problem.shape), problem.train, problem.valid
        if shape is not problem.shape:
            train, valid = train.select(shape.axes), valid.select(shape.axes)
        usual = family.description.training or Training()
        training = override(usual(options, shape, len(train)) if callable(usual) else usual, values)
        head, device, seed = problem.head.for_training(training), problem.device, problem.seed
        return Job(
            *(nn.Module(), options, training, shape, head, train, valid, device, seed, folder),
            family=family,
            scratch=True,
            held_out=problem.held_out,
            choices=dict(problem.choices or {}),
            repeats=problem.repeats,
            refitting=problem.choices is not None,
        )
