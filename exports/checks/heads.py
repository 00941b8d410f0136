"""Tests a head: `mltk check --head`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from mltk.core.analysis.diagnosis.confidence import confidence_interval
from mltk.core.analysis.report import findings
from mltk.core.contract.head import scored
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import load_head
from mltk.core.errors import MltkError
from mltk.core.files import temporary_folder
from mltk.core.runs import store
from mltk.core.runs.spec import read_head
from mltk.core.training.setup import new_job
from mltk.exports.checks.attention import Step
from mltk.exports.checks.conformance import Case, Finding, plain_families, run_steps


def check_head(task: str) -> Iterator[Finding]:
    """Check a head with a plain family, on the first kind of data that it takes."""
    head, families = load_head(task), plain_families()
    for kind in KINDS.values():
        able = (f for f in families if kind.name in f.kinds and task in f.heads_for(kind))
        if family := next(able, None):
            with temporary_folder() as folder:
                case = _HeadCase(family, {"kind": kind.name, "task": task}, folder)
                yield from run_steps(kind.name, task, case.steps(), Path(inspect.getfile(head)))
            return
    raise MltkError(f"No installed family takes the task '{task}'. Check your own with --task.")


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
