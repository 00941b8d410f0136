"""Fits a pretrained network: the head on frozen vectors, and then the whole (Kumar et al., 2022).

A head that starts at random would drag the encoder away from what it knows.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from mltk.plugins import (
    Dataset,
    Job,
    Joined,
    Relabelled,
    Training,
    counted,
    fit,
    inform,
    load_encoder,
    network_outputs,
    notice,
    silenced,
    temporary_folder,
)
from mltk.plugins.encoders.transfer import probe, propagation
from mltk.plugins.encoders.transfer.network import PretrainedNetwork

_START = 20_000  # Answers that are enough for a head that is then tuned.
_ENCODING, _ENCODING_ALONE = 0.35, 0.85  # Its share of --max-time, with tuning and without.
# Tuning starts from a head with this many times the best penalty. The best head has next to no
# loss on the training examples, and so nothing to teach the encoder.
_SOFTER = 10
_SCALES = [2 ** (step / 6) for step in range(-12, 7)]

_BEFORE_UNLABELLED = 0.25  # Of the time for tuning, if the unlabelled examples are to follow.
_PSEUDO_EPOCHS = 2
_PUPIL_PENALTY = 1e-2
_TEMPERATURE = 3  # At which a teacher's classes are learnt (Hinton et al., 2015).

Judge = Callable[[Tensor], float]  # From the validation outputs to a loss.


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
    job, loss = _with_usable_evidence(job), _loss(job)
    next(job.stages)  # Like the loop, the probe fits whatever loss the head has.
    if job.refitting:
        _refit(job, network, began + budget, freeze)
        return
    few = _few(head.layout.count(job.train.target), head.outputs)
    refit = job.may_refit and few
    tuning_share = 0.45 if refit else 1  # Of the time left, as a refit tunes a second time.

    with _mixed_precision(job, network, wanted=not freeze):
        valid = probe.encode(network, head, job.valid.in_order(probe.BATCH))
        reserve = 3 * (time.monotonic() - began)  # For the validation passes that end the tuning.
        # Encoding leaves time for tuning only if that time would be enough to tune in.
        tunable = not freeze and ((1 - _ENCODING) * budget - reserve) * tuning_share >= reserve
        deadline = began + (_ENCODING if tunable else _ENCODING_ALONE) * budget
        batches = probe.sample_batches(job.train, head, math.inf if freeze else _START, deadline)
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
        return min(loss(scale * outputs, valid.target).item() for scale in _SCALES)

    inform(f"Fitted the head to the frozen encoder, with validation loss {judge(frozen):.4f}.")

    epochs, outputs, start, asked_frozen = 0, frozen, _tunable_weights(network), freeze
    seconds = (began + budget - time.monotonic() - reserve) * tuning_share
    ending = time.monotonic() + seconds
    if not freeze and job.world.all_reduce((seconds < reserve) * job.world.is_main)[0]:
        job.out_of_time("--max-time leaves no time to tune the encoder, so it stays as published.")
        freeze = True
    elif not freeze:
        probe.fit_probe(network, train, loss, _SOFTER * penalty)
        epochs = _tune(_with_names(job), network, judge, _before_unlabelled(job, ending))
        if judge(outputs := _valid_outputs(job)) >= judge(frozen):
            notice("Tuning the encoder did not help, so it stays as published; --freeze skips it.")
            epochs = 0
    if not epochs:
        network.load_state_dict(start, strict=False)
        # The frozen outputs are the file's own only if they were not worked out in bfloat16.
        outputs = frozen if asked_frozen else _valid_outputs(job)
    if job.unlabelled:
        before = _tunable_weights(network)
        _self_train(job, network, [job.train], penalty, ending, None if freeze else judge)
        if _is_gain(taught := _valid_outputs(job), outputs, valid.target):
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
        probe.fit_probe(network, train + valid, loss, penalty * (_SOFTER if epochs else 1))
        labelled, ending = [job.train, job.valid], began + budget - reserve / 3
        with silenced():  # Its losses are on examples that it has seen.
            if epochs:
                every = _with_names(replace(job, train=Joined(*labelled)))
                _tune_aside(every, network, judge, epochs, _before_unlabelled(job, ending))
            if job.unlabelled:
                _self_train(job, network, labelled, penalty, ending, None if freeze else judge)


def _refit(job: Job, network: PretrainedNetwork, deadline: float, freeze: bool) -> None:
    """Fit as the first job chose to: with its penalty, and for its epochs of tuning."""
    tuned, penalty, now = job.choices["tuned"], job.choices["penalty"], time.monotonic()
    job = job if job.choices["class_names"] else replace(job, class_names=None)
    job = job if job.choices["unlabelled"] else replace(job, unlabelled=None)
    encoded_by = now + (_ENCODING if tuned else _ENCODING_ALONE) * (deadline - now)
    with _mixed_precision(job, network, wanted=tuned):
        most = _START if tuned else math.inf
        train = _encode(job, network, _with_names(job).train, most, encoded_by)
    probe.fit_probe(network, train, _loss(job), penalty * (_SOFTER if tuned else 1))
    if tuned:
        _tune(_with_names(job), network, float, _before_unlabelled(job, deadline))
    if job.unlabelled:
        _self_train(job, network, [job.train], penalty, deadline, None if freeze else float)


def _self_train(
    job: Job,
    network: PretrainedNetwork,
    labelled: list[Dataset],
    penalty: float,
    deadline: float,
    judge: Judge | None,
) -> None:
    """Label the unlabelled examples, and learn them too. With no `judge`, only the head does.

    They are labelled by their neighbours under the encoder as it is now. Once that is tuned, what
    is near is what has the same class, and not what has the same topic.
    """
    assert job.unlabelled
    labelled, now = [*labelled, *filter(None, [job.class_names])], time.monotonic()
    inform(f"Learning from the {counted(len(job.unlabelled), 'example')} with no target.")
    with _mixed_precision(job, network, wanted=judge is not None):
        encoded_by = now + (_ENCODING if judge else _ENCODING_ALONE) * (deadline - now)
        known = _encode(job, network, Joined(*labelled), _START, math.inf)
        pool = _encode(job, network, job.unlabelled, math.inf, encoded_by)
    every = propagation.with_pseudo_labels(known, pool.vectors, job.head, _loss(job), penalty)
    penalty *= (_SOFTER if judge else 1) / propagation.SHARPER
    probe.fit_probe(network, every, _loss(job), penalty)
    if judge:
        soft = every.target.new_zeros(len(job.unlabelled), job.head.outputs)
        soft[pool.target] = every.target[-len(pool) :]  # A row of zeros adds nothing to a loss.
        train = Joined(*labelled * propagation.REPEATS, Relabelled(job.unlabelled, soft))
        _tune_aside(replace(job, train=train), network, judge, _PSEUDO_EPOCHS, deadline)


def _is_gain(after: Tensor, before: Tensor, truth: Tensor) -> bool:
    """Say whether validation shows a gain, in accuracy or in the Brier score at its best scale.

    Not in the log loss: a model is too sure of its own mistakes once it has learnt them.
    """

    def scores(outputs: Tensor) -> tuple[float, float]:
        true = one_hot(truth, outputs.shape[1])
        errors = ((true - (scale * outputs).softmax(1)).square().sum(1) for scale in _SCALES)
        accuracy = (outputs.argmax(1) == truth).float().mean()
        return float(accuracy), min(float(error.mean()) for error in errors)

    (new, new_brier), (old, old_brier) = scores(after), scores(before)
    gain = new > old or new_brier < old_brier
    verdict = "are kept" if gain else "did not help, and are left out"
    notice(
        f"The examples with no target {verdict}: on validation, accuracy went from {old:.3f} to "
        f"{new:.3f}, and the Brier score from {old_brier:.3f} to {new_brier:.3f}."
    )
    return gain


def _learn_from_teacher(job: Job, network: PretrainedNetwork, outputs: Tensor) -> None:
    """Keep the last epoch. Soft targets are hard to overfit, so validation would pick by noise."""
    temperature = _TEMPERATURE if job.head.target_type == "categorical" else 1
    target = job.head.soft_target(outputs / temperature)
    assert target is not None
    job, now = replace(job, train=Relabelled(job.train, target)), time.monotonic()
    train = _encode(job, network, job.train, _START, now + _ENCODING * job.max_time)
    probe.fit_probe(network, train, _loss(job), _PUPIL_PENALTY)
    _tune_aside(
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


def _loss(job: Job) -> probe.Loss:
    return job.head.for_training(replace(job.training, label_smoothing=0)).loss


def _encode(
    job: Job, network: PretrainedNetwork, data: Dataset, most: float, deadline: float
) -> probe.Encoded:
    parts = data.parts if isinstance(data, Joined) else [data]
    batches = (probe.sample_batches(part, job.head, most, deadline) for part in parts)
    return probe.encode(network, job.head, itertools.chain.from_iterable(batches))


def _tunable_weights(network: PretrainedNetwork) -> dict[str, Tensor]:
    weights = {"mean": network.mean, "spread": network.spread}
    weights |= {name: p for name, p in network.named_parameters() if p.requires_grad}
    return {name: value.detach().clone() for name, value in weights.items()}


@contextlib.contextmanager
def _mixed_precision(job: Job, network: PretrainedNetwork, wanted: bool = True) -> Iterator[None]:
    """Within the block, a CPU that has instructions for bfloat16 uses them, if `--bf16` is on."""
    network.cpu_bf16 = wanted and job.training.bf16 and job.device.type == "cpu" and has_bf16()
    yield
    network.cpu_bf16 = False


def has_bf16() -> bool:
    """Say whether the CPU has instructions for bfloat16."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def _valid_outputs(job: Job) -> Tensor:
    outputs = network_outputs(job.model, job.head, job.valid, probe.BATCH)
    return torch.from_numpy(outputs).to(job.device)


def _few(answers: float, outputs: int) -> bool:
    return answers <= min(5000, max(1000, 25 * outputs))


def _tune(job: Job, network: PretrainedNetwork, judge: Judge, deadline: float) -> int:
    """Run the shared loop until the deadline at most, and return the epoch that it kept."""
    limit = deadline - time.monotonic() if math.isfinite(deadline) else None
    hurried = replace(job, training=replace(job.training, max_time=limit))
    with _mixed_precision(job, network), _without_frozen(network):
        fit(hurried, rates=network.encoder.rates(), validate=lambda: judge(_valid_outputs(job)))
    return int(min(job.history, key=lambda line: line["valid_loss"])["epoch"])


def _tune_aside(
    job: Job, network: PretrainedNetwork, judge: Judge, epochs: int, deadline: float
) -> None:
    """Tune with no history and no checkpoint in the run."""
    with temporary_folder() as folder:
        training = replace(job.training, epochs=epochs, patience=0)
        aside = replace(job, training=training, folder=folder, scratch=True, history=[])
        aside = replace(aside, stages=itertools.count(), choices={"epochs": [epochs]})
        _tune(aside, network, judge, deadline)


@contextlib.contextmanager
def _without_frozen(network: PretrainedNetwork) -> Iterator[None]:
    """Within the block, weights that never change are not in the network's state.

    Token embeddings are up to four fifths of it, and each checkpoint would copy them many times.
    """
    frozen = [
        (module, name, weight)
        for module in network.modules()
        for name, weight in module.named_parameters(recurse=False)
        if not weight.requires_grad
    ]
    for module, name, weight in frozen:
        delattr(module, name)
        setattr(module, name, weight.data)
    yield
    for module, name, weight in frozen:
        setattr(module, name, weight)
