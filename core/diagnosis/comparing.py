"""`mltk.compare`: families and options side by side, by cross-validation."""

import math
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mltk.core.config import read_config
from mltk.core.diagnosis.candidates import Candidate, candidates
from mltk.core.diagnosis.experiments import experiment
from mltk.core.errors import MltkError, counted, gist, hushed, inform, notice
from mltk.core.heads import Generate, Supervised
from mltk.core.kinds import KINDS
from mltk.core.options import as_flags, options_of
from mltk.core.readers.tables import Data, path_of
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import SEQUENCE
from mltk.core.trained import PathLike
from mltk.core.training.devices import torch_device
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import settle
from mltk.core.training.scoring import outputs_of
from mltk.core.training.split import Fold

_LOWER_IS_BETTER = ("rmse",)


def compare(
    data: Data,
    *,
    family: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    folds: int = 5,
    max_time: float | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate, and return the `metric`, the `candidates`, best first, and a `command`.

    Args:
        data: A path or a DataFrame.
        family: Those to try. By default, all that take the data.
        vary: Values for options, as in `{"degree": [1, 2, 3]}`. A family that has such an option
            is tried with every combination.
        folds: Each is scored in turn, by a model and a schema that were learnt without it.
        max_time: Seconds for it all. Trainings are hurried to fit, and late folds left out.
        config: A run's `config.toml`, to take its way of reading the data.
        **options: Any flag of `mltk train`, such as `target="Churn"`.
    """
    deadline = time.monotonic() + (math.inf if max_time is None else max_time)
    if not 2 <= folds <= 100:
        raise MltkError(f"--folds takes 2 to 100, not {folds}.")
    given = _of_config(config) | {name: v for name, v in options.items() if v is not None}
    varied = {
        name.replace("-", "_").lower().strip("_"): values for name, values in (vary or {}).items()
    }
    entrants = candidates(data, [family] if isinstance(family, str) else family, varied, given)
    inform(f"Comparing {counted(len(entrants), 'candidate')} on {folds} folds.")
    contest = _Contest(data, deadline)
    for number in range(folds):
        contest.prepared.clear()
        alive = [entrant for entrant in entrants if entrant.error is None]
        for place, entrant in enumerate(alive):
            if time.monotonic() < deadline:
                contest.play(entrant, Fold(number, folds), len(alive) * (folds - number) - place)
        inform(f"Fold {number + 1} is done.")
        if time.monotonic() >= deadline:
            break
    scored = [entrant for entrant in entrants if entrant.folds and entrant.error is None]
    if not scored:
        errors = [entrant.error for entrant in entrants if entrant.error]
        raise MltkError(errors[0] if errors else "No candidate finished a fold. Raise --max-time.")
    if (done := min(len(entrant.folds) for entrant in scored)) < folds:
        notice(f"--max-time left room for {counted(done, 'fold')} of {folds}.")
    sign = 1 if contest.metric in _LOWER_IS_BETTER else -1
    scored.sort(
        key=lambda entrant: sign * np.mean([fold["score"] for fold in entrant.folds[:done]])
    )
    rest = [entrant for entrant in entrants if not any(entrant is other for other in scored)]
    rows = [_row(entrant, done, data) for entrant in (*scored, *rest)]
    return {
        "metric": contest.metric,
        "folds": done,
        "candidates": rows,
        "command": rows[0]["command"],
    }


def _of_config(config: PathLike | None) -> dict[str, Any]:
    """Those of a run's options that are about its data, and are not at their defaults."""
    if config is None:
        return {}
    stored = read_config(Path(config).expanduser())
    groups = (Problem, Reading, *(kind.options for kind in KINDS.values()))
    known = {option.name: option for group in groups for option in options_of(group)}
    values = {name: known[name].parse(v) for name, v in stored.items() if name in known}
    return {name: value for name, value in values.items() if value != known[name].default}


class _Contest:
    def __init__(self, data: Data, deadline: float) -> None:
        self._data, self._deadline, self._overhead = data, deadline, 0.0
        self.prepared: dict[object, Prepared] = {}  # This fold, for those that read it alike.
        self.metric = ""

    def play(self, entrant: Candidate, fold: Fold, left: int) -> None:
        """`left` counts the trainings that share the remaining time."""
        try:
            with hushed():
                entrant.folds.append(self._figures(entrant, fold, left))
        except Exception as error:  # A plugin may fail in any way, and the others go on.
            entrant.error = str(error) if isinstance(error, MltkError) else gist(error)

    def _figures(self, entrant: Candidate, fold: Fold, left: int) -> dict[str, float]:
        family, began = entrant.family, time.monotonic()
        request = settle(family, {**entrant.given, "data": self._data}, None)
        values, loops = dict(request.values), family.description.training is not None
        own = {option.name for title in ("Network", "Training") for option in family.options[title]}
        key = (loops, *sorted((n, v) for n, v in values.items() if n not in own and n != "kind"))
        if key not in self.prepared:
            self.prepared[key] = prepare(family, request.kind, request.sources, values, fold=fold)
        prepared, start = self.prepared[key], time.monotonic()
        share = (self._deadline - start) / left
        if loops and share < math.inf:
            values["max_time"] = max(share - self._overhead, share / 4)
        device = torch_device(values.get("device", "auto"))
        job = experiment(family, values, request.kind, prepared, device)
        seconds, head = time.monotonic() - start, prepared.blueprint.head
        assert isinstance(head, Supervised)

        def score(part: str) -> float:
            data, groups = prepared.datasets[part].to(device), prepared.groups[part]
            answers = head.answers(outputs_of(job.model, head, data, 4 * job.training.batch_size))
            answers |= {} if groups is None else {SEQUENCE: groups}
            self.metric, value = next(iter(head.metrics(answers, prepared.truths[part]).items()))
            return float(value or 0)

        weights: Sequence[Tensor] = list(job.model.parameters()) or [
            b for b in job.model.buffers() if b.is_floating_point()
        ]
        figures = {
            "score": score("test"),
            "seconds": seconds,
            "parameters": sum(w.numel() for w in weights),
        }
        figures |= {} if isinstance(head, Generate) else {"train": score("train")}
        over = time.monotonic() - began - min(seconds, values.get("max_time", seconds))
        self._overhead = (self._overhead + over) / 2
        return figures


def _row(entrant: Candidate, done: int, data: Data) -> dict[str, Any]:
    name, folds = entrant.family.name, [] if entrant.error else entrant.folds[:done]
    several = len(entrant.family.description.kinds) > 1
    flags = as_flags({key: v for key, v in entrant.given.items() if key != "kind" or several})

    def mean(key: str) -> float | None:
        return float(np.mean([fold[key] for fold in folds])) if folds and key in folds[0] else None

    scores = [fold["score"] for fold in folds]
    return {
        "family": name,
        "options": entrant.varied,
        "mean": mean("score"),
        "spread": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "scores": scores,
        "train": mean("train"),
        "seconds": mean("seconds"),
        "parameters": round(mean("parameters") or 0) if folds else None,
        "error": entrant.error or (None if folds else "--max-time left it no turn."),
        "command": shlex.join(
            ["mltk", "train", name, str(path_of(data, stem=True) or "DATA"), *flags]
        ),
    }
