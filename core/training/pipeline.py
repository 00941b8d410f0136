"""`mltk.train`: from data to a finished run folder."""

import json
import os
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mltk.core import files, runs
from mltk.core.blueprint import Blueprint
from mltk.core.config import config_text
from mltk.core.contract import Example
from mltk.core.errors import MltkError, hushed, inform, notice
from mltk.core.family import Family, load_family
from mltk.core.options import override
from mltk.core.readers.tables import Data
from mltk.core.report import page
from mltk.core.settings import Reading
from mltk.core.trained import PathLike
from mltk.core.training.devices import torch_device
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import Request, settle, settle_resumed, stopped_run
from mltk.core.training.scoring import score
from mltk.core.training.starting import new_job
from mltk.core.training.team import Team
from mltk.core.training.weights import snapshot


def train(
    family: str,
    data: Data | None = None,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    plugin: PathLike | None = None,
    **options: Any,
) -> runs.Run:
    """Train a model of one family, and return its run.

    Args:
        family: A name that `mltk plugins` lists.
        data: A path or a DataFrame. With none, the family's built-in example.
        valid: Examples to validate on. With none, a part of `data` is held out.
        test: Examples to score once, after training.
        out: The run folder. By default `runs/<family>-<data name>`, numbered if that exists.
        config: A TOML file of options, which the arguments beat.
        resume: Go on with the stopped run in `out`, or else with the newest one.
        overwrite: Replace the run in `out`.
        plugin: A Python file that holds the family.
        **options: Any flag of `mltk train FAMILY`, such as `target="Churn"` or `batch_size=64`.
    """
    loaded = load_family(family, plugin)
    given = {"data": data, "valid": valid, "test": test, **options}
    folder = None if out is None else Path(out).expanduser()
    file = None if config is None else Path(config).expanduser()
    team = Team.join()
    with ExitStack() as stack:
        if not team.leads:  # It works in a folder that no one will see.
            stack.enter_context(hushed())
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mltk-")))
        if resume:
            folder = stopped_run(loaded, given, folder) if team.leads else folder
            assert folder
            _share_stopped_run(team, folder)
            request = settle_resumed(loaded, given, file, folder)
        else:
            if folder is not None:
                runs.check_free(folder, overwrite)
            request = settle(loaded, given, file)
        run = run_request(loaded, request, folder, resume=resume, overwrite=overwrite, team=team)
    return runs.Run(Path(os.fsdecode(team.told(os.fsencode(run)))))


def run_request(
    family: Family,
    request: Request,
    folder: Path | None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    team: Team | None = None,
    report: bool = True,
) -> runs.Run:
    team = team or Team()
    if team.size > 1 and family.description.training is None:
        raise MltkError(
            f"'{family.name}' is fitted without the training loop, so it cannot be split between "
            "processes. Train without torchrun."
        )
    device = torch_device(
        request.values.get("device", "auto"), team.local if team.size > 1 else None
    )
    prepared = _prepare_together(family, request, team)
    with new_job(family, request.values, request.kind, prepared, device) as job:
        size = sum(parameter.numel() for parameter in job.model.parameters())
        where = "the CPU" if device.type == "cpu" else torch.cuda.get_device_name(device)
        many = f", in {team.size} processes" * (team.size > 1)
        inform(f"Training {family.name} ({size:,} parameters) on {where}{many}.")
        # The folder is made last, so that a mistake in the data or the options leaves none.
        folder = folder or runs.claim(family.name, request.name)
        job = replace(job, folder=folder, _team=team)
        settings = _settings(job, request, prepared)
        with runs.locked(folder), ExitStack() as stack:
            if not resume and team.leads:
                runs.check_free(folder, overwrite)
                stack.enter_context(runs.starting(folder))
                _begin(job, request, prepared, settings)
            _fit(job, settings)
            if request.example and team.leads:
                _write_example(folder, request.example)
            if team.leads:
                _finish(job, prepared, settings, report=report)
    return runs.Run(folder)


def _share_stopped_run(team: Team, folder: Path) -> None:
    """The others get the leader's files, so the machines need no disk in common."""
    for name in (runs.RECORD, runs.CONFIG, runs.CHECKPOINT) if team.size > 1 else ():
        path = folder / name
        content = team.told(path.read_bytes() if path.exists() else b"")
        if content and not team.leads:
            path.write_bytes(content)


def _prepare_together(family: Family, request: Request, team: Team) -> Prepared:
    """The leader learns the schema, and the others read their copies of the data by it."""
    arguments = (family, request.kind, request.sources, request.values)
    if team.size == 1:
        return prepare(*arguments)
    own = prepare(*arguments) if team.leads else None
    shared = team.told(json.dumps(own and own.blueprint.to_json()).encode())
    prepared = own or prepare(*arguments, Blueprint.from_json(json.loads(shared)))
    sizes = [len(prepared.datasets[part]) for part in ("train", "valid")]
    if json.loads(team.told(json.dumps(sizes).encode())) != sizes:
        raise MltkError(f"Process {team.rank} has other data than process 0. Give all the same.")
    return prepared


def _fit(job: Job, settings: dict[str, Any]) -> None:
    family = job._family
    job._rewind([])
    job._announce("start", settings)
    try:
        family.call("train", job=job)
    except KeyboardInterrupt:
        plugin = ["--plugin", str(family.entry.file)] if family.entry.file else []
        command = ["mltk", "train", family.name, *plugin, "--resume", "--out", str(job.folder)]
        notice(f"Stopped. To go on: {shlex.join(command)}")
        raise


def _write_example(folder: Path, example: Example) -> None:
    tables: dict[str, Any] = {runs.EXAMPLE: example.data}
    if isinstance(example.data, Mapping):
        tables = {f"{runs.EXAMPLES}/{name}.csv": table for name, table in example.data.items()}
    for name, table in tables.items():
        files.write(folder / name, table.to_csv(index=False).encode())


def _settings(job: Job, request: Request, prepared: Prepared) -> dict[str, Any]:
    """Every option with its value, so that a later change of a default cannot change the run."""
    groups = [prepared.problem, override(request.kind.options(), request.values), job.options]
    if job._family.description.training is not None:
        groups.append(job.training)
    groups += [override(Reading(), request.values)]
    values = {name: value for group in groups for name, value in asdict(group).items()}
    return {"family": job._family.name, **request.paths, **values}


def _begin(job: Job, request: Request, prepared: Prepared, settings: dict[str, Any]) -> None:
    folder, entry = job.folder, job._family.entry
    record = {
        "format": runs.FORMAT,
        "family": entry.name,
        "package": entry.package,
        "plugin": entry.file and str(entry.file),
        "started": datetime.now(UTC).isoformat(),
        "example": request.example and request.example.name,
        "data": request.fingerprints(),
    }
    runs.write_json(folder / runs.RECORD, record)
    files.write(folder / runs.CONFIG, config_text(settings))
    runs.write_json(folder / runs.SCHEMA, prepared.blueprint.to_json())
    runs.write_json(folder / runs.SPLIT, {"valid_rows": prepared.held_out})
    runs.write_arrays(folder / runs.SAMPLE, prepared.sample)


def _finish(job: Job, prepared: Prepared, settings: dict[str, Any], *, report: bool) -> None:
    metrics, validation = score(job, prepared)
    folder, blueprint = job.folder, prepared.blueprint
    if (head := blueprint.head.calibrated(validation["outputs"])) != blueprint.head:
        runs.write_json(folder / runs.SCHEMA, replace(blueprint, head=head).to_json())
    files.write(
        folder / runs.WEIGHTS,
        safetensors.torch.save({name: value.cpu() for name, value in snapshot(job.model).items()}),
    )
    runs.write_arrays(folder / runs.VALIDATION, validation)
    ending = {"finished": datetime.now(UTC).isoformat(), "metrics": metrics}
    runs.write_json(folder / runs.RECORD, runs.read_record(folder) | ending)
    (folder / runs.CHECKPOINT).unlink(missing_ok=True)
    if report:
        page.write(job, prepared, validation, settings)
    job._announce("end", metrics["valid"])
