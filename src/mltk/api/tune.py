"""`mltk.tune`: searches a family's options with Optuna, and trains the best as an ordinary run."""

import json
import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import TrialState

from mltk.api.run import Run
from mltk.core import files
from mltk.core.analysis.experiments import check_rankable
from mltk.core.analysis.report import page
from mltk.core.analysis.tuning.search import Search
from mltk.core.analysis.tuning.space import search_space
from mltk.core.arguments import checked
from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError, command_line, counted, inform, notice, silenced
from mltk.core.io.tables import Data
from mltk.core.options import as_flags
from mltk.core.runs import lifecycle, store
from mltk.core.runs.config import parse_options, read_config
from mltk.core.runs.loading import PathLike
from mltk.core.training.config import TrainConfig, resolve_config
from mltk.core.training.pipeline import run_training
from mltk.core.training.prepare import prepare_inner

_LEAST_TRIALS = 6  # A trial is hurried so that about this many fit in the time.


@checked
def tune(
    family: str,
    data: Data | None = None,
    *,
    max_time: float = 300,
    trials: int | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    plugin: PathLike | None = None,
    **options: Any,
) -> Run:
    """Search for the options with the least validation loss, and return a run trained with them.

    Args:
        family: A name that `mltk plugins` lists.
        data: A path or a DataFrame. With none, the family's built-in example.
        max_time: Seconds for the search and the last training together.
        trials: The most trials to add. By default, as many as there is time for.
        valid: Examples to validate on. With none, a part of `data` is held out.
        test: Examples to score once, after the last training. No trial sees them.
        out: The run folder, which also keeps the trials.
        config: A TOML file of options, which the arguments beat.
        resume: Add to the trials in `out`, whether that search was stopped or has finished.
        overwrite: Replace the run and the trials in `out`.
        plugin: A Python file that holds the family.
        **options: Any flag of `mltk train FAMILY`. An option that is given is not searched.
    """
    deadline, loaded = time.monotonic() + max_time, load_family(family, plugin)
    if not 0 < max_time < math.inf or (trials is not None and trials < 1):
        raise MltkError("--max-time and --trials take numbers above 0.")
    if loaded.description.delegate:
        raise MltkError(f"'{loaded.name}' searches for itself. Run: mltk train {loaded.name}")
    file = None if config is None else Path(config).expanduser()
    given = {name: value for name, value in options.items() if value is not None}
    space = search_space(loaded, given.keys() | (read_config(file).keys() if file else ()))
    resolved = resolve_config(loaded, {"data": data, "valid": valid, "test": test, **given}, file)
    folder = None if out is None else Path(out).expanduser()
    if resume and not (folder and (folder / store.STUDY).exists()):
        raise MltkError("--resume needs the --out of an earlier mltk tune.")
    if folder and not resume:
        if (folder / store.STUDY).exists() and not overwrite:
            raise MltkError(f"{folder} holds a search. Pass --resume or --overwrite.")
        lifecycle.check_free(folder, overwrite)
    prepared = prepare_inner(resolved)
    check_rankable(resolved, prepared.head)
    if unused := loaded.description.unused:
        idle = unused(resolved.options, prepared.spec.preprocessor.shape, prepared.spec.head)
        space = {name: values for name, values in space.items() if name not in idle} or space
    preparing = time.monotonic() - (deadline - max_time)  # The last training reads the data again.

    folder = folder or lifecycle.claim(loaded.name, resolved.name)
    try:
        with lifecycle.locked(folder):
            study = _open_study(folder, resolved, resume)
            search = Search(resolved, prepared, space, study, max_time / _LEAST_TRIALS)
            best = search.run(deadline - preparing, trials)
        flags = command_line(*as_flags(best)) or "the defaults"
        inform(f"The best of {counted(len(study.trials), 'trial')}, to be trained again: {flags}")
        with silenced():
            final = replace(resolved.updated(parse_options(loaded, best)), plan=prepared.plan)
            return Run(run_training(final, folder, overwrite=True, report=page.write).path)
    except KeyboardInterrupt:
        if (folder / store.STUDY).exists():
            again = command_line("--resume", "--out", str(folder))
            notice(f"Stopped. To go on, give the same command with: {again}")
        raise


class _Journal(BaseJournalBackend):
    """A study as lines of JSON, for the one process that holds the run folder.

    Optuna's own file has the same lines, but its lock is a symbolic link, which a kill leaves
    behind and Windows refuses, and it cannot go on after a line that was cut short.
    """

    def __init__(self, path: Path) -> None:
        content = path.read_bytes() if path.exists() else b""
        whole = content[: content.rfind(b"\n") + 1]
        self._path, self._logs = path, [json.loads(line) for line in whole.splitlines()]
        if whole != content:
            files.write(path, whole)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log) for log in logs]
        with self._path.open("ab") as stream:
            stream.write("".join(f"{line}\n" for line in lines).encode())
            stream.flush()
            os.fsync(stream.fileno())
        self._logs += map(json.loads, lines)


def _open_study(folder: Path, config: TrainConfig, resume: bool) -> optuna.Study:
    """Return the folder's study, which has every trial that ever ended."""
    path = folder / store.STUDY
    if not resume:
        path.unlink(missing_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with store.reading(path):
        study = optuna.create_study(
            storage=JournalStorage(_Journal(path)),
            study_name="mltk",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=8),
        )
    seed = (config.values.get("seed", 0) + len(study.trials)) % 2**32  # Or it would draw the same.
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=seed)
    now = _identity(config)
    then: Mapping[str, Any] = study.user_attrs.get("problem", now)
    if changed := [name for name in sorted({*now, *then}) if now.get(name) != then.get(name)]:
        raise MltkError(
            f"The search in {folder} had another {changed[0].replace('_', '-')}, so its trials "
            "cannot be compared. Resume with the same data and options, or pass --overwrite."
        )
    study.set_user_attr("problem", now)
    for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)  # It was stopped.
    return study


def _identity(config: TrainConfig) -> dict[str, Any]:
    """Return, as JSON, all that must stay the same for two trials to be comparable."""
    data = {name: about["sha256"] for name, about in config.fingerprints().items()}
    values = {"family": config.family.name, **data, **config.values, **asdict(config.options)}
    fixed = {name: value for name, value in values.items() if name not in ("device", "test")}
    identity: dict[str, Any] = json.loads(json.dumps(fixed, default=str))
    return identity
