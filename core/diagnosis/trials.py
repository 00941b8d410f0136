"""The other models that a diagnosis tries."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from mltk.core.diagnosis.experiments import MEASURED, experiment, losses
from mltk.core.diagnosis.features import Features
from mltk.core.errors import MltkError, inform
from mltk.core.heads import Classify, Regress
from mltk.core.kinds.schema import spaced
from mltk.core.kinds.table.shape import TableShape
from mltk.core.options import as_flags
from mltk.core.tensors import Array
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared
from mltk.core.training.request import Request
from mltk.core.training.starting import settled_training

Role = Literal["retrained", "simpler", "more flexible", "boosted trees"]
_TREE_ROWS, _TREE_CELLS = 20_000, 2_000_000


@dataclass(frozen=True)
class Trial:
    role: Role
    change: Mapping[str, Any]  # The options that differ from the run's.
    train: Array  # As `losses` gives them.
    valid: Array


def changes(job: Job, prepared: Prepared, spent: float) -> list[tuple[Role, dict[str, Any]]]:
    """`spent` is the seconds that the run's loop took."""
    description, usual = job._family.description, {}
    found: list[tuple[Role, dict[str, Any]]] = []
    if description.training is not None:
        own, given = (
            asdict(job.training),
            asdict(settled_training(job._family, job.options, prepared, {})),
        )
        usual = {name: v for name, v in given.items() if v != own[name] and name != "max_time"}
        cut = job.training.max_time is not None and spent >= job.training.max_time
        longer = {"max_time": round(max(60, 10 * spent))} if cut else {}
        usual, rate = usual | longer, job.training.learning_rate
        rates = [{"learning_rate": float(f"{rate * factor:.3g}"), **longer} for factor in (5, 0.2)]
        found += [("retrained", change) for change in (usual, *rates) if change]
    sizes: dict[Role, Any] = {"simpler": description.smaller, "more flexible": description.larger}
    for role, resize in sizes.items():
        wanted = resize(job.options, job.shape) if resize else {}
        if change := {name: v for name, v in wanted.items() if v != getattr(job.options, name)}:
            found.append((role, change | usual))
    return found


def trials(
    job: Job, request: Request, prepared: Prepared, spent: float, deadline: float
) -> Iterator[Trial]:
    """Each gets an equal part of the time that is left."""
    if isinstance(job.shape, TableShape) and isinstance(job.head, Classify | Regress):
        yield _boosted(job, job.head)
    wanted, overhead = changes(job, prepared, spent), 0.0
    for number, (role, change) in enumerate(wanted):
        began = time.monotonic()
        if (seconds := (deadline - began) / (len(wanted) - number) - overhead) <= 0:
            continue
        inform(f"Trying it {role}, with {' '.join(as_flags(change))}.")
        values = request.values | change
        if job._family.description.training is not None:
            values["max_time"] = seconds
        with contextlib.suppress(MltkError):  # It diverged, or is too large.
            other = experiment(job._family, values, request.kind, prepared, job.device)
            found = Trial(role, change, losses(other, other.train), losses(other, other.valid))
            overhead = max(overhead, time.monotonic() - began - seconds)
            yield found


def _boosted(job: Job, head: Classify | Regress) -> Trial:
    """On a table, trees show within a second or two what can be learnt, whatever the family."""
    width = len(job.shape.numbers) + len(job.shape.categories)
    most = max(200, min(_TREE_ROWS, _TREE_CELLS // width // head.outputs))
    x, y = Features.of(job.shape, job.train, most).values, job.train.target.cpu().numpy()
    y = y[spaced(len(y), most)]
    make = (
        HistGradientBoostingClassifier
        if isinstance(head, Classify)
        else HistGradientBoostingRegressor
    )
    rounds = max(10, min(150, 600 // head.outputs))
    model = make(
        max_iter=rounds, max_leaf_nodes=int(np.clip(len(y) // 100, 4, 31)), early_stopping=False
    ).fit(x, y)
    found = []
    for data in (job.train, job.valid):
        rows = Features.of(job.shape, data, MEASURED).values
        if isinstance(head, Classify):
            outputs = np.full((len(rows), head.outputs), -20.0)
            outputs[:, model.classes_] = np.log(model.predict_proba(rows) + 1e-9)[
                :, : len(model.classes_)
            ]
        else:
            outputs = model.predict(rows)[:, None]
        found.append(head.losses(outputs, data.target.cpu().numpy()[spaced(len(data), MEASURED)]))
    return Trial("boosted trees", {}, *found)
