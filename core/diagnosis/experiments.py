"""Trains a model that is thrown away, and measures any model's loss in a way that compares."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mltk.core.errors import hushed
from mltk.core.family import Family
from mltk.core.heads import Classify, Regress
from mltk.core.kinds import Kind
from mltk.core.kinds.schema import spaced
from mltk.core.tensors import Array
from mltk.core.training.data import Dataset
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared
from mltk.core.training.starting import new_job

MEASURED = 2048  # Examples.
_GROUPS = 32  # In which a family's own loss is taken, which gives only a mean.


def experiment(
    family: Family, values: Mapping[str, Any], kind: Kind, prepared: Prepared, device: torch.device
) -> Job:
    with (
        hushed(),
        tempfile.TemporaryDirectory(prefix="mltk-") as folder,
        new_job(family, values, kind, prepared, device) as job,
    ):
        job = replace(job, folder=Path(folder), _scratch=True)
        family.call("train", job=job)
    job.model.eval()
    return job


def losses(job: Job, data: Dataset, *, trivial: bool = False) -> Array:
    """For each answer of some examples, with no smoothing or weights; always of the same ones.

    With `trivial`, those of a model that ignores its input, if the head has one.
    """
    head, rows = job.head, torch.from_numpy(spaced(len(data), MEASURED))
    job.model.eval()
    with torch.no_grad():
        if not isinstance(head, Classify | Regress):
            parts = rows[:: max(1, len(rows) // 512)].tensor_split(min(_GROUPS, len(rows)))
            return np.array([float(job.loss(data.batch(part))) for part in parts])
        found = []
        for part in rows.tensor_split(
            min(data.steps(4 * job.training.batch_size), -(-len(rows) // 64))
        ):
            batch = data.batch(part)
            outputs, target = head.answered(job.model(*batch.inputs), batch.target)
            if trivial:
                usual = np.log(np.maximum(head.shares, 1e-9)) if isinstance(head, Classify) else 0
                outputs = outputs.new_tensor(usual).expand_as(outputs)
            found.append(head.losses(outputs.cpu().numpy(), target.cpu().numpy()))
    return np.concatenate(found)


def error_of_mean(values: Array) -> float:
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
