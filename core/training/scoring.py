"""Scores a trained network on the validation and test examples."""

from typing import Any

import numpy as np
import torch
from torch import nn

from mltk.core.errors import MltkError
from mltk.core.heads import Head, Score, Supervised
from mltk.core.tensors import SEQUENCE, Array, Feeds
from mltk.core.training.data import Dataset
from mltk.core.training.job import Job
from mltk.core.training.loop import mean_loss
from mltk.core.training.prepare import Prepared


def score(job: Job, prepared: Prepared) -> tuple[dict[str, Any], Feeds]:
    """The metrics of each part, and what those of the validation part were worked out from."""
    metrics, kept, head = {}, {}, job.head
    sets = {
        name: data.to(job.device) for name, data in prepared.datasets.items() if name != "train"
    }
    for name in sets:
        outputs = outputs_of(job.model, head, sets[name], 4 * job.training.batch_size)
        if not np.isfinite(outputs).all():
            raise MltkError(
                "The trained model gives NaN or infinity. Look for extreme values in the data."
            )
        kept[name] = {"outputs": outputs}
        if isinstance(head, Supervised):
            groups = prepared.groups[name]
            places = {} if groups is None else {SEQUENCE: groups}
            kept[name] |= {"truth": prepared.truths[name], **places}
            metrics[name] = rescore(head, kept[name])
        elif isinstance(head, Score):
            found = head.summary(head.answers(outputs))
            metrics[name] = {"examples": len(outputs), **found, "baseline": dict.fromkeys(found)}
        else:
            loss = mean_loss(job, sets[name])
            metrics[name] = {"examples": len(sets[name]), "loss": loss, "baseline": {"loss": None}}
    return metrics, kept["valid"]


def rescore(head: Supervised, kept: Feeds) -> dict[str, object]:
    return head.scores(kept | head.answers(kept["outputs"]), kept["truth"])


def outputs_of(model: nn.Module, head: Head, data: Dataset, size: int) -> Array:
    """What the network gives, with a row for each true answer."""
    model.eval()
    rows = []
    for batch in data.in_order(size):
        with torch.no_grad():
            outputs = model(*batch.inputs)
        found = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        wanted = list(head.shape(batch.target))
        if None in wanted:
            if found[:1] != wanted[:1] or len(found) != 2 or outputs.dtype != torch.int64:
                raise MltkError(
                    "In evaluation mode the network must decode: int64 [batch, length]."
                )
        elif found != wanted:
            axes = "batch, length" if len(wanted) == 3 else "batch"
            raise MltkError(
                f"In evaluation mode the network gives {found} and not [{axes}, head.outputs], "
                f"here {wanted}. Make the last layer head.outputs wide."
            )
        rows.append(head.answered(outputs, batch.target)[0])
    whole = torch.cat(rows).cpu()
    return (whole.float() if whole.is_floating_point() else whole.int()).numpy()
