"""The members of an ensemble: parts that may learn on a log scale, and that are timed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from mltk.plugins import (
    Graph,
    Head,
    LogScale,
    Part,
    Problem,
    Weights,
    error_summary,
    export_part,
    silenced,
    snapshot,
    time_one_row,
)


@dataclass(frozen=True)
class Member(Part):
    """An installed family, with some of the flags of `mltk train` as its `options`.

    With `log_scale` it learns the logarithm of the target, and a `LogScale` must follow it.
    """

    log_scale: bool = False  # Whether it learns the logarithm of the target.

    def __str__(self) -> str:
        options = (f"{name}={value}".replace(" ", "") for name, value in self.options.items())
        return " ".join([self.family, *options]) + (" (log scale)" if self.log_scale else "")

    def export(
        self, models: Sequence[nn.Module], example: Mapping[str, Tensor], shape: Any, head: Head
    ) -> list[Graph]:
        """Return the graph that the family makes of each of these networks."""
        return [export_part(self, model, list(example.values()), shape, head) for model in models]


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
    seconds: float = 0  # That training took.
    milliseconds: float = 0
    error: str | None = None
    learnt: Tensor = field(default_factory=torch.Tensor)
    choices: Mapping[str, Any] = field(default_factory=dict)


def fit_member(member: Member, problem: Problem, deadline: float) -> FittedMember:
    """Train a member on every fold, hurried to end by the `deadline` of `time.monotonic`."""
    began = time.monotonic()
    try:
        with silenced():
            fitted = _fit(member, problem, deadline)
    except Exception as error:  # A plugin may fail in any way, and the others go on.
        cause = error_summary(error)
        return FittedMember(member, error=cause)
    return replace(fitted, seconds=time.monotonic() - began)


def _fit(member: Member, problem: Problem, deadline: float) -> FittedMember:
    own, scale = replace(problem, choices=problem.choices and problem.choices[str(member)]), None
    if member.log_scale:
        scale = LogScale.fit(problem.head, problem.train, skewed=bool(problem.choices))
    if scale:
        own = replace(own, train=scale.encode(own.train), valid=scale.encode(own.valid))
    part = member.fit(own, deadline)
    outputs, learnt = part.outputs, part.learnt
    if scale:
        scale.cpu().calibrate(outputs, problem.valid.target.cpu())
        outputs, learnt = scale(outputs), scale(learnt)
    return FittedMember(
        member,
        tuple(map(snapshot, part.models)),
        snapshot(scale) if scale else {},
        outputs,
        milliseconds=len(part.models) * _milliseconds(member, part.models[0], problem),
        learnt=learnt,
        choices=part.choices,
    )


def _milliseconds(member: Member, model: nn.Module, problem: Problem) -> float:
    """Time one exported network. That also finds, while it can be left out, one that cannot be."""
    valid, own = problem.valid.to(torch.device("cpu")), member.tensors(problem.shape)
    example = valid.batch(torch.arange(5) % len(valid)).inputs
    proto = export_part(member, model, example, problem.shape, problem.head).proto
    names = [value.name for value in proto.graph.input]
    batches = (valid.batch([row % len(valid)]).inputs[own] for row in range(64))
    rows = [{n: t.numpy() for n, t in zip(names, batch, strict=True)} for batch in batches]
    return time_one_row(proto.SerializeToString(), rows)
