"""Trains the `mlp`. A skewed positive target is tried on a log scale too."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk import plugins
from mltk.plugins import Batch, Dataset, Job, LogScale, MltkError

from .model import MLP

_OUTLIERS = 2  # Squared errors are heavy-tailed: one row can make half of a validation loss.


class _Rivals(nn.Module):
    """Trains one network and carries another along, so that a checkpoint holds both."""

    def __init__(self, trained: MLP, carried: MLP) -> None:
        super().__init__()
        self.trained, self.carried = trained, carried.requires_grad_(False)

    def forward(self, numbers: Tensor, categories: Tensor, *, each: bool = False) -> Tensor:
        outputs: Tensor = self.trained(numbers, categories, each=each)
        return outputs


def train(job: Job) -> None:
    model = job.model
    assert isinstance(model, MLP)
    trim = _OUTLIERS if job.head.target_type == "continuous" else 0
    kept = model.scale  # Of the run of --from.
    if job.refitting and job.choices.get("log scale"):
        kept = LogScale.fit(job.head, job.train, skewed=True)
        job = replace(job, choices={"epochs": job.choices["epochs"][1:]})  # Of its second fit.
    if kept:
        model.scale = None
        _fit(_on_scale(job, kept), trim=trim)
        rows = job.train if job.refitting else job.valid
        kept.calibrate(_outputs(model, rows), rows.target)
        model.scale = kept
        return
    undecided = job.options.log_target and not (job.warm_start or job.refitting)
    scale = LogScale.fit(job.head, job.train) if undecided else None
    if scale is None:
        _fit(job, trim=trim)
        return

    plugins.notice("The target is skewed, so a log scale is tried too; --no-log-target skips it.")
    if job.training.max_time is not None:
        job = replace(job, training=replace(job.training, max_time=job.training.max_time / 2))
    logged = copy.deepcopy(model)
    _fit(job, trim=trim)
    _fit(replace(_on_scale(job, scale), model=_Rivals(logged, model)), trim=trim)
    model.requires_grad_(True)

    outputs = _outputs(logged, job.valid)
    scale.calibrate(outputs, job.valid.target)
    on_log_scale, plain = (
        job.head.losses(own, job.valid.target).sort().values[:-trim].sum()
        for own in (scale(outputs), _outputs(model, job.valid))
    )
    if on_log_scale < plain:
        model.load_state_dict(logged.state_dict())
        model.scale, job.choices["log scale"] = scale, True
    plugins.inform(
        f"Kept the {'plain' if model.scale is None else 'log'} scale, which validates better."
    )


def _fit(job: Job, trim: int) -> None:
    """Members learn apart, which keeps them different. Validation judges their mean."""

    def each_alone(batch: Batch) -> Tensor:
        targets = torch.cat([batch.target] * job.options.members)
        return job.head.loss(job.model(*batch.inputs, each=True), targets)

    plugins.fit(job, trim=trim, loss=each_alone if job.options.members > 1 else None)


def _on_scale(job: Job, scale: LogScale) -> Job:
    if job.train.target.ndim > 1:
        raise MltkError("A run on a log scale cannot go on with --weight. Train without --from.")
    return replace(job, train=scale.encode(job.train), valid=scale.encode(job.valid))


def _outputs(model: MLP, data: Dataset) -> Tensor:
    with torch.no_grad():
        return torch.cat([model.eval()(*batch.inputs) for batch in data.in_order(4096)])
