"""`mltk.diagnose`: one verdict on a run, its evidence, and what to try next."""

import time
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import torch

from mltk.core.analysis.diagnosis import trials
from mltk.core.analysis.diagnosis.confidence import confidence_interval
from mltk.core.analysis.diagnosis.curvature import where_it_stopped
from mltk.core.analysis.diagnosis.gradient_flow import gradient_flow
from mltk.core.analysis.diagnosis.shift import Features, shift
from mltk.core.analysis.diagnosis.verdict import Evidence, Verdict, decide, is_worse_on_test
from mltk.core.analysis.experiments import losses
from mltk.core.analysis.outliers import outliers
from mltk.core.analysis.report import page
from mltk.core.arguments import checked
from mltk.core.contract.head import Supervised, scored
from mltk.core.errors import MltkError, command_line, notice, silenced
from mltk.core.io.tables import Data
from mltk.core.options import as_flags
from mltk.core.runs import store
from mltk.core.runs.config import read_config
from mltk.core.runs.loading import PathLike, Plugin, TrainedRun, load_run
from mltk.core.scoring.uncertainty import against_baseline
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.reopen import exists, reopen
from mltk.core.training.setup import new_job


@checked
def diagnose(
    run: PathLike | None = None,
    *,
    test: Data | None = None,
    test_table: str | None = None,
    data: Data | None = None,
    epsilon: float = 0.01,
    plugin: Plugin | None = None,
) -> dict[str, Any]:
    """Find why a run is poor, within twice its training time or a minute.

    The result is also added to the run's report. It has `verdict`, `evidence`, `next`, `losses`,
    `experiments`, `shift`, `outliers`, `baseline`, `importance`, `stopped`, `gradient_flow`,
    `certainty` and `seconds`.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        test: Examples as the model will meet them, with their targets. By default, the run's.
        test_table: Their table or sheet, in `test` or else in the run's data.
        data: What the run was trained on, if it has moved or was in memory.
        epsilon: The margin of an error rate for which to say how many examples it takes.
        plugin: The Python file that holds the family, if the run was trained with one.
    """
    if not 0 < epsilon < 1:
        raise MltkError(f"--epsilon takes a number between 0 and 1, not {epsilon}.")
    began, trained = time.monotonic(), load_run(run, plugin)
    if run is None:
        notice(f"Diagnosing the newest run, {trained.path}.")
    if not trained.spec.head.diagnosable:
        raise MltkError(
            f"diagnose goes by the losses of single answers, which say little of the task "
            f"'{trained.spec.head.task}'. Look at {trained.path / 'report.html'}, and at the "
            "examples in the file of mistakes beside it."
        )
    start, finish = (datetime.fromisoformat(trained.record[key]) for key in ("started", "finished"))
    history = store.Run(trained.path).history
    in_loop = max((line.get("seconds", np.inf) for line in history), default=np.inf)
    spent = min((finish - start).total_seconds(), 10 + 2 * in_loop)
    allowed = 0.8 * max(60, 2 * spent) - 3  # The rest is for starting Python, and for overruns.
    stored = read_config(trained.path / store.CONFIG)
    if test is None and not test_table and ("test" not in stored or exists(stored["test"])):
        test, test_table = stored.get("test"), stored.get("test_table")
    config, prepared = reopen(trained, data, test, test_table)
    validation = store.read_arrays(trained.path / store.VALIDATION)
    with silenced():
        with new_job(config, prepared, torch.device("cpu")) as job:
            baseline = float(losses(job, job.train, baseline=True).mean())  # Or the untrained one.
            trivial = losses(job, job.valid, baseline=True)
        rivals, fair = job, prepared
        if trained.record.get("refitted") and prepared.task.order:
            # The run's preprocessor has learnt from the validation rows, so rivals get their own.
            _, fair = reopen(trained, data, test, test_table, anew=True)
            with new_job(config, fair, torch.device("cpu")) as rivals:
                pass
    job = replace(job, model=trained.model)
    if len(validation["outputs"]) == len(prepared.valid):
        job = replace(job, given_outputs=[validation["outputs"]])
    elif prepared.split.folds or trained.record.get("refitted"):
        raise MltkError(
            "The data is not what the run had, so it cannot judge it. Name that with --data."
        )

    datasets = prepared.datasets | {"valid": job.valid}
    parts = {name: losses(job, data) for name, data in datasets.items() if name != "calibration"}
    scale = max(baseline - min(0, float(parts["train"].mean())), 1e-9)
    moved = None
    if "test" in parts:
        known, new = (fair.datasets[name] for name in ("valid", "test"))
        moved = shift(
            Features.of(fair.spec.inspector, known), Features.of(fair.spec.inspector, new)
        )
    head, looping = trained.spec.head, history[-1].get("seconds", 0) if history else 0
    few, scorer = outliers(head, validation, prepared.valid.table.rows), scored(head, validation)
    cut = trained.record.get("out_of_time") or looping >= job.max_time
    measured = Evidence(
        parts["train"],
        parts["valid"],
        parts.get("test"),
        scale,
        history,
        moved,
        prepared.split.unknown_share,
        few,
        trivial,
        against_baseline(scorer) if isinstance(head, Supervised) else None,
        any(trained.record.get("importance", {}).values()),
        job.max_time if cut else None,
    )
    looped = trained.family.description.training is not None
    stopped = where_it_stopped(job, scale, 0.25 * allowed) if looped else None
    flow = gradient_flow(job) if looped else []
    tried: list[trials.Trial] = []

    def try_others() -> list[trials.Trial]:
        if not tried:
            tried.extend(trials.trials(rivals, config, fair, looping, began + allowed))
        return tried

    verdict = decide(measured, try_others)
    evidence = verdict.evidence
    if verdict.name == "good" and is_worse_on_test(measured) and moved and not moved["apart"]:
        evidence += " The test loss is higher, though its inputs look the same: check its targets."
    mean_losses = {name: float(each.mean()) for name, each in parts.items()}
    models = max(1, len(history))  # Each epoch's was compared on the validation examples.
    result = {
        "verdict": verdict.name,
        "evidence": evidence,
        "next": _next(verdict, trained, job, config),
        "losses": {"trivial": baseline, "trivial_valid": float(trivial.mean()), **mean_losses},
        "experiments": [trial.to_json() for trial in tried],
        "shift": moved,
        "outliers": few,
        "baseline": measured.over_baseline,
        "importance": trained.record.get("importance"),
        "stopped": stopped,
        "gradient_flow": flow,
        "certainty": confidence_interval(scorer, models, epsilon),
        "seconds": time.monotonic() - began,
    }
    with store.adding_to(trained.path, trained.record):
        page.add_diagnosis(trained.path, result)
    return result


def _next(verdict: Verdict, trained: TrainedRun, job: Job, config: TrainConfig) -> str:
    family, paths = trained.family, config.paths
    plugin = ["--plugin", str(family.entry.file)] if family.entry.file else []
    if verdict.name == "good" and (trained.path / store.MODEL).exists():
        return command_line("mltk", "serve", str(trained.path))
    if verdict.name == "good":
        return command_line("mltk", "export", "--onnx", str(trained.path), *plugin)
    data = str(paths.get("data") or (store.example(trained.path) if config.example else "DATA"))
    again, change = ["--config", str(trained.path / store.CONFIG)], dict(verdict.change)
    if verdict.name in ("model_bias", "unclear") and not change:
        if isinstance(trained.spec.head, Supervised):
            return command_line("mltk", "compare", data, *again)
        change = trials.resized(job, family.description.larger)  # With no target, none compares.
        data = data if change else "MORE-DATA"
    if verdict.needs_data:
        data = "MORE-DATA"
    elif verdict.name == "mismatch":  # Choose the epoch, and judge, by data like that of real use.
        change = {"valid": paths.get("test", "TEST")}
        if table := config.values.get("test_table"):
            change["valid_table"] = table
    elif verdict.name == "outliers":  # Another seed draws other validation rows, if any are drawn.
        change = {"valid": "CHECKED-DATA"} if "valid" in paths else {"seed": job.seed + 1}
    if verdict.name == "overfitting":
        change = trials.resized(job, family.description.smaller)
        if family.description.training is not None:
            least = 0.1 if job.training.optimizer == "adamw" else 1e-3
            change["weight_decay"] = float(f"{max(least, 4 * job.training.weight_decay):.3g}")
        data = data if change else "MORE-DATA"
    return command_line("mltk", "train", family.name, data, *plugin, *again, *as_flags(change))
