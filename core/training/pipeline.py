"""Trains a resolved config, and writes the run folder."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mltk.core import files
from mltk.core.contract.types import Example
from mltk.core.errors import MltkError, inform, notice
from mltk.core.onnx.ports import Feeds
from mltk.core.options import override
from mltk.core.runs import lifecycle, store
from mltk.core.runs.config import SOURCES, START, config_text
from mltk.core.runs.spec import ModelSpec, read_spec
from mltk.core.settings import ReadOptions, TaskOptions
from mltk.core.training.config import TrainConfig
from mltk.core.training.devices import torch_device
from mltk.core.training.distillation import Distillation, Measure
from mltk.core.training.distributed import World
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData, prepare, prepare_held
from mltk.core.training.refitting import FIRST_SHARE, has_rows_to_learn, refit
from mltk.core.training.scoring import familiar_outputs, score
from mltk.core.training.setup import new_job, run_job
from mltk.core.training.unused import check_options_are_used
from mltk.core.training.validation.plan import SplitPlan
from mltk.core.training.weights import snapshot

_SMALL_SET = 20_000  # Examples.
_LEAST_SHARE = 0.15  # Of --max-time, which a family gets however long its inputs took to encode.
# Is given the fit that was validated, and returns what it found that the record is to keep.
Report = Callable[
    [Job, PreparedData, Feeds, Mapping[str, Any], Mapping[str, Any]], Mapping[str, Any] | None
]


def run_training(
    config: TrainConfig,
    folder: Path | None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    refuse_unused: bool = False,
    world: World | None = None,
    report: Report | None = None,
    prefix: str | None = None,
    measure: Measure | None = None,
) -> store.Run:
    """Train into `folder`, or else into a new one named for `prefix` or the family.

    A family that can is fitted again on all the rows if the latest validated. A model that
    `measure` finds too slow for `--max-latency` teaches a faster one, which takes its place.
    """
    family, world = config.family, world or World()
    if world.size > 1 and family.description.training is None:
        raise MltkError(
            f"'{family.name}' is fitted without the training loop, so it cannot be split between "
            "processes. Train without torchrun."
        )
    device = torch_device(
        config.values.get("device", "auto"), world.local if world.size > 1 else None
    )
    started = time.monotonic()
    prepared = _prepare_together(config, world, folder if resume else None)
    with new_job(config, prepared, device) as job:
        if refuse_unused:
            check_options_are_used(config, prepared, job)
        size = sum(parameter.numel() for parameter in job.model.parameters())
        where = "the CPU" if device.type == "cpu" else torch.cuda.get_device_name(device)
        many = f", in {world.size} processes" * (world.size > 1)
        inform(f"Training {family.name}{f' ({size:,} parameters)' * (size > 0)} on {where}{many}.")
        if prepared.task.keep_rare:
            notice(
                "With --keep-rare, the exported file holds values that only one row may have, and "
                "that row's target may be worked out from it. Guard it as you do the data."
            )
        if config.start:
            notice(
                f"Going on from {config.start}, and reading the data as it does. Any category or "
                "word that it never saw counts as unknown."
            )
        distillation = measure and Distillation.plan(config, prepared, measure)
        if distillation and world.size > 1:
            raise MltkError(
                "A model cannot teach another in several processes. Leave out torchrun."
            )
        # The folder is made last, so that a mistake in the data or the options leaves none.
        folder = folder or lifecycle.claim(prefix or family.name, config.name)
        may_refit = world.size == 1 and not config.always_refit and _split_unasked(prepared)
        job = replace(job, started=started, may_refit=may_refit)
        settings = _settings(job, config, prepared)
        if spent := prepared.encoding_seconds:
            job = job.with_time_limit(max(job.max_time - spent, _LEAST_SHARE * job.max_time))
            job = replace(job, started=started + spent)
        able = config.always_refit or (prepared.task.order and family.can_refit)
        job = distillation.teacher_job(job) if distillation else job
        own_config = config.updated({"max_time": job.max_time}) if distillation else config
        if again := able and world.size == 1 and has_rows_to_learn(prepared):
            job = replace(job.with_time_limit(FIRST_SHARE * job.max_time), will_refit=True)
        with lifecycle.locked(folder), ExitStack() as stack:
            if resume:
                lifecycle.check_stopped(folder)  # Again, now that no other training can finish it.
            elif world.is_main:
                pending = stack.enter_context(lifecycle.starting(folder, overwrite))
                _begin(replace(job, folder=pending), config, prepared, settings)
            job = replace(job, folder=store.training_folder(folder), world=world)
            stack.enter_context(job.announcing_stop(folder))
            job.rewind([])
            job.announce("start", settings)
            run_job(job)
            if config.example and world.is_main:
                _write_example(job.folder, config.example)
            if world.is_main:
                validated = job, prepared
                final = refit(own_config, job, prepared) if again else validated
                if distillation:
                    validated, final = distillation.teach(config, validated, final)
                metrics = _finish(validated, final, settings, report)
                store.recover(folder)
                replace(job, folder=folder).announce("end", metrics["valid"])
    _suggest_pretrained(config, prepared)
    return store.Run(folder)


def _split_unasked(prepared: PreparedData) -> bool:
    """Say whether the validation rows were drawn from the data by default, and not by time."""
    task, valid = prepared.task, prepared.valid
    grouped = task.group and not prepared.plan.group
    asked = task.valid_fraction or grouped or task.order or valid.split is not None
    return bool(prepared.split.held_out) and not asked


def _suggest_pretrained(config: TrainConfig, prepared: PreparedData) -> None:
    head_start = prepared.spec.preprocessor.origin
    if head_start or config.example or prepared.spec.level not in config.kind.pretrained:
        return
    if len(prepared.datasets["train"]) < _SMALL_SET:
        inform(
            "With this few examples, a pretrained model is usually much better: "
            f"mltk train {config.kind.pretrained_family} DATA --pretrained"
        )


def _prepare_together(config: TrainConfig, world: World, stopped: Path | None) -> PreparedData:
    """Fit in the main process alone. The others read their copies of the data by its result."""
    known = _timed_spec(config, stopped) if stopped and world.is_main else None
    if world.size == 1:
        return prepare(config, known)
    own = prepare_held(config, known) if world.is_main else None
    text = json.dumps(own and [own.spec.to_json(), asdict(own.plan)]).encode()
    spec, plan = json.loads(world.broadcast(text))
    prepared = own or prepare_held(
        replace(config, plan=SplitPlan.of_record({"split": plan})),
        read_spec(spec, config.family.own_head(config.options)),
    )
    sizes = [len(prepared.datasets[part]) for part in ("train", "valid")]
    if json.loads(world.broadcast(json.dumps(sizes).encode())) != sizes:
        raise MltkError(f"Process {world.rank} has other data than process 0. Give all the same.")
    return prepared.completed(world)


def _timed_spec(config: TrainConfig, stopped: Path) -> ModelSpec | None:
    """Return what a stopped run fitted, if fitting it again might give something else."""
    stored = store.read_json(store.training_folder(stopped) / store.SCHEMA)
    timed = config.kind.load("preprocessor", stored.get("level")).timed
    return read_spec(stored, config.family.own_head(config.options)) if timed else None


def _write_example(folder: Path, example: Example) -> None:
    tables: dict[str, Any] = {store.EXAMPLE: example.data}
    if isinstance(example.data, Mapping):
        tables = {f"{store.EXAMPLES}/{name}.csv": table for name, table in example.data.items()}
    for name, table in tables.items():
        files.write(folder / name, table.to_csv(index=False).encode())


def _settings(job: Job, config: TrainConfig, prepared: PreparedData) -> dict[str, Any]:
    """Return every option, so that a later change of a default cannot change the run."""
    task = override(TaskOptions(), vars(prepared.task))
    asked = config.resolve(TaskOptions())  # What was found in their place is in the record.
    task = replace(task, group=asked.group, order=asked.order, gap=asked.gap)
    task = replace(task, target=prepared.task.targets) if prepared.task.parts else task
    groups = [task, *(config.resolve(h.options()) for h in prepared.split.planned.data.head_types)]
    groups += [config.resolve(config.kind.options())]
    groups += [job.training] * (job.family.description.training is not None)
    groups += [config.resolve(ReadOptions()), job.options]
    values = {name: value for group in groups for name, value in asdict(group).items()}
    start = {START: config.start} if config.start else {}
    values = {name: value for name, value in values.items() if name not in SOURCES}
    return {"family": job.family.name, **config.stored_paths, **start, **values}


def _begin(job: Job, config: TrainConfig, prepared: PreparedData, settings: dict[str, Any]) -> None:
    folder, entry = job.folder, job.family.entry
    record = {
        "format": store.FORMAT,
        "family": entry.name,
        "package": entry.package,
        "plugin": entry.file and str(entry.file),
        **({"token": entry.token} if entry.token else {}),
        "started": datetime.now(UTC).isoformat(),
        "example": config.example and config.example.name,
        "data": config.fingerprints(),
        "split": asdict(prepared.plan),
        **({"pretrained": asdict(origin)} if (origin := prepared.spec.preprocessor.origin) else {}),
    }
    files.write(folder / store.CONFIG, config_text(settings))
    store.write_json(folder / store.SCHEMA, prepared.spec.to_json())
    store.write_json(folder / store.SPLIT, {"valid_rows": prepared.split.held_out})
    store.write_arrays(folder / store.SAMPLE, prepared.sample)
    store.write_json(folder / store.RECORD, record)  # Last, since it makes the folder a run.


def _finish(
    validated: tuple[Job, PreparedData],
    final: tuple[Job, PreparedData],
    settings: dict[str, Any],
    report: Report | None,
) -> Mapping[str, Any]:
    """Score the model and write the run's last files. Return the metrics.

    The `final` fit is the one that was `validated`, unless there was a second, on all the rows.
    """
    (job, prepared), (last, whole) = validated, final
    head, metrics, validation = score(validated, final)
    folder, prepared = job.folder, replace(prepared, spec=replace(prepared.spec, head=head))
    store.write_json(folder / store.SCHEMA, replace(whole.spec, head=head).to_json())
    weights = {name: value.cpu() for name, value in snapshot(last.model).items()}
    files.write(folder / store.WEIGHTS, safetensors.torch.save(weights))
    store.write_arrays(folder / store.SAMPLE, whole.sample)
    if last.model is not job.model:
        job.record["refitted"] = True
    learnt = whole.split.memory(whole.spec.preprocessor, "refitted" in job.record)
    store.write_arrays(folder / store.TRAINED, learnt | familiar_outputs(last, whole))
    store.write_arrays(folder / store.VALIDATION, validation)
    ending = {"finished": datetime.now(UTC).isoformat(), "metrics": metrics}
    record = store.read_record(folder) | job.record | ending
    record["id"] = store.run_id(folder, record)
    if report:
        record |= report(job, prepared, validation, settings, record) or {}
    store.write_json(folder / store.RECORD, record)
    return metrics
