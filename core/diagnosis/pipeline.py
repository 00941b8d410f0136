"""`mltk.diagnose`: one verdict on a run, its evidence, and what to try next."""

import shlex
import time
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import torch

from mltk.core import runs
from mltk.core.config import read_config
from mltk.core.diagnosis import trials
from mltk.core.diagnosis.certainty import certainty
from mltk.core.diagnosis.curvature import where_it_stopped
from mltk.core.diagnosis.experiments import losses
from mltk.core.diagnosis.features import Features, shift
from mltk.core.diagnosis.flow import gradient_flow
from mltk.core.diagnosis.verdict import Evidence, Verdict, is_worse_on_test, walk
from mltk.core.errors import MltkError, hushed, notice
from mltk.core.options import as_flags
from mltk.core.readers.tables import Data
from mltk.core.report import page
from mltk.core.trained import PathLike, Trained, load_trained
from mltk.core.training.job import Job
from mltk.core.training.reopening import exists, reopen
from mltk.core.training.request import Request
from mltk.core.training.starting import new_job


def diagnose(
    run: PathLike | None = None,
    *,
    test: Data | None = None,
    data: Data | None = None,
    epsilon: float = 0.01,
    plugin: PathLike | None = None,
) -> dict[str, Any]:
    """Find why a run is poor, within twice its training time or a minute. docs/diagnosis.md has
    the keys of the result, which is also added to the run's report.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        test: Examples as the model will meet them, with their targets. By default, the run's.
        data: What the run was trained on, if it has moved or was in memory.
        epsilon: The margin of an error rate for which to say how many examples it takes.
        plugin: The Python file that holds the family, if the run was trained with one.
    """
    if not 0 < epsilon < 1:
        raise MltkError(f"--epsilon takes a number between 0 and 1, not {epsilon}.")
    began, trained = time.monotonic(), load_trained(run, plugin)
    if run is None:
        notice(f"Diagnosing the newest run, {trained.path}.")
    start, finish = (datetime.fromisoformat(trained.record[key]) for key in ("started", "finished"))
    history = runs.Run(trained.path).history
    spent = min(
        (finish - start).total_seconds(),
        10 + 2 * max((h.get("seconds", np.inf) for h in history), default=np.inf),
    )
    allowed = 0.8 * max(60, 2 * spent) - 3  # The rest is for starting Python, and for overruns.
    if test is None and exists(stored := read_config(trained.path / runs.CONFIG).get("test")):
        test = stored
    request, prepared = reopen(trained, data, test)
    with (
        hushed(),
        new_job(trained.family, request.values, request.kind, prepared, torch.device("cpu")) as job,
    ):
        trivial = float(losses(job, job.train, trivial=True).mean())  # Or else the untrained one.
    job = replace(job, model=trained.model)

    parts = {name: losses(job, dataset) for name, dataset in prepared.datasets.items()}
    scale = max(trivial - min(0, float(parts["train"].mean())), 1e-9)
    moved = None
    if "test" in parts:
        moved = shift(*(Features.of(job.shape, prepared.datasets[n]) for n in ("valid", "test")))
    found = Evidence(
        parts["train"], parts["valid"], parts.get("test"), scale, history, moved, prepared.strange
    )
    looped = trained.family.description.training is not None
    stopped = where_it_stopped(job, scale, 0.25 * allowed) if looped else None
    flow = gradient_flow(job) if looped else []
    looping = history[-1].get("seconds", 0) if history else 0
    tried: list[trials.Trial] = []

    def try_others() -> list[trials.Trial]:
        tried.extend(trials.trials(job, request, prepared, looping, began + allowed))
        return tried

    verdict = walk(found, try_others)
    evidence = verdict.evidence
    if verdict.name == "good" and is_worse_on_test(found) and moved and not moved["apart"]:
        evidence += " The test loss is higher, though its inputs look the same: check its targets."
    validation = runs.read_arrays(trained.path / runs.VALIDATION)
    result = {
        "verdict": verdict.name,
        "evidence": evidence,
        "next": _next(verdict, trained, job, request),
        "losses": {
            "trivial": trivial,
            **{name: float(each.mean()) for name, each in parts.items()},
        },
        "experiments": [
            {
                "model": t.role,
                "flags": as_flags(t.change),
                "train": float(t.train.mean()),
                "valid": float(t.valid.mean()),
            }
            for t in tried
        ],
        "shift": moved,
        "stopped": stopped,
        "gradient_flow": flow,
        "certainty": certainty(trained.blueprint.head, validation, max(1, len(history)), epsilon),
        "seconds": time.monotonic() - began,
    }
    page.add_diagnosis(trained.path, result)
    return result


def _next(verdict: Verdict, trained: Trained, job: Job, request: Request) -> str:
    family, paths = trained.family, request.paths
    plugin = ["--plugin", str(family.entry.file)] if family.entry.file else []
    if verdict.name == "good":
        return shlex.join(["mltk", "export", "--onnx", str(trained.path), *plugin])
    data = str(paths.get("data") or (runs.example(trained.path) if request.example else "DATA"))
    config, change = ["--config", str(trained.path / runs.CONFIG)], dict(verdict.change)
    if verdict.name == "model_bias" and not change:
        return shlex.join(["mltk", "compare", data, *config])
    if verdict.needs_data:
        data = "MORE-DATA"
    elif verdict.name == "mismatch":  # Choose the epoch, and judge, by data like that of real use.
        change = {"valid": paths.get("test", "TEST")}
    if verdict.name == "overfitting":
        smaller = family.description.smaller
        wanted = smaller(job.options, job.shape) if smaller else {}
        change = {name: v for name, v in wanted.items() if v != getattr(job.options, name)}
        if family.description.training is not None:
            least = 0.1 if job.training.optimizer == "adamw" else 1e-3
            change["weight_decay"] = float(f"{max(least, 4 * job.training.weight_decay):.3g}")
        data = data if change else "MORE-DATA"
    return shlex.join(["mltk", "train", family.name, data, *plugin, *config, *as_flags(change)])
