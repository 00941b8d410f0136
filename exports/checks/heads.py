"""Tests a head: `mltk check --head`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from mltk.core import registry
from mltk.core.analysis.diagnosis.confidence import confidence_interval
from mltk.core.analysis.report import findings
from mltk.core.contract.family import load_family
from mltk.core.contract.head import scored
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import load_head
from mltk.core.errors import MltkError
from mltk.core.files import temporary_folder
from mltk.core.runs import store
from mltk.core.runs.spec import read_head
from mltk.core.training.setup import new_job
from mltk.exports.checks.attention import Step
from mltk.exports.checks.conformance import Case, Finding, run_steps

_PLAIN = ("mlp", "rnn", "cnn", "gnn")  # The families that a head is best checked with.


def check_head(task: str) -> Iterator[Finding]:
    """Check a head with a built-in family, on the first kind of data that it takes."""
    head = load_head(task)
    entries = registry.entries(registry.FAMILIES)
    families = [load_family(name) for name, entry in entries.items() if entry.built_in]
    for kind in KINDS.values():
        of_kind = (family for family in families if kind.name in family.description.kinds)
        if able := [family for family in of_kind if task in family.heads_for(kind)]:
            family = min(able, key=lambda f: f.name not in _PLAIN)
            with temporary_folder() as folder:
                case = _HeadCase(family, {"kind": kind.name, "task": task}, folder)
                yield from run_steps(kind.name, task, case.steps(), Path(inspect.getfile(head)))
            return
    raise MltkError(f"No built-in family takes the task '{task}'. Check your own with --task.")


class _HeadCase(Case):
    def steps(self) -> list[Step]:
        return [
            ("the head is stored whole", self.head_is_stored, True),
            *super().steps(),
            ("its outputs are described", self.outputs_are_described, False),
            ("the report can show it", self.report_shows, False),
        ]

    def head_is_stored(self) -> None:
        spec = self.prepared.spec
        if read_head(json.loads(json.dumps(spec.to_json()))) != spec.head:
            raise MltkError(
                "The head changes when stored. Give it typed fields that JSON can hold."
            )

    def outputs_are_described(self) -> None:
        candidate, session = self.sessions[0]
        feeds = candidate.take(np.arange(candidate.count))
        answers = candidate.rows(feeds, session.run(feeds))
        for output in self.trained.spec.head.describe():
            wanted = (len(output.labels),) if output.labels else ()
            if output.name not in answers or answers[output.name].shape[1:] != wanted:
                raise MltkError(
                    f"`describe` says that '{output.name}' has the shape {['batch', *wanted]}, "
                    "and the file has no such output."
                )

    def report_shows(self) -> None:
        validation = store.read_arrays(self.run.path / store.VALIDATION)
        scorer = scored(self.trained.spec.head, validation)
        list(findings.figures(scorer))
        with new_job(self.config, self.prepared, torch.device("cpu")) as job:
            findings.measure_importance(job, self.prepared, validation)
        list(findings.tables(scorer, "RUN"))
        list(findings.outlying(self.prepared, validation))
        findings.mistakes(self.prepared, scorer)
        confidence_interval(scorer, 1, 0.01)
