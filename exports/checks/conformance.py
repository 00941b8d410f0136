"""Tests a family against the contract: `mltk check`, and `assert_conforms` for pytest."""

import functools
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mltk.core import registry
from mltk.core.contract import hookspecs
from mltk.core.contract.family import Family, load_family
from mltk.core.contract.kind import KINDS
from mltk.core.data.ragged import unnamed
from mltk.core.errors import MltkError, error_summary, silenced
from mltk.core.files import temporary_folder
from mltk.core.onnx.ports import Array
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.runs.loading import PathLike, TrainedRun, build, load_run
from mltk.core.training.config import TrainConfig, resolve_config
from mltk.core.training.job import Job
from mltk.core.training.pipeline import run_training
from mltk.core.training.prepare import PreparedData, prepare
from mltk.core.training.scoring import network_outputs
from mltk.exports.checks.attention import Step, attention_checks
from mltk.exports.onnx import verify
from mltk.exports.onnx.assemble import Assembly

_EPOCHS = 8
_BATCH = 256
_PLAIN = ("mlp", "rnn", "cnn", "gnn")


@dataclass(frozen=True)
class Finding:
    """The result of one check. `problem` says what to change, or is None if it passed."""

    kind: str
    task: str
    check: str
    problem: str | None


def assert_conforms(family: str, *, plugin: PathLike | None = None, **options: Any) -> None:
    """Raise an AssertionError that lists whatever `mltk check FAMILY` would find.

    `plugin` names a file that holds the family. `options` are those of `mltk.train`; a `kind` or
    a `task` among them narrows the check to it.
    """
    __tracebackhide__ = True
    assert_passed(lambda: check(load_family(family, plugin), options))


def assert_passed(checks: Callable[[], Iterable[Finding]]) -> None:
    __tracebackhide__ = True
    try:
        findings = list(checks())
    except MltkError as error:
        raise AssertionError(str(error)) from None
    if failed := [f"{f.kind}, {f.task}: {f.check}: {f.problem}" for f in findings if f.problem]:
        raise AssertionError("\n".join(failed))


def check(family: Family, options: Mapping[str, Any]) -> Iterator[Finding]:
    """Run every check on every kind and task. Those that depend on a failed one are left out."""
    if not hasattr(family.module, "MLTK_API"):
        raise MltkError(
            f"{family.entry} does not say which plugin API it was written for. "
            f"Add the line: MLTK_API = {hookspecs.API_VERSION}"
        )
    cases = [
        {"kind": kind, "task": task}
        for kind in family.description.kinds
        for task in (family.heads_for if "task" in options else family.tasks)(KINDS[kind])
        if options.get("kind") in (None, kind) and options.get("task") in (None, task)
    ]
    if not cases:
        raise MltkError(f"The family '{family.name}' does not take that kind and task.")
    home = Path(getattr(family.module, "__file__", "") or ".")
    if str(options.get("attention")).lower() in registry.entries(registry.ATTENTION):
        yield from check_attention(options["attention"])
    for case in cases:
        with temporary_folder() as folder:
            steps = Case(family, {**options, **case}, folder).steps()
            yield from run_steps(case["kind"], case["task"], steps, home)


def plain_families() -> list[Family]:
    """Return the families that load. Those that a head or a kind is best tried on come first."""
    families = []
    for name in sorted(registry.entries(registry.FAMILIES), key=lambda name: name not in _PLAIN):
        with suppress(MltkError):  # `mltk plugins` reports it.
            families.append(load_family(name))
    return sorted(families, key=lambda family: not family.entry.built_in)


def check_attention(name: str) -> Iterator[Finding]:
    return run_steps("attention", name, attention_checks(name), Path())


def run_steps(kind: str, task: str, steps: Iterable[Step], home: Path) -> Iterator[Finding]:
    for name, step, vital in steps:
        problem = _attempt(step, home)
        yield Finding(kind, task, name, problem)
        if problem and vital:
            break


def _attempt(step: Callable[[], object], home: Path) -> str | None:
    """Return a step's problem, if any, placed at its last line in `home`, the plugin's file."""
    try:
        with silenced():
            step()
    except MltkError as error:
        return str(error)
    except Exception as error:
        home = home.parent if home.name == "__init__.py" else home
        frames = traceback.extract_tb(error.__traceback__)
        last = ([f for f in frames if Path(f.filename).is_relative_to(home)] or frames)[-1]
        return f"{error_summary(error)} (in {last.name}, {last.filename}, line {last.lineno})"
    return None


class Case:
    """One kind and task of one family, on its example."""

    def __init__(self, family: Family, options: dict[str, Any], folder: Path) -> None:
        short = {"epochs": _EPOCHS} if family.description.training else {}
        self.family, self.folder = family, folder
        self.options = {**short, "device": "cpu", **options}

    @functools.cached_property
    def config(self) -> TrainConfig:
        return resolve_config(self.family, self.options, None)

    def steps(self) -> list[Step]:
        return [
            ("builds", self.builds, True),
            ("trains", lambda: self.run, True),
            ("the loss falls", self.loss_falls, False),
            ("a seed repeats", self.seed_repeats, False),
            ("answers repeat", self.answers_repeat, True),
            ("a saved run gives the same answers", self.reloads, False),
            ("exports", lambda: self.sessions, True),
            ("no operator races or draws at random", self.operators, False),
            ("onnxruntime agrees with torch at other sizes", self.sizes, True),
            ("an answer does not depend on its batch", self.neighbours, False),
        ]

    @functools.cached_property
    def prepared(self) -> PreparedData:
        return prepare(self.config)

    @functools.cached_property
    def untrained(self) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.prepared.task.seed)
            return build(self.config.family, self.config.options, self.prepared.spec).eval()

    @functools.cached_property
    def run(self) -> store.Run:
        return run_training(self.config, self.folder / "first", report=self._keep_outputs)

    def _keep_outputs(self, job: Job, *_: object) -> None:
        self._before_saving = self._outputs(job.model.cpu())

    @functools.cached_property
    def trained(self) -> TrainedRun:
        return load_run(self.run, self.family.entry.file)

    @functools.cached_property
    def sessions(self) -> list[tuple[verify.Candidate, Session]]:
        assembly = Assembly(self.trained)
        candidates = [assembly.whole(self.trained.spec.head), *assembly.others().values()]
        return [(candidate, verify.open_graph(candidate.proto)) for candidate in candidates]

    def _outputs(self, model: torch.nn.Module) -> Array:
        head, data = self.prepared.spec.head, self.prepared.datasets["valid"]
        return unnamed(network_outputs(model, head, data, _BATCH))

    def _loss(self, model: torch.nn.Module) -> float:
        head, data = self.prepared.head, self.prepared.datasets["train"]
        losses = []
        with torch.no_grad():
            for batch in data.batches(_BATCH):
                if head.has_loss:  # The family's own could fall while the answers stay as bad.
                    losses.append(head.loss(model(*batch.inputs), batch.target))
                else:
                    arguments = {"batch": batch, "head": head, "options": self.config.options}
                    losses.append(self.config.family.call("loss", model=model, **arguments))
        return float(torch.stack(losses).mean())

    def builds(self) -> None:
        try:
            outputs = self._outputs(self.untrained)
        except RuntimeError as error:
            if "is invalid for input of size" in str(error):
                raise MltkError(f"{error_summary(error)}. {verify.FROZEN}") from error
            raise
        if (outputs >= 0).all() and np.allclose(outputs.sum(1), 1, atol=1e-4):
            raise MltkError("The network ends in a softmax. Return logits; the head adds its own.")

    def loss_falls(self) -> None:
        if not (self.prepared.head.has_loss or "loss" in self.family.own_hooks):
            return  # It only remembers its examples.
        before, after = self._loss(self.untrained), self._loss(self.trained.model)
        if not after < before - 0.05 * abs(before):
            raise MltkError(
                f"The loss on the training examples went from {before:.4g} to {after:.4g}. "
                "See that mltk_train changes job.model, that nothing is detached, "
                "and that the learning rate suits."
            )

    def seed_repeats(self) -> None:
        if getattr(self.config.options, "max_time", None) is not None:
            return  # The clock has a say in what it learns.
        again = run_training(self.config, self.folder / "second")
        if len({(run.path / store.WEIGHTS).read_bytes() for run in (self.run, again)}) > 1:
            raise MltkError(
                "Two runs with one seed gave different weights. Draw random numbers from torch's "
                "global generator, or from one that is seeded with job.seed."
            )

    def answers_repeat(self) -> None:
        first, second = (self._outputs(self.trained.model) for _ in range(2))
        if not np.allclose(first, second, atol=1e-6):
            raise MltkError(verify.UNREPEATABLE)

    def reloads(self) -> None:
        reloaded = self._outputs(self.trained.model)
        if not np.allclose(reloaded, self._before_saving, rtol=1e-4, atol=1e-4):
            raise MltkError(
                "The reloaded model answers differently. Keep every tensor that is learnt or drawn "
                "at random in a parameter or a buffer (register_buffer), not a plain attribute."
            )

    def operators(self) -> None:
        for candidate, _ in self.sessions:
            verify.check_operators(candidate.proto)

    def sizes(self) -> None:
        for candidate, session in self.sessions:
            verify.check_sizes(candidate, session)

    def neighbours(self) -> None:
        for candidate, session in self.sessions:
            verify.check_neighbours(candidate, session)
