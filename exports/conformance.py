"""Tests a family against the contract: `mltk check`, and `assert_conforms` for pytest."""

import functools
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mltk.core import hookspecs, registry, runs
from mltk.core.errors import MltkError, gist, hushed
from mltk.core.family import Family, load_family
from mltk.core.kinds import KINDS
from mltk.core.options import override
from mltk.core.sessions import Session
from mltk.core.tensors import Array
from mltk.core.trained import PathLike, Trained, build, load_trained
from mltk.core.training.pipeline import run_request
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import Request, settle
from mltk.core.training.scoring import outputs_of
from mltk.exports import verify
from mltk.exports.assemble import Assembly
from mltk.exports.attention_checks import Step, attention_checks

_EPOCHS = 8
_BATCH = 256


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
    try:
        findings = list(check(load_family(family, plugin), options))
    except MltkError as error:
        raise AssertionError(str(error)) from None
    if failed := [finding for finding in findings if finding.problem]:
        raise AssertionError(
            "\n".join(f"{f.kind}, {f.task}: {f.check}: {f.problem}" for f in failed)
        )


def check(family: Family, options: Mapping[str, Any]) -> Iterator[Finding]:
    """Every check on every kind and task. Those that depend on a failed one are left."""
    if not hasattr(family.module, "MLTK_API"):
        raise MltkError(
            f"{family.entry} does not say which plugin API it was written for. "
            f"Add the line: MLTK_API = {hookspecs.API_VERSION}"
        )
    cases = [
        {"kind": kind, "task": task}
        for kind in family.description.kinds
        for task in family.tasks(KINDS[kind])
        if options.get("kind") in (None, kind) and options.get("task") in (None, task)
    ]
    if not cases:
        raise MltkError(f"The family '{family.name}' does not take that kind and task.")
    home = Path(getattr(family.module, "__file__", "") or ".")
    if str(options.get("attention")).lower() in registry.entries(registry.ATTENTION):
        yield from check_attention(options["attention"])
    for case in cases:
        with tempfile.TemporaryDirectory(prefix="mltk-check-") as folder:
            steps = _Case(family, {**options, **case}, Path(folder)).steps()
            yield from _findings(case["kind"], case["task"], steps, home)


def check_attention(name: str) -> Iterator[Finding]:
    return _findings("attention", name, attention_checks(name), Path())


def _findings(kind: str, task: str, steps: Iterable[Step], home: Path) -> Iterator[Finding]:
    for name, step, vital in steps:
        problem = _attempt(step, home)
        yield Finding(kind, task, name, problem)
        if problem and vital:
            break


def _attempt(step: Callable[[], object], home: Path) -> str | None:
    """`home` is the plugin's file. An exception is placed at its last line there."""
    try:
        with hushed():
            step()
    except MltkError as error:
        return str(error)
    except Exception as error:
        home = home.parent if home.name == "__init__.py" else home
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(home)] or frames
        return f"{gist(error)} (in {own[-1].name}, {own[-1].filename}, line {own[-1].lineno})"
    return None


class _Case:
    """One kind and task of one family, on its example."""

    def __init__(self, family: Family, options: dict[str, Any], folder: Path) -> None:
        short = {"epochs": _EPOCHS} if family.description.training else {}
        self.family, self.folder = family, folder
        self.options = {**short, "device": "cpu", **options}

    @functools.cached_property
    def request(self) -> Request:
        return settle(self.family, self.options, None)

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
    def prepared(self) -> Prepared:
        return prepare(self.family, self.request.kind, self.request.sources, self.request.values)

    @property
    def own_options(self) -> Any:
        return override(self.family.description.options(), self.request.values)

    @functools.cached_property
    def untrained(self) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.prepared.problem.seed)
            return build(self.family, self.own_options, self.prepared.blueprint).eval()

    @functools.cached_property
    def run(self) -> runs.Run:
        return run_request(self.family, self.request, self.folder / "first", report=False)

    @functools.cached_property
    def trained(self) -> Trained:
        return load_trained(self.run, self.family.entry.file)

    @functools.cached_property
    def sessions(self) -> list[tuple[verify.Trial, Session]]:
        assembly = Assembly(self.trained)
        trials = [assembly.whole(self.trained.blueprint.head), *assembly.others().values()]
        return [(trial, verify.open_graph(trial.proto)) for trial in trials]

    def _outputs(self, model: torch.nn.Module) -> Array:
        head, data = self.prepared.blueprint.head, self.prepared.datasets["valid"]
        return outputs_of(model, head, data, _BATCH)

    def _loss(self, model: torch.nn.Module) -> float:
        head, data = self.prepared.blueprint.head, self.prepared.datasets["train"]
        losses = []
        with torch.no_grad():
            for batch in data.batches(_BATCH):
                if head.has_loss:  # The family's own could fall while the answers stay as bad.
                    losses.append(head.loss(model(*batch.inputs), batch.target))
                else:
                    arguments = {"batch": batch, "head": head, "options": self.own_options}
                    losses.append(self.family.call("loss", model=model, **arguments))
        return float(torch.stack(losses).mean())

    def builds(self) -> None:
        try:
            outputs = self._outputs(self.untrained)
        except RuntimeError as error:
            if "is invalid for input of size" in str(error):
                raise MltkError(f"{gist(error)}. {verify.FROZEN}") from error
            raise
        if (outputs >= 0).all() and np.allclose(outputs.sum(1), 1, atol=1e-4):
            raise MltkError("The network ends in a softmax. Return logits; the head adds its own.")

    def loss_falls(self) -> None:
        before, after = self._loss(self.untrained), self._loss(self.trained.model)
        if not after < before - 0.05 * abs(before):
            raise MltkError(
                f"The loss on the training examples went from {before:.4g} to {after:.4g}. "
                "See that mltk_train changes job.model, that nothing is detached, "
                "and that the learning rate suits."
            )

    def seed_repeats(self) -> None:
        again = run_request(self.family, self.request, self.folder / "second", report=False)
        if len({(run.path / runs.WEIGHTS).read_bytes() for run in (self.run, again)}) > 1:
            raise MltkError(
                "Two runs with one seed gave different weights. Draw random numbers from torch's "
                "global generator, or from one that is seeded with job.seed."
            )

    def answers_repeat(self) -> None:
        first, second = (self._outputs(self.trained.model) for _ in range(2))
        if not np.allclose(first, second, atol=1e-6):
            raise MltkError(verify.UNREPEATABLE)

    def reloads(self) -> None:
        stored = runs.read_arrays(self.run.path / runs.VALIDATION)["outputs"]
        if not np.allclose(self._outputs(self.trained.model), stored, rtol=1e-4, atol=1e-4):
            raise MltkError(
                "The reloaded model answers differently. Keep every tensor that is learnt or drawn "
                "at random in a parameter or a buffer (register_buffer), not a plain attribute."
            )

    def operators(self) -> None:
        for trial, _ in self.sessions:
            verify.check_operators(trial.proto)

    def sizes(self) -> None:
        for trial, session in self.sessions:
            verify.check_sizes(trial, session)

    def neighbours(self) -> None:
        for trial, session in self.sessions:
            verify.check_neighbours(trial, session)
