"""Trains a model that is thrown away, and measures any model's loss in a way that compares."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mltk.core.contract.head import Head
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import evenly_spaced
from mltk.core.data.ragged import Ragged
from mltk.core.errors import MltkError, silenced
from mltk.core.files import temporary_folder
from mltk.core.onnx.ports import Array
from mltk.core.settings import Training
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.minimising import minimise
from mltk.core.training.prepare import PreparedData
from mltk.core.training.setup import new_job, run_job

MEASURED = 2048  # Examples.
_GROUPS = 32  # In which a family's own loss is taken, which gives only a mean.


def experiment(
    config: TrainConfig,
    prepared: PreparedData,
    device: torch.device,
    observer: Callable[[Mapping[str, float]], None] | None = None,
) -> Job:
    """Train a model in silence. The `observer` is given each epoch's figures, and may raise."""
    with (
        silenced(),
        temporary_folder() as folder,
        new_job(config, prepared, device) as job,
    ):
        run_job(job := replace(job, folder=folder, scratch=True, observer=observer))
    job.model.eval()
    return job


def check_rankable(config: TrainConfig, head: Head) -> None:
    if not (head.has_loss or "loss" in config.family.own_hooks):
        raise MltkError(f"The task '{head.task}' has no loss by which to rank models. Train one.")


def losses(job: Job, data: Dataset, *, baseline: bool = False) -> Array:
    """Return the loss of each answer of some examples, always the same ones, with no smoothing.

    With `baseline`, return those of the best model that ignores its input, if the head has one.
    """
    head = job.head.for_training(Training())
    rows = torch.from_numpy(evenly_spaced(len(data), MEASURED))
    job.model.eval()
    with torch.no_grad():
        if head.output_names or not head.has_loss:
            parts = rows[:: max(1, len(rows) // 512)].tensor_split(min(_GROUPS, len(rows)))
            return np.array([float(job.loss(data.batch(part))) for part in parts])
        parts = rows.tensor_split(min(data.steps(4 * job.training.batch_size), -(-len(rows) // 64)))
        batches = (data.batch(some) for part in parts for some in data.split_to_fit(part))
        outputs, target = (side.cpu() for side in head.layout.gather(job.model, batches))
    if data is job.valid and job.given_outputs:  # The model may have trained on these.
        [given] = job.given_outputs
        if len(given) != len(data):  # There is an answer for each position.
            counts = [head.layout.rows(data.batch([row]).target) for row in range(len(data))]
            rows = torch.from_numpy(Ragged(given, np.array(counts)).places(rows.numpy()))
        outputs = torch.from_numpy(given)[rows]
    if baseline and head.layout.by_row:
        outputs = _best_constant(head, target).expand_as(outputs)
    return head.losses(outputs, target).double().numpy()


def _best_constant(head: Head, target: Tensor) -> Tensor:
    start = torch.zeros(head.outputs)
    return minimise(lambda c: head.losses(c.expand(len(target), -1), target).mean(), start)
