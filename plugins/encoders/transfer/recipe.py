"""Fits a pretrained network: the head on frozen vectors, and then the whole (Kumar et al., 2022).

A head that starts at random would drag the encoder away from what it knows.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mltk.plugins import (
    Batch,
    Dataset,
    Job,
    Training,
    fit,
    inform,
    load_encoder,
    network_outputs,
    notice,
    silenced,
    temporary_folder,
)
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.network import PretrainedNetwork

_START = 20_000  # Answers that are enough for a head that is then tuned.
_ENCODING, _ENCODING_ALONE = 0.35, 0.85  # Its share of --max-time, with tuning and without.
# Tuning starts from a head with this many times the best penalty. The best head has next to no
# loss on the training examples, and so nothing to teach the encoder.
_SOFTER = 10
_SCALES = [2 ** (step / 6) for step in range(-12, 7)]

Judge = Callable[[Tensor], float]  # From the validation outputs to a loss.


def fine_tuning(shape: Any, examples: int) -> Training:
    """Return the loop's defaults for the shape that a kind gives under `--pretrained`."""
    encoder = load_encoder(shape.encoder.plugin)
    rate = encoder.learning_rate(shape.encoder.view(encoder.config_type))
    return Training(
        epochs=6 if examples < 2000 else 4 if examples < 20_000 else 2,
        batch_size=shape.batch_size,
        learning_rate=float(f"{rate:.2g}"),
        warmup=0.1,
        clip=1.0,
        patience=0,
        bf16=True,
    )


def fine_tune(job: Job, *, freeze: bool = False) -> None:
    """Fit a `PretrainedNetwork`. With `freeze`, the encoder stays as it is.

    `--max-time` covers every step. With few examples, those held out choose the settings and give
    the validation figures, and the network is then fitted again on all of them.
    """
    network, head, began = job.model, job.head, time.monotonic()
    assert isinstance(network, PretrainedNetwork)
    budget = math.inf if job.training.max_time is None else job.training.max_time
    loss = head.for_training(replace(job.training, label_smoothing=0)).loss
    next(job.stages)  # Like the loop, the probe fits whatever loss the head has.
    if job.refitting:
        _refit(job, network, loss, began + budget)
        return
    refit = job.may_refit and _few(head.layout.count(job.train.target), head.outputs)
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
    probe.fit_probe(network, train, loss, penalty)
    frozen = network.read(valid.vectors).detach()

    def judge(outputs: Tensor) -> float:
        """Return the loss at the best scale, as later epochs are often better but overconfident."""
        return min(loss(scale * outputs, valid.target).item() for scale in _SCALES)

    inform(f"Fitted the head to the frozen encoder, with validation loss {judge(frozen):.4f}.")

    epochs, outputs = 0, frozen
    start = {name: p.detach().clone() for name, p in network.named_parameters() if p.requires_grad}
    seconds = (began + budget - time.monotonic() - reserve) * tuning_share
    if not freeze and job.world.all_reduce((seconds < reserve) * job.world.is_main)[0]:
        job.out_of_time("--max-time leaves no time to tune the encoder, so it stays as published.")
    elif not freeze:
        deadline = time.monotonic() + seconds
        probe.fit_probe(network, train, loss, _SOFTER * penalty)
        epochs, outputs = _tune(job, network, judge, deadline), _valid_outputs(job)
        if judge(outputs) >= judge(frozen):
            notice("Tuning the encoder did not help, so it stays as published; --freeze skips it.")
            epochs = 0
    if refit or not epochs:
        network.load_state_dict(start, strict=False)
    # The frozen outputs are the file's own only if they were not worked out in bfloat16.
    job.valid_outputs(outputs if epochs or freeze else _valid_outputs(job), refitted=refit)
    job.choices.update(penalty=penalty, tuned=bool(epochs))

    if refit:
        notice(
            f"The examples are few, so fitting again on all {len(job.train) + len(job.valid):,}. "
            "The validation figures are from before that; --valid-fraction keeps its rows apart."
        )
        probe.fit_probe(network, train + valid, loss, penalty * (_SOFTER if epochs else 1))
        if epochs:
            _tune_on_all(job, network, judge, epochs, began + budget - reserve / 3)


def _refit(job: Job, network: PretrainedNetwork, loss: probe.Loss, deadline: float) -> None:
    """Fit as the first job chose to: with its penalty, and for its epochs of tuning."""
    tuned, now = job.choices["tuned"], time.monotonic()
    encoded_by = now + (_ENCODING if tuned else _ENCODING_ALONE) * (deadline - now)
    with _mixed_precision(job, network, wanted=tuned):
        batches = probe.sample_batches(
            job.train, job.head, _START if tuned else math.inf, encoded_by
        )
        train = probe.encode(network, job.head, batches)
    probe.fit_probe(network, train, loss, job.choices["penalty"] * (_SOFTER if tuned else 1))
    if tuned:
        _tune(job, network, float, deadline)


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


def _tune_on_all(
    job: Job, network: PretrainedNetwork, judge: Judge, epochs: int, deadline: float
) -> None:
    """Tune again. Its losses are on examples that it has seen, so they stay out of the run."""
    with temporary_folder() as folder, silenced():
        again = replace(
            job,
            train=_Joined(job.train, job.valid),
            training=replace(job.training, epochs=epochs, patience=0),
            folder=folder,
            scratch=True,
            history=[],
        )
        _tune(again, network, judge, deadline)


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


class _Joined(Dataset):
    """The batches of two data sets, shuffled together."""

    static_shapes = False

    def __init__(self, *parts: Dataset) -> None:
        self._parts = parts

    @property
    def cheap_to_repeat(self) -> bool:
        return False

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def steps(self, size: int) -> int:
        return sum(part.steps(size) for part in self._parts)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        streams = [part.batches(size, shuffle=shuffle) for part in self._parts]
        turns = [n for n, part in enumerate(self._parts) for _ in range(part.steps(size))]
        order = torch.randperm(len(turns)).tolist() if shuffle else range(len(turns))
        return (next(streams[turns[position]]) for position in order)
