"""How much the loss rises on rows that a model never saw, when a column is shuffled (Breiman)."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from mltk.core.contract.head import Head
from mltk.core.data.examples import evenly_spaced
from mltk.core.onnx.ports import Array
from mltk.core.scoring.uncertainty import clustered_error
from mltk.core.training.job import Job

_SECONDS, _REPEATS = 5, 3
_MOST_ROWS, _FEWEST_ROWS = 2000, 200
_RISK = 0.01  # That some column of no use is shown to matter.


@dataclass(frozen=True)
class Importance:
    rises: dict[str, float]  # For the columns that were measured. One within chance has 0.
    columns: int


def permutation_importance(
    job: Job, head: Head, masks: dict[str, list[list[bool]]], units: Array
) -> Importance:
    """Measure on as many validation rows as there is time for. Those of a unit err together."""
    models: list[Callable[..., Tensor]] = [job.model]
    if job.held_out:
        models = getattr(job.model, "by_fold", list)()
    if not models:
        return Importance({}, len(masks))
    folds = np.repeat(range(len(models)), [len(rows) for rows in job.held_out] or len(job.valid))

    def losses(rows: Array, inputs: list[Tensor], target: Tensor) -> Array:
        parts = torch.arange(len(rows)).split(
            np.bincount(folds[rows], minlength=len(models)).tolist()
        )
        with torch.no_grad():
            outputs = [
                m(*(x[own] for x in inputs))
                for m, own in zip(models, parts, strict=True)
                if len(own)
            ]
            return head.losses(torch.cat(outputs), target).double().numpy(force=True)

    began, rows = time.perf_counter(), evenly_spaced(len(job.valid), _MOST_ROWS)
    batch = job.valid.batch(rows.tolist())
    losses(rows, list(batch.inputs), batch.target)
    passes = _SECONDS / len(masks) / (time.perf_counter() - began)  # That each column has time for.
    rows = evenly_spaced(len(job.valid), max(_FEWEST_ROWS, int(len(rows) * min(passes, 1))))
    inputs, target = job.valid.batch(rows.tolist())
    before, random = losses(rows, list(inputs), target), torch.Generator().manual_seed(0)

    rises, sure = {}, -ndtri(_RISK / len(masks))
    for name, flags in masks.items():
        own, each = [target.new_tensor(part, dtype=torch.bool) for part in flags], []
        for _ in range(int(np.clip(passes, 1, _REPEATS))):
            order = torch.randperm(len(rows), generator=random)
            shuffled = [x[order].where(mask, x) for x, mask in zip(inputs, own, strict=True)]
            each.append(losses(rows, shuffled, target) - before)
        rise = np.mean(each, axis=0)
        error = clustered_error(rise, units[rows])
        rises[name] = float(rise.mean()) if rise.mean() > sure * error else 0.0
        if time.perf_counter() > began + 3 * _SECONDS:
            break
    return Importance(rises, len(masks))
