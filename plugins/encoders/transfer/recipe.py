"""Fits a pretrained network: the head on frozen vectors, and then the whole (Kumar et al., 2022).

A head that starts at random would drag the encoder away from what it knows.
"""

import math
import time
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mltk.plugins import (
    Job,
    Joined,
    Relabelled,
    Training,
    counted,
    inform,
    load_encoder,
    notice,
    silenced,
)
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.network import PretrainedNetwork
from mltk.plugins.encoders.transfer.self_training import is_gain, self_train
from mltk.plugins.encoders.transfer.tuning import (
    ENCODING,
    ENCODING_ALONE,
    SCALES,
    SOFTER,
    START,
    encode_within,
    mixed_precision,
    plain_loss,
    tune,
    tune_aside,
    valid_outputs,
)

_BEFORE_UNLABELLED = 0.25  # Of the time for tuning, if the unlabelled examples are to follow.
_PUPIL_PENALTY = 1e-2
_TEMPERATURE = 3  # At which a teacher's classes are learnt (Hinton et al., 2015).


def fine_tuning(shape: Any, examples: int) -> Training:
    """Return the loop's defaults for the shape that a kind gives under `--pretrained`."""
    encoder = load_encoder(shape.encoder.plugin)
    rate = encoder.learning_rate(shape.encoder.view(encoder.config_type))
    usual = Training(
        epochs=6 if examples < 2000 else 4 if examples < 20_000 else 2,
        batch_size=shape.batch_size,
        learning_rate=float(f"{rate:.2g}"),
        warmup=0.1,
        clip=1.0,
        patience=0,
        bf16=True,
    )
    return encoder.tuning(usual, examples)


def fine_tune(job: Job, *, freeze: bool = False) -> None:
    """Fit a `PretrainedNetwork`. With `freeze`, the encoder stays as it is.

    `--max-time` covers every step. With few examples, those held out choose the settings and give
    the validation figures, and the network is then fitted again on all of them.
    """
    network, head, began = job.model, job.head, time.monotonic()
    assert isinstance(network, PretrainedNetwork)
    if job.teacher_outputs is not None:
        _learn_from_teacher(job, network, job.teacher_outputs)
        return
    budget = math.inf if job.training.max_time is None else job.training.max_time
    job, loss = _with_usable_evidence(job), plain_loss(job)
    next(job.stages)  # Like the loop, the probe fits whatever loss the head has.
    if job.refitting:
        _refit(job, network, began + budget, freeze)
        return
    few = _few(head.layout.count(job.train.target), head.outputs)
    refit = job.may_refit and few
    tuning_share = 0.45 if refit else 1  # Of the time left, as a refit tunes a second time.

    with mixed_precision(job, network, wanted=not freeze):
        valid = probe.encode(network, head, job.valid.in_order(probe.BATCH))
        reserve = 3 * (time.monotonic() - began)  # For the validation passes that end the tuning.
        # Encoding leaves time for tuning only if that time would be enough to tune in.
        tunable = not freeze and ((1 - ENCODING) * budget - reserve) * tuning_share >= reserve
        deadline = began + (ENCODING if tunable else ENCODING_ALONE) * budget
        batches = probe.sample_batches(job.train, head, math.inf if freeze else START, deadline)
        train = probe.encode(network, head, batches)
    splits = (train + valid).folds() if refit else [(train, valid)]
    penalty = probe.choose_penalty(splits, loss, head.outputs)
    names = probe.encode_all(network, head, job.class_names) if few and job.class_names else None
    if names and probe.helps(names, splits, loss, penalty, head.outputs):
        inform("The names of the classes help on validation, so each is learnt as an example.")
        train = train + names
    else:
        job = replace(job, class_names=None)
    probe.fit_probe(network, train, loss, penalty)
    frozen = network.read(valid.vectors).detach()

    def judge(outputs: Tensor) -> float:
        """Return the loss at the best scale, as later epochs are often better but overconfident."""
        return min(loss(scale * outputs, valid.target).item() for scale in SCALES)

    inform(f"Fitted the head to the frozen encoder, with validation loss {judge(frozen):.4f}.")

    epochs, outputs, start, asked_frozen = 0, frozen, _tunable_weights(network), freeze
    seconds = (began + budget - time.monotonic() - reserve) * tuning_share
    ending = time.monotonic() + seconds
    if not freeze and job.world.all_reduce((seconds < reserve) * job.world.is_main)[0]:
        job.out_of_time("--max-time leaves no time to tune the encoder, so it stays as published.")
        freeze = True
    elif not freeze:
        probe.fit_probe(network, train, loss, SOFTER * penalty)
        epochs = tune(_with_names(job), network, judge, _before_unlabelled(job, ending))
        if judge(outputs := valid_outputs(job)) >= judge(frozen):
            notice("Tuning the encoder did not help, so it stays as published; --freeze skips it.")
            epochs = 0
    if not epochs:
        network.load_state_dict(start, strict=False)
        # The frozen outputs are the file's own only if they were not worked out in bfloat16.
        outputs = frozen if asked_frozen else valid_outputs(job)
    if job.unlabelled:
        before = _tunable_weights(network)
        self_train(job, network, [job.train], penalty, ending, None if freeze else judge)
        if is_gain(taught := valid_outputs(job), outputs, valid.target):
            outputs = taught
        else:
            network.load_state_dict(before, strict=False)
            job = replace(job, unlabelled=None)
    job.valid_outputs(outputs, refitted=refit)
    job.choices.update(penalty=penalty, tuned=bool(epochs))
    job.choices.update(class_names=bool(job.class_names), unlabelled=bool(job.unlabelled))

    if refit:
        notice(
            f"The examples are few, so fitting again on all {len(job.train) + len(job.valid):,}. "
            "The validation figures are from before that; --valid-fraction keeps its rows apart."
        )
        network.load_state_dict(start, strict=False)
        probe.fit_probe(network, train + valid, loss, penalty * (SOFTER if epochs else 1))
        labelled, ending = [job.train, job.valid], began + budget - reserve / 3
        with silenced():  # Its losses are on examples that it has seen.
            if epochs:
                every = _with_names(replace(job, train=Joined(*labelled)))
                tune_aside(every, network, judge, epochs, _before_unlabelled(job, ending))
            if job.unlabelled:
                self_train(job, network, labelled, penalty, ending, None if freeze else judge)


def _refit(job: Job, network: PretrainedNetwork, deadline: float, freeze: bool) -> None:
    """Fit as the first job chose to: with its penalty, and for its epochs of tuning."""
    tuned, penalty, now = job.choices["tuned"], job.choices["penalty"], time.monotonic()
    job = job if job.choices["class_names"] else replace(job, class_names=None)
    job = job if job.choices["unlabelled"] else replace(job, unlabelled=None)
    encoded_by = now + (ENCODING if tuned else ENCODING_ALONE) * (deadline - now)
    with mixed_precision(job, network, wanted=tuned):
        most = START if tuned else math.inf
        train = encode_within(job, network, _with_names(job).train, most, encoded_by)
    probe.fit_probe(network, train, plain_loss(job), penalty * (SOFTER if tuned else 1))
    if tuned:
        tune(_with_names(job), network, float, _before_unlabelled(job, deadline))
    if job.unlabelled:
        self_train(job, network, [job.train], penalty, deadline, None if freeze else float)


def _learn_from_teacher(job: Job, network: PretrainedNetwork, outputs: Tensor) -> None:
    """Keep the last epoch. Soft targets are hard to overfit, so validation would pick by noise."""
    temperature = _TEMPERATURE if job.head.target_type == "categorical" else 1
    target = job.head.soft_target(outputs / temperature)
    assert target is not None
    job, now = replace(job, train=Relabelled(job.train, target)), time.monotonic()
    train = encode_within(job, network, job.train, START, now + ENCODING * job.max_time)
    probe.fit_probe(network, train, plain_loss(job), _PUPIL_PENALTY)
    tune_aside(
        replace(job, refitting=True), network, float, job.training.epochs, now + job.max_time
    )
    for weight in network.output.parameters():
        weight.data *= temperature


def _with_usable_evidence(job: Job) -> Job:
    """Return the job without what only one process can learn from, under a head of soft targets."""
    if job.world.size == 1 and job.head.soft_target(torch.zeros(1, job.head.outputs)) is not None:
        return job
    if job.unlabelled:
        notice(f"Skipped {counted(len(job.unlabelled), 'example')} with no target.")
    return replace(job, unlabelled=None, class_names=None)


def _with_names(job: Job) -> Job:
    return replace(job, train=Joined(job.train, job.class_names)) if job.class_names else job


def _before_unlabelled(job: Job, deadline: float) -> float:
    now = time.monotonic()
    return now + _BEFORE_UNLABELLED * (deadline - now) if job.unlabelled else deadline


def _tunable_weights(network: PretrainedNetwork) -> dict[str, Tensor]:
    weights = {"mean": network.mean, "spread": network.spread}
    weights |= {name: p for name, p in network.named_parameters() if p.requires_grad}
    return {name: value.detach().clone() for name, value in weights.items()}


def _few(answers: float, outputs: int) -> bool:
    return answers <= min(5000, max(1000, 25 * outputs))
