"""Other families as parts of one model: how an ensemble builds, fits and exports them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mltk.plugins import (
    FAMILIES,
    KINDS,
    TRACED,
    Dataset,
    Family,
    Graph,
    Head,
    Inputs,
    Job,
    LogScale,
    MltkError,
    Training,
    Weights,
    entries,
    error_summary,
    load_family,
    network_outputs,
    notice,
    override,
    parse_options,
    silenced,
    snapshot,
    temporary_folder,
    time_one_row,
)


@dataclass(frozen=True)
class Member:
    """An installed family, with some of the flags of `mltk train` as its `options`.

    With `log_scale` it learns the logarithm of the target, and a `LogScale` must follow it.
    """

    family: str
    options: Mapping[str, Any] = field(default_factory=dict)
    log_scale: bool = False

    def __str__(self) -> str:
        options = (f"{name}={value}".replace(" ", "") for name, value in self.options.items())
        return " ".join([self.family, *options, *["(log scale)"] * self.log_scale])

    @staticmethod
    def families(job: Job) -> list[str]:
        """Return the names of the installed families that could be members for this job."""
        names = []
        for name in entries(FAMILIES):
            try:
                family = load_family(name)
                described = family.description
                plain = not (described.delegate or described.head or name == job.family.name)
                plain = plain and (family.can_refit or not job.will_refit)
                if plain and _shape_for(family, job.shape) and job.head.task in family.heads:
                    names.append(name)
            except MltkError as error:
                notice(f"{error} Going on without it.")
        return names

    def tensors(self, shape: Any) -> slice:
        """Return which of a batch's inputs it takes: of molecules, perhaps their table alone."""
        return slice(-len(_shape_for(load_family(self.family), shape).axes), None)

    def build(self, shape: Any, head: Head) -> nn.Module:
        """Return the untrained network."""
        family, options, _ = self._resolve()
        shape = _shape_for(family, shape)
        model: nn.Module = family.call("build", options=options, shape=shape, head=head)
        return model

    def export(
        self, models: Sequence[nn.Module], example: Mapping[str, Tensor], shape: Any, head: Head
    ) -> list[Graph]:
        """Return the graph that the family makes of each of these networks."""
        return [self._convert(model, example, shape, head) for model in models]

    def _convert(
        self, model: nn.Module, example: Mapping[str, Tensor], shape: Any, head: Head
    ) -> Graph:
        family, options, _ = self._resolve()
        shape = _shape_for(family, shape)
        example = _example(shape, list(example.values()))
        result = family.call(
            "export",
            model=model,
            example=example,
            options=options,
            export_options=family.description.export_options(),
            shape=shape,
            head=head,
        )
        graphs: Sequence[Graph] = result if isinstance(result, list | tuple) else [result]
        return next(graph for graph in graphs if graph.name == "model")

    def _resolve(self) -> tuple[Family, Any, dict[str, Any]]:
        """Return the family, its own options, and the values of the others."""
        family = load_family(self.family)
        values = parse_options(family, self.options)
        own = {o.name: values.pop(o.name) for o in family.own_options if o.name in values}
        return family, family.description.options(**own), values


def _shape_for(family: Family, shape: Any) -> Any:
    """Return the shape as which a family can take these examples, or None if it cannot."""
    described = family.description
    for kind, part in shape.parts.items():
        optional = {name for names in KINDS[kind].optional_tensors.values() for name in names}
        if kind in described.kinds and optional <= set(described.takes):
            return part
    return None


def _example(shape: Any, tensors: Sequence[Tensor]) -> Inputs:
    """Return the last tensors, as many as the shape has, with their names and free axes."""
    example = Inputs(zip(shape.axes, tensors[-len(shape.axes) :], strict=True))
    example.free = {name: (axis,) for name, axis in shape.axes.items()}
    return example


@dataclass(frozen=True)
class FittedMember:
    """A member after cross-validation. If it failed, it has an `error` and nothing else.

    Attributes:
        weights: A `state_dict` for each of its networks, whose outputs are to be averaged.
        scale_weights: That of its `LogScale`, if it has one.
        outputs: For the job's validation rows, each from a network that did not train on it.
        milliseconds: What its exported networks take for one row, on one thread.
        learnt: If the job has `repeats`, its outputs for the same rows once it has trained on them.
        choices: What validation chose for it, as in a `Job`.
    """

    member: Member
    weights: tuple[Weights, ...] = ()
    scale_weights: Weights = field(default_factory=dict)
    outputs: Tensor = field(default_factory=torch.Tensor)
    seconds: float = 0
    milliseconds: float = 0
    error: str | None = None
    learnt: Tensor = field(default_factory=torch.Tensor)
    choices: Mapping[str, Any] = field(default_factory=dict)


class Problem(NamedTuple):
    """What members need of a job. Unlike the job, it can be sent to another process."""

    shape: Any
    head: Head
    train: Dataset
    valid: Dataset
    device: torch.device
    seed: int
    held_out: tuple[Tensor, ...]
    repeats: float
    choices: Mapping[str, Mapping[str, Any]] | None  # In a refit: each member's, by its name.

    @staticmethod
    def of(job: Job) -> "Problem":
        data = job.shape, job.head, job.train, job.valid
        choices = job.choices if job.refitting else None
        return Problem(*data, job.device, job.seed, job.held_out, job.repeats, choices)


def fit_member(member: Member, problem: Problem, deadline: float) -> FittedMember:
    """Train a member on every fold, hurried to end by the `deadline` of `time.monotonic`."""
    began = time.monotonic()
    try:
        with silenced(), temporary_folder() as folder:
            fitted = _fit(member, problem, deadline, folder)
    except Exception as error:  # A plugin may fail in any way, and the others go on.
        cause = str(error) if isinstance(error, MltkError) else error_summary(error)
        return FittedMember(member, error=cause)
    return replace(fitted, seconds=time.monotonic() - began)


def _fit(member: Member, problem: Problem, deadline: float, folder: Path) -> FittedMember:
    family, options, values = member._resolve()
    if (own_shape := _shape_for(family, problem.shape)) is not problem.shape:
        train, valid = (data.select(own_shape.axes) for data in (problem.train, problem.valid))
        problem = problem._replace(shape=own_shape, train=train, valid=valid)
    shape, head, train, valid, device, seed, held_out, repeats, choices = problem
    if scale := LogScale.fit(head, train, skewed=bool(choices)) if member.log_scale else None:
        train, valid = scale.encode(train), scale.encode(valid)
    usual = family.description.training or Training()
    training = override(usual(options, shape, len(train)) if callable(usual) else usual, values)
    whole = Job(
        *(nn.Module(), options, training, shape, head.for_training(training), train, valid),
        *(device, seed, folder, family),
        scratch=True,
        held_out=held_out,
        choices=dict(choices[str(member)]) if choices else {},
        repeats=repeats,
        refitting=bool(choices),
    )
    jobs = [whole]
    if not family.description.cross_validate:
        jobs = [
            replace(whole, train=t, valid=v, held_out=(), repeats=0.0) for t, v in whole.folds()
        ]

    models, outputs, learnt = [], [], []
    for number, job in enumerate(jobs):
        job = job.with_time_limit((deadline - time.monotonic()) / (len(jobs) - number))
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed + number)
            job = job.for_model(member.build(shape, head).to(device), seed + number)
            family.call("train", job=job)
        if job.held_out:
            outputs.append(torch.from_numpy(job.given_outputs[0]))
        else:
            own = network_outputs(job.model, head, job.valid, 4 * training.batch_size)
            outputs.append(torch.from_numpy(own))
        if repeats:
            own = network_outputs(job.model, head, valid, 4 * training.batch_size)
            learnt.append(torch.from_numpy(own))
        models.append(job.model.cpu().eval())
    joined, familiar = torch.cat(outputs), torch.stack(learnt or [torch.Tensor()]).mean(0)
    if not joined.isfinite().all():
        raise MltkError("It gives NaN or infinity.")
    if scale:
        scale.cpu().calibrate(joined, problem.valid.target.cpu())
        joined, familiar = scale(joined), scale(familiar)
    return FittedMember(
        member,
        tuple(map(snapshot, models)),
        snapshot(scale) if scale else {},
        joined,
        milliseconds=len(models) * _milliseconds(member, models[0], problem),
        learnt=familiar,
        choices=whole.choices,
    )


def _milliseconds(member: Member, model: nn.Module, problem: Problem) -> float:
    """Time one exported network. That also finds, while it can be left out, one that cannot be."""
    valid = problem.valid.to(torch.device("cpu"))
    example = _example(problem.shape, valid.batch(torch.arange(TRACED) % len(valid)).inputs)
    proto = member.export([model], example, problem.shape, problem.head)[0].proto
    names = [value.name for value in proto.graph.input]
    batches = (valid.batch([row % len(valid)]).inputs for row in range(64))
    rows = [{n: t.numpy() for n, t in zip(names, batch, strict=True)} for batch in batches]
    return time_one_row(proto.SerializeToString(), rows)
