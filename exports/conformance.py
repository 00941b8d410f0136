"""Tests a family against the contract: `mltk check`, and `assert_conforms` for pytest."""

import functools
import logging
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mltk.core import hookspecs, runs
from mltk.core.errors import MltkError, gist
from mltk.core.family import Family, load_family
from mltk.core.options import override
from mltk.core.sessions import Session
from mltk.core.trained import PathLike, Trained, build, load_trained
from mltk.core.training.pipeline import run_request
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import Request, settle
from mltk.exports import verify
from mltk.exports.assemble import Assembly

_EPOCHS = 8


@dataclass(frozen=True)
class Finding:
    """The result of one check. `problem` says what to change, or is None if it passed."""

    kind: str
    task: str
    check: str
    problem: str | None


def assert_conforms(family: str, *, plugin: PathLike | None = None, **options: Any) -> None:
    """Raise an AssertionError that lists whatever `mltk check FAMILY` would find.

    `plugin` names a file that holds the family. `options` are those of `mltk.train`; a `task`
    among them narrows the check to that task.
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
    tasks = [options["task"]] if options.get("task") else family.description.tasks
    for kind in family.description.kinds:
        for task in tasks:
            with tempfile.TemporaryDirectory(prefix="mltk-check-") as folder:
                case = _Case(family, {**options, "kind": kind, "task": task}, Path(folder))
                for name, step, vital in case.steps():
                    problem = _attempt(step, family)
                    yield Finding(kind, task, name, problem)
                    if problem and vital:
                        break


def _attempt(step: Callable[[], object], family: Family) -> str | None:
    try:
        with _hushed():
            step()
    except MltkError as error:
        return str(error)
    except Exception as error:
        home = Path(getattr(family.module, "__file__", "") or ".")
        home = home.parent if home.name == "__init__.py" else home
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(home)] or frames
        return f"{gist(error)} (in {own[-1].name}, {own[-1].filename}, line {own[-1].lineno})"
    return None


@contextmanager
def _hushed() -> Iterator[None]:
    log = logging.getLogger("mltk")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class _Case:
    """One kind and task of one family, on its example."""

    def __init__(self, family: Family, options: dict[str, Any], folder: Path) -> None:
        short = {"epochs": _EPOCHS} if family.description.training else {}
        self.family, self.folder = family, folder
        self.options = {**short, "device": "cpu", **options}

    @functools.cached_property
    def request(self) -> Request:
        return settle(self.family, self.options, None)

    def steps(self) -> list[tuple[str, Callable[[], object], bool]]:
        """Each check's name, its function, and whether those after it need it to pass."""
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

    @functools.cached_property
    def untrained(self) -> torch.nn.Module:
        options = override(self.family.description.options(), self.request.values)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.prepared.problem.seed)
            return build(self.family, options, self.prepared.blueprint).eval()

    @functools.cached_property
    def run(self) -> runs.Run:
        return run_request(self.family, self.request, self.folder / "first")

    @functools.cached_property
    def trained(self) -> Trained:
        return load_trained(self.run, self.family.entry.file)

    @functools.cached_property
    def sessions(self) -> list[tuple[verify.Trial, Session]]:
        assembly = Assembly(self.trained)
        trials = [assembly.whole(self.trained.blueprint.head), *assembly.others().values()]
        return [(trial, verify.open_graph(trial.proto)) for trial in trials]

    def _outputs(self, model: torch.nn.Module, part: str) -> torch.Tensor:
        data = self.prepared.datasets[part]
        with torch.no_grad():
            outputs: torch.Tensor = model(*data.batch(range(len(data))).inputs)
        return outputs

    def builds(self) -> None:
        model = self.untrained
        wanted = (len(self.prepared.datasets["valid"]), self.prepared.blueprint.head.outputs)
        try:
            outputs = self._outputs(model, "valid")
        except RuntimeError as error:
            if "is invalid for input of size" in str(error):
                raise MltkError(f"{gist(error)}. {verify.FROZEN}") from error
            raise
        found = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        if found != list(wanted):
            raise MltkError(
                f"In evaluation mode the network gives {found} and not [batch, head.outputs], "
                f"here {list(wanted)}. Make the last layer head.outputs wide."
            )
        if (outputs >= 0).all() and outputs.sum(1).allclose(torch.tensor(1.0), atol=1e-4):
            raise MltkError("The network ends in a softmax. Return logits; the head adds its own.")

    def loss_falls(self) -> None:
        head, target = self.prepared.blueprint.head, self.prepared.datasets["train"].target
        before, after = (
            float(head.loss(self._outputs(model, "train"), target))
            for model in (self.untrained, self.trained.model)
        )
        if not after < 0.95 * before:
            raise MltkError(
                f"The loss on the training examples went from {before:.4g} to {after:.4g}. "
                "See that "
                "mltk_train changes job.model, that nothing is detached, "
                "and that the learning rate suits."
            )

    def seed_repeats(self) -> None:
        again = run_request(self.family, self.request, self.folder / "second")
        if len({(run.path / runs.WEIGHTS).read_bytes() for run in (self.run, again)}) > 1:
            raise MltkError(
                "Two runs with one seed gave different weights. Draw random numbers from torch's "
                "global generator, or from one that is seeded with job.seed."
            )

    def answers_repeat(self) -> None:
        first, second = (self._outputs(self.trained.model, "valid") for _ in range(2))
        if not torch.allclose(first, second, atol=1e-6):
            raise MltkError(verify.UNREPEATABLE)

    def reloads(self) -> None:
        stored = runs.read_arrays(self.run.path / runs.VALIDATION)["outputs"]
        if not np.allclose(
            self._outputs(self.trained.model, "valid"), stored, rtol=1e-4, atol=1e-4
        ):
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
