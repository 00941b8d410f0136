"""How a `Forecaster` is trained, whichever family's it is."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import (
    Batch,
    Dataset,
    Job,
    Optimizer,
    Training,
    fit,
    inform,
    mean_loss,
    network_outputs,
)
from mltk.plugins.kinds.forecast.dataset import Windows
from mltk.plugins.kinds.forecast.layers import CALENDAR, CORRECTION, Forecaster

_CLASSICAL_STEPS, _CLASSICAL_RATE, _CLASSICAL_BATCH = 120, 0.1, 128
_SHARES = (0.0, 0.5, 1.0)
_PRIOR_SEGMENTS = 4  # With so many to validate on, half of the share that they favour is kept.
_REFIT = 0.4  # Of the steps that the best epoch took.


def fit_forecaster(job: Job) -> None:
    """Fit the classical forecast, and then the correction by the shared loop.

    Validation decides how much of the calendar and of the correction is kept. Where it was held out
    unasked, training then goes on with it too, since the latest values matter most.
    """
    model, train, valid = job.model, job.train, job.valid
    assert isinstance(model, Forecaster)
    assert isinstance(train, Windows) and isinstance(valid, Windows)
    model.trust.copy_(torch.tensor([1, 0]))
    _fit_classical(job, model, train)
    if model.calendar:
        _choose_trust(job, model, CALENDAR, valid)
    if job.training.max_time is not None and job.may_refit:
        seconds = job.training.max_time / (1 + _REFIT)
        job = replace(job, training=replace(job.training, max_time=seconds))
    model.trust[CORRECTION] = 1
    fit(job)
    share = _choose_trust(job, model, CORRECTION, valid)
    inform(f"Validation keeps {share:.0%} of the network's correction to exponential smoothing.")
    if job.may_refit:
        size = 4 * job.training.batch_size
        outputs = network_outputs(model, job.head, valid, size)
        job.valid_outputs(torch.from_numpy(outputs), refitted=True)
        inform("Training on the validation steps too. Their scores are from before that.")
        whole = train.with_validation()
        if share <= 0.5:  # A correction that counts for more needs the rest to stay as it is.
            _fit_classical(job, model, whole)
        if share:
            model.trust[CORRECTION] = 1
            _train_further(job, whole)
            model.trust[CORRECTION] = share
    model.requires_grad_(True).eval()


def _fit_classical(job: Job, model: Forecaster, train: Windows) -> None:
    """Find the most probable parameters under a standard normal prior, and freeze them."""
    parameters = [parameter.requires_grad_(True) for parameter in model.classical_parameters()]
    optimizer = Optimizer(nn.ParameterList(parameters), Training(weight_decay=0), {})
    effective_size = train.values / model.shape.horizon**0.5  # Windows overlap.
    size, usual = max(16, _CLASSICAL_BATCH // model.shape.targets), None
    for step, batch in enumerate(_draw(train, size, _CLASSICAL_STEPS, job.seed)):
        loss = job.head.loss(model(*batch.inputs, classical=True), batch.target)
        usual = loss.detach() if usual is None else usual.lerp(loss.detach(), 0.1)
        prior = torch.cat([parameter.flatten() for parameter in parameters]).square().sum() / 2
        rate = _CLASSICAL_RATE * (1 - step / _CLASSICAL_STEPS)
        _descend(optimizer, parameters, loss / (usual + 1e-6) + prior / effective_size, rate)
    for parameter in parameters:
        parameter.requires_grad_(False)


def _choose_trust(job: Job, model: Forecaster, part: int, valid: Windows) -> float:
    """Set a part's factor to the best on validation, less as far as that could be chance."""
    segments = valid.segments / max(1, model.shape.lumpiness)  # Few of them hold a large value.
    credibility = segments / (segments + _PRIOR_SEGMENTS)
    losses = []
    for share in _SHARES:
        model.trust[part] = share
        losses.append(mean_loss(job, valid))
    model.trust[part] = share = round(_SHARES[losses.index(min(losses))] * credibility, 2)
    return share


def _train_further(job: Job, whole: Dataset) -> None:
    """Train on all the data for a share of the steps that validation found best."""
    model, training = job.model.train(), job.training
    best = min(job.history, key=lambda line: line["valid_loss"])
    steps = _REFIT * best["epoch"] * job.train.steps(training.batch_size)
    if training.max_time is not None and job.history[-1]["seconds"] >= training.max_time:
        steps *= 1 - 1 / best["epoch"]  # That epoch may have been cut short.
    optimizer = Optimizer(model, training, {})
    for step, batch in enumerate(_draw(whole, training.batch_size, int(steps), job.seed)):
        rate = training.learning_rate / 2 * min((step + 1) / 20, 1 - step / steps)
        _descend(optimizer, list(model.parameters()), job.loss(batch), rate)


def _draw(data: Dataset, size: int, count: int, seed: int) -> Iterator[Batch]:
    torch.manual_seed(seed)
    epochs = (data.batches(size, shuffle=True) for _ in itertools.count())
    return itertools.islice(itertools.chain.from_iterable(epochs), count)


def _descend(optimizer: Optimizer, parameters: Sequence[Tensor], loss: Tensor, rate: float) -> None:
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
    optimizer.step(rate)
