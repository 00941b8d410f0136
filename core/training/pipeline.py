"""`mltk.train`: from data to a finished run folder."""

import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mltk.core import files, runs
from mltk.core.config import config_text
from mltk.core.contract import Event, Example
from mltk.core.errors import MltkError, inform, notice
from mltk.core.family import Family, load_family
from mltk.core.heads import Classify, Generate
from mltk.core.options import override
from mltk.core.readers.tables import Data
from mltk.core.settings import Reading, Training
from mltk.core.trained import PathLike, build
from mltk.core.training.data import Dataset
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import Request, settle, settle_resumed, stopped_run
from mltk.core.training.scoring import score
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
    if resume:
        folder = stopped_run(loaded, given, folder)
        request = settle_resumed(loaded, given, file, folder)
    else:
        if folder is not None:
            runs.check_free(folder, overwrite)
        request = settle(loaded, given, file)
    return run_request(loaded, request, folder, resume=resume, overwrite=overwrite)


def run_request(
    family: Family,
    request: Request,
    folder: Path | None,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> runs.Run:
    device = _device(request.values.get("device", "auto"))
    options = override(family.description.options(), request.values)
    prepared = prepare(family, request.kind, request.sources, request.values)
    blueprint, seed = prepared.blueprint, prepared.problem.seed
    training = _training(family, options, prepared, request.values)
    head = blueprint.head
    if isinstance(head, Classify | Generate):
        head = replace(head, smoothing=training.label_smoothing)

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        model = build(family, options, blueprint)
        blueprint.schema.prime(model, override(request.kind.options(), request.values))
        model.to(device)
        size = sum(parameter.numel() for parameter in model.parameters())
        where = "the CPU" if device.type == "cpu" else torch.cuda.get_device_name(device)
        inform(f"Training {family.name} ({size:,} parameters) on {where}.")
        # The folder is made last, so that a mistake in the data or the options leaves none.
        folder = folder or runs.claim(family.name, request.name)
        sets = {name: dataset.to(device) for name, dataset in prepared.datasets.items()}
        job = Job(
            model,
            options,
            training,
            blueprint.schema.shape,
            head,
            sets["train"],
            sets["valid"],
            device,
            seed,
            folder,
            family,
        )
        settings = _settings(job, request, prepared)
        with runs.locked(folder), ExitStack() as stack:
            if not resume:
                runs.check_free(folder, overwrite)
                stack.enter_context(runs.starting(folder))
                _begin(job, request, prepared, settings)
            _fit(job, settings)
            if request.example:
                _write_example(folder, request.example)
            _finish(job, prepared, sets)
    return runs.Run(folder)


def _fit(job: Job, settings: dict[str, Any]) -> None:
    family = job._family
    job._rewind([])
    family.announce(Event("start", job.folder, settings))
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


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU that it can use" if torch.version.cuda else "was built without CUDA"
        raise MltkError(f"--device cuda: torch {torch.__version__} {cause}. Pass --device cpu.")
    return torch.device("cuda", torch.cuda.current_device())


def _training(family: Family, options: Any, prepared: Prepared, values: dict[str, Any]) -> Training:
    defaults = family.description.training
    if defaults is None:
        if idle := [o.flag for o in family.options["Training"] if o.name in values]:
            notice(
                f"'{family.name}' is fitted without the training loop; ignoring {', '.join(idle)}."
            )
        return Training()
    if callable(defaults):
        defaults = defaults(
            options, prepared.blueprint.schema.shape, len(prepared.datasets["train"])
        )
    if values.get("optimizer", defaults.optimizer) != defaults.optimizer:
        # AdamW's decay is apart from the gradient. As an L2 term, the same figure stops learning.
        defaults = replace(defaults, weight_decay=0)
    return override(defaults, values)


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


def _finish(job: Job, prepared: Prepared, sets: dict[str, Dataset]) -> None:
    metrics, validation = score(job, prepared, sets)
    folder = job.folder
    files.write(folder / runs.WEIGHTS, safetensors.torch.save(snapshot(job.model.cpu())))
    runs.write_arrays(folder / runs.VALIDATION, validation)
    ending = {"finished": datetime.now(UTC).isoformat(), "metrics": metrics}
    runs.write_json(folder / runs.RECORD, runs.read_record(folder) | ending)
    (folder / runs.CHECKPOINT).unlink(missing_ok=True)
    job._family.announce(Event("end", folder, metrics["valid"]))
