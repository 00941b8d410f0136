"""`mltk.compare`: families and options side by side, by cross-validation."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mltk.core.analysis.comparison.candidates import Candidate, candidates, option_names
from mltk.core.analysis.experiments import check_rankable, experiment
from mltk.core.arguments import checked
from mltk.core.contract.head import Supervised, scored
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import installed_heads
from mltk.core.errors import (
    MltkError,
    command_line,
    counted,
    error_summary,
    inform,
    notice,
    silenced,
    suggestion,
)
from mltk.core.io.tables import Data, path_of
from mltk.core.options import as_flags, options_of
from mltk.core.runs.config import SOURCES, read_config
from mltk.core.runs.loading import PathLike, Plugin
from mltk.core.settings import ReadOptions, TaskOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.devices import torch_device
from mltk.core.training.prepare import PreparedData, prepare
from mltk.core.training.scoring import outputs_and_truth
from mltk.core.training.split import Fold, NoRowsError


@checked
def compare(
    data: Data,
    *,
    family: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    folds: int = 5,
    max_time: float | None = None,
    config: PathLike | None = None,
    plugin: Plugin | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate, and return the `metric`, the `candidates`, best first, and a `command`.

    Args:
        data: A path or a DataFrame.
        family: Those to try. By default, all that take the data.
        vary: Values for options, as in `{"degree": [1, 2, 3]}`. A family that has such an option
            is tried with every combination.
        folds: Each is scored in turn, by a model and a preprocessor that were fitted without it.
        max_time: Seconds for it all. Trainings are hurried to fit, and late folds left out.
        config: A run's `config.toml`, to take its way of reading the data.
        plugin: A Python file, or a function as `mltk.train` takes, to try as well.
        **options: Any flag of `mltk train`, such as `target="Churn"`.
    """
    deadline = time.monotonic() + (math.inf if max_time is None else max_time)
    if not 2 <= folds <= 100:
        raise MltkError(f"--folds takes 2 to 100, not {folds}.")
    given = _of_config(config) | {name: v for name, v in options.items() if v is not None}
    varied = {
        name.replace("-", "_").lower().strip("_"): values for name, values in (vary or {}).items()
    }
    entries = candidates(
        data, [family] if isinstance(family, str) else family, varied, given, plugin
    )
    inform(f"Comparing {counted(len(entries), 'candidate')} on {folds} folds.")
    validator = _CrossValidator(data, deadline)
    for number in range(folds):
        validator.prepared.clear()
        alive = [candidate for candidate in entries if candidate.error is None]
        for place, candidate in enumerate(alive):
            if time.monotonic() < deadline:
                validator.run_fold(
                    candidate, Fold(number, folds), len(alive) * (folds - number) - place
                )
        inform(f"Fold {number + 1} is done.")
        if time.monotonic() >= deadline:
            break
    finished = [candidate for candidate in entries if candidate.folds and candidate.error is None]
    if not finished:
        errors = [candidate.error for candidate in entries if candidate.error]
        raise MltkError(errors[0] if errors else "No candidate finished a fold. Raise --max-time.")
    if (done := min(len(candidate.folds) for candidate in finished)) < folds:
        cause = "--max-time" if time.monotonic() >= deadline else "The split"
        notice(f"{cause} left room for {counted(done, 'fold')} of {folds}.")
    sign = 1 if validator.lower_is_better else -1
    finished.sort(
        key=lambda candidate: sign * np.mean([fold["score"] for fold in candidate.folds[:done]])
    )
    rest = [candidate for candidate in entries if not any(candidate is other for other in finished)]
    rows = [_row(candidate, done, data) for candidate in (*finished, *rest)]
    return {
        "metric": validator.metric,
        "folds": done,
        "candidates": rows,
        "command": rows[0]["command"],
    }


def _of_config(config: PathLike | None) -> dict[str, Any]:
    """Return those of a run's options that are about its data, and not at their defaults."""
    if config is None:
        return {}
    stored = read_config(Path(config).expanduser())
    task = installed_heads().get(str(stored.get("task")).lower())
    if task and not issubclass(task, Supervised):
        raise MltkError(f"{config} is of a run with no target, and comparing needs one to score.")
    # A run stores all the options of its kind. Two kinds may give one name different types.
    likeliest = max(KINDS, key=lambda name: len(option_names(name) & stored.keys()))
    kind = str(stored.get("kind", "")).lower() or likeliest
    if kind not in KINDS:
        raise MltkError(f"{config} names the kind {kind!r}. {suggestion(kind, KINDS)}")
    heads = (head.options for head in installed_heads().values())
    groups = (TaskOptions, ReadOptions, KINDS[kind].options, *heads)
    known = {option.name: option for group in groups for option in options_of(group)}
    values = {name: known[name].parse(v) for name, v in stored.items() if name in known}
    changed = {name: value for name, value in values.items() if value != known[name].default}
    # TOML has no None, so a config leaves out the options that are.
    written = {o.name for o in options_of(KINDS[kind].options) if o.default is not None}
    return changed | ({"kind": kind} if written <= stored.keys() else {})


class _CrossValidator:
    def __init__(self, data: Data, deadline: float) -> None:
        self._data, self._deadline, self._overhead = data, deadline, 0.0
        self.prepared: dict[object, PreparedData] = {}  # This fold, for those that read it alike.
        self.metric, self.lower_is_better = "", False

    def run_fold(self, candidate: Candidate, fold: Fold, left: int) -> None:
        """Score a candidate on one fold. `left` counts the trainings that share the time."""
        try:
            with silenced():
                candidate.folds.append(self._figures(candidate, fold, left))
        except NoRowsError as error:
            if fold.number == fold.among - 1:  # An earlier one may lie within the gap.
                candidate.error = str(error)
        except Exception as error:  # A plugin may fail in any way, and the others go on.
            candidate.error = error_summary(error)

    def _figures(self, candidate: Candidate, fold: Fold, left: int) -> dict[str, float]:
        family, began = candidate.family, time.monotonic()
        config = resolve_config(family, {**candidate.given, "data": self._data}, None)
        config = replace(config, plan=candidate.plan)
        values, loops = config.values, family.description.training is not None
        own = {option.name for option in family.options["Training"]}
        key = (loops, *sorted((n, v) for n, v in values.items() if n not in own and n != "kind"))
        if key not in self.prepared:
            self.prepared[key] = prepare(config, fold=fold)
        prepared, start = self.prepared[key], time.monotonic()
        check_rankable(config, prepared.head)
        share = (self._deadline - start) / left
        if loops and share < math.inf:
            values["max_time"] = max(share - self._overhead, share / 4)
        device = torch_device(values.get("device", "auto"))
        job = experiment(config, prepared, device)
        seconds, head = time.monotonic() - start, prepared.spec.head
        assert isinstance(head, Supervised)
        self.lower_is_better = head.lower_is_better

        def score(part: str) -> float:
            metrics = scored(head, outputs_and_truth(job, prepared, part)).metrics()
            self.metric, value = next(iter(metrics.items()))
            return float(value or 0)

        weights: Sequence[Tensor] = list(job.model.parameters()) or [
            b for b in job.model.buffers() if b.is_floating_point()
        ]
        countable = "_extra_state" not in job.model.state_dict()  # Trees are not in tensors.
        figures = {
            "score": score("test"),
            "seconds": seconds,
            "parameters": sum(w.numel() for w in weights) if countable else 0,
        }
        figures |= {} if head.layout.decodes else {"train": score("train")}
        over = time.monotonic() - began - min(seconds, values.get("max_time", seconds))
        self._overhead = (self._overhead + over) / 2
        return figures


def _row(candidate: Candidate, done: int, data: Data) -> dict[str, Any]:
    name, folds = candidate.family.name, [] if candidate.error else candidate.folds[:done]
    several = sum(not KINDS[kind].requires for kind in candidate.family.kinds) > 1
    given = {key: value for key, value in candidate.given.items() if key != "kind" or several}
    given |= {key: path_of(given[key]) or key.upper() for key in given.keys() & SOURCES}
    flags = as_flags(given)
    flags += ["--plugin", str(file)] if (file := candidate.family.entry.file) else []

    def mean(key: str) -> float | None:
        return float(np.mean([fold[key] for fold in folds])) if folds and key in folds[0] else None

    scores = [fold["score"] for fold in folds]
    return {
        "family": name,
        "options": candidate.varied,
        "mean": mean("score"),
        "spread": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "scores": scores,
        "train": mean("train"),
        "seconds": mean("seconds"),
        "parameters": round(mean("parameters") or 0) or None,
        "error": candidate.error or (None if folds else "--max-time left it no turn."),
        "command": command_line("mltk", "train", name, path_of(data, stem=True) or "DATA", *flags),
    }
