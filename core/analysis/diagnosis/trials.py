"""The other models that a diagnosis tries."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from mltk.core.analysis.diagnosis.shift import Features
from mltk.core.analysis.experiments import MEASURED, experiment, losses
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import evenly_spaced
from mltk.core.errors import MltkError, inform
from mltk.core.onnx.ports import Array
from mltk.core.options import as_flags
from mltk.core.runs.spec import ModelSpec
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData
from mltk.core.training.setup import resolve_training

Role = Literal["retrained", "simpler", "more flexible", "boosted trees"]
_TREE_ROWS, _TREE_CELLS = 20_000, 2_000_000


@dataclass(frozen=True)
class Trial:
    role: Role
    change: Mapping[str, Any]  # The options that differ from the run's.
    train: Array  # As `losses` gives them.
    valid: Array

    def to_json(self) -> dict[str, Any]:
        means = {"train": float(self.train.mean()), "valid": float(self.valid.mean())}
        return {"model": self.role, "flags": as_flags(self.change), **means}


def resized(job: Job, resize: Callable[..., Mapping[str, Any]] | None) -> dict[str, Any]:
    """Return the options that a family's `smaller` or `larger` would change."""
    wanted = resize(job.options, job.shape) if resize else {}
    return {name: v for name, v in wanted.items() if v != getattr(job.options, name)}


def changes(job: Job, prepared: PreparedData, spent: float) -> list[tuple[Role, dict[str, Any]]]:
    """Return the changes to try. `spent` is the seconds that the run's loop took."""
    description, usual = job.family.description, {}
    candidates: list[tuple[Role, dict[str, Any]]] = []
    if description.training is not None:
        own = asdict(job.training)
        given = asdict(resolve_training(job.family, job.options, prepared, {}))
        usual = {name: v for name, v in given.items() if v != own[name] and name != "max_time"}
        cut = job.training.max_time is not None and spent >= job.training.max_time
        longer = {"max_time": round(max(60, 10 * spent))} if cut else {}
        usual, rate = usual | longer, job.training.learning_rate
        rates = [{"learning_rate": float(f"{rate * factor:.3g}"), **longer} for factor in (5, 0.2)]
        candidates += [("retrained", change) for change in (usual, *rates) if change]
    sizes: dict[Role, Any] = {"simpler": description.smaller, "more flexible": description.larger}
    for role, resize in sizes.items():
        if change := resized(job, resize):
            candidates.append((role, change | usual))
    return candidates


def trials(
    job: Job, config: TrainConfig, prepared: PreparedData, spent: float, deadline: float
) -> Iterator[Trial]:
    """Train other models, each with an equal part of the time that is left."""
    if boosted := _boosted(job, prepared.spec):
        yield boosted
    wanted, overhead = changes(job, prepared, spent), 0.0
    for number, (role, change) in enumerate(wanted):
        began = time.monotonic()
        if (seconds := (deadline - began) / (len(wanted) - number) - overhead) <= 0:
            continue
        inform(f"Trying it {role}, with {' '.join(as_flags(change))}.")
        changed = config.updated(change)
        if job.family.description.training is not None:
            changed.values["max_time"] = seconds
        with contextlib.suppress(MltkError):  # It diverged, or is too large.
            other = experiment(changed, prepared, job.device)
            trial = Trial(role, change, losses(other, other.train), losses(other, other.valid))
            overhead = max(overhead, time.monotonic() - began - seconds)
            yield trial


def _boosted(job: Job, spec: ModelSpec) -> Trial | None:
    """On a table, fit trees: they show in a second or two what can be learnt by any family."""
    head, inspector, y = spec.head, spec.inspector, job.train.target.cpu().numpy()
    logits = head.target_type == "categorical" and y.max() < head.outputs
    plain = logits or (head.target_type == "continuous" and head.outputs == 1)
    if head.output_names or not (plain and y.ndim == 1 and inspector.column_masks()):
        return None
    width, folds = len(Features.of(inspector, job.train, 1).names), job.folds()
    most = max(200, min(_TREE_ROWS, _TREE_CELLS // width // head.outputs // len(folds)))
    make = HistGradientBoostingClassifier if logits else HistGradientBoostingRegressor
    rounds = max(10, min(150, 600 // head.outputs))

    def fitted(train: Dataset) -> Any:
        target = train.target.cpu().numpy()[evenly_spaced(len(train), most)]
        leaves = int(np.clip(len(target) // 100, 4, 31))
        model = make(max_iter=rounds, max_leaf_nodes=leaves, early_stopping=False)
        return model.fit(Features.of(inspector, train, most).values, target)

    def measure(model: Any, data: Dataset) -> Array:
        rows = Features.of(inspector, data, MEASURED).values
        outputs = np.full((len(rows), head.outputs), -20, np.float32)
        if logits:
            chances = model.predict_proba(rows)[:, : len(model.classes_)]
            outputs[:, model.classes_] = np.log(chances + 1e-9)
        else:
            outputs[:, 0] = model.predict(rows)
        target = data.target.cpu()[evenly_spaced(len(data), MEASURED)]
        return head.losses(torch.from_numpy(outputs), target).double().numpy()

    # Each validation row is answered by the trees of the fold that it is not in.
    models = [fitted(train) for train, _ in folds]
    measured = evenly_spaced(len(job.valid), MEASURED)
    owners = np.repeat(range(len(folds)), [len(valid) for _, valid in folds])[measured]
    each = np.array([measure(model, job.valid) for model in models])
    valid = each[owners, np.arange(len(owners))]
    return Trial("boosted trees", {}, measure(models[0], folds[0][0]), valid)
