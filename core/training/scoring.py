"""Scores a trained network on the validation and test examples."""

from typing import Any

import numpy as np
import torch
from torch import nn

from mltk.core.contract.head import Head, Supervised, scored
from mltk.core.data.dataset import Dataset, as_array
from mltk.core.data.ragged import unnamed
from mltk.core.errors import MltkError, counted, notice, silenced
from mltk.core.onnx.ports import WEIGHT, Array, Feeds
from mltk.core.scoring.uncertainty import intervals
from mltk.core.training.job import Job
from mltk.core.training.loop import mean_loss
from mltk.core.training.prepare import PreparedData
from mltk.core.training.setup import validation_weights


def score(
    validated: tuple[Job, PreparedData], final: tuple[Job, PreparedData]
) -> tuple[Head, dict[str, Any], Feeds]:
    """Return the calibrated head, each part's metrics, and the validation outputs and truth.

    The test examples judge the `final` fit, and all others the one that had not learnt them.
    """
    prepared = validated[1]
    fits = {n: final if n == "test" else validated for n in prepared.datasets if n != "train"}
    kept = {name: outputs_and_truth(*fit, name) for name, fit in fits.items()}
    deciding = kept["valid"]
    if (weights := validation_weights(prepared)) is not None:
        heavy = np.unique(prepared.valid.table.rows[weights != deciding[WEIGHT]])
        notice(
            f"The weight of {counted(len(heavy), 'validation row')} would drown the rest. It "
            "counts in full in the scores, and as the next heaviest in choosing and calibrating."
        )
        deciding = deciding | {WEIGHT: weights}
    head, metrics = prepared.spec.head, {}
    if isinstance(head, Supervised):
        head = head.before_calibration(deciding)
    head = head.calibrate(kept.pop("calibration", deciding))
    for name, arrays in kept.items():
        job, data = fits[name][0], fits[name][1].datasets[name]
        metrics[name] = rescore(head, arrays) or {
            "examples": len(data),
            "loss": mean_loss(job, data.to(job.device)),
            "baseline": {"loss": None},
        }
    if advice := scored(head, kept["valid"]).advice():
        notice(advice)
    return head, metrics, kept["valid"]


def familiar_outputs(job: Job, prepared: PreparedData) -> Feeds:
    """Return the `outputs` for some training rows of a table, as the exported file will give them.

    They are not those of training, in which a row's target statistics came from other rows.
    """
    spec, rows = prepared.spec, prepared.familiar
    if spec.preprocessor.origin or not spec.inspector.column_masks():  # An encoder is too slow.
        return {}
    with silenced():
        data = spec.preprocessor.transform(rows, np.zeros(len(rows), np.int64), None)
    outputs = network_outputs(job.model, job.head, data.to(job.device), 256)
    return {"outputs": outputs}


def outputs_and_truth(job: Job, prepared: PreparedData, part: str) -> Feeds:
    data = prepared.datasets[part].to(job.device)
    if part == "valid" and job.given_outputs:
        [outputs] = job.given_outputs
    else:
        outputs = network_outputs(job.model, job.head, data, 4 * job.training.batch_size)
    if not np.isfinite(unnamed(outputs)).all():
        raise MltkError(
            "The trained model gives NaN or infinity. Look for extreme values in the data."
        )
    return {"outputs": outputs, **prepared.truths[part]}


def rescore(head: Head, kept: Feeds) -> dict[str, Any]:
    """Return the metrics of the network's outputs, with `intervals` for the main ones."""
    scorer = scored(head, kept)
    scores = scorer.evaluate()
    if scores and isinstance(head, Supervised):
        scores["intervals"] = intervals(scorer, scores)
    return scores


def network_outputs(model: nn.Module, head: Head, data: Dataset, size: int) -> Array:
    """Return the network's outputs, with a row for each true answer."""
    model.eval()
    rows = []
    for batch in data.in_order(size):
        with torch.no_grad():
            outputs = model(*batch.inputs)
        head.layout.check(outputs, batch.target)
        rows.append(as_array(head.layout.flatten(outputs, batch.target)[0]))
    return np.concatenate(rows)
