"""The steps from which the recipes are made: encoding within a deadline, and the shared loop."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from mltk.plugins import Dataset, Job, Joined, fit, network_outputs, temporary_folder
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.network import PretrainedNetwork

START = 20_000  # Answers that are enough for a head that is then tuned.
ENCODING, ENCODING_ALONE = 0.35, 0.85  # Its share of --max-time, with tuning and without.
# Tuning starts from a head with this many times the best penalty. The best head has next to no
# loss on the training examples, and so nothing to teach the encoder.
SOFTER = 10
SCALES = [2 ** (step / 6) for step in range(-12, 7)]


Judge = Callable[[Tensor], float]  # From the validation outputs to a loss.


def plain_loss(job: Job) -> probe.Loss:
    return job.head.for_training(replace(job.training, label_smoothing=0)).loss


def encode_within(
    job: Job, network: PretrainedNetwork, data: Dataset, most: float, deadline: float
) -> probe.Encoded:
    parts = data.parts if isinstance(data, Joined) else [data]
    batches = (probe.sample_batches(part, job.head, most, deadline) for part in parts)
    return probe.encode(network, job.head, itertools.chain.from_iterable(batches))


@contextlib.contextmanager
def mixed_precision(job: Job, network: PretrainedNetwork, wanted: bool = True) -> Iterator[None]:
    """Within the block, a CPU that has instructions for bfloat16 uses them, if `--bf16` is on."""
    network.cpu_bf16 = wanted and job.training.bf16 and job.device.type == "cpu" and has_bf16()
    yield
    network.cpu_bf16 = False


def has_bf16() -> bool:
    """Say whether the CPU has instructions for bfloat16."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def valid_outputs(job: Job) -> Tensor:
    outputs = network_outputs(job.model, job.head, job.valid, probe.BATCH)
    return torch.from_numpy(outputs).to(job.device)


def tune(job: Job, network: PretrainedNetwork, judge: Judge, deadline: float) -> int:
    """Run the shared loop until the deadline at most, and return the epoch that it kept."""
    limit = deadline - time.monotonic() if math.isfinite(deadline) else None
    hurried = replace(job, training=replace(job.training, max_time=limit))
    with mixed_precision(job, network), _without_frozen(network):
        fit(hurried, rates=network.encoder.rates(), validate=lambda: judge(valid_outputs(job)))
    return int(min(job.history, key=lambda line: line["valid_loss"])["epoch"])


def tune_aside(
    job: Job, network: PretrainedNetwork, judge: Judge, epochs: int, deadline: float
) -> None:
    """Tune with no history and no checkpoint in the run."""
    with temporary_folder() as folder:
        training = replace(job.training, epochs=epochs, patience=0)
        aside = replace(job, training=training, folder=folder, scratch=True, history=[])
        if job.refitting:  # The loop then trains for the epochs of its stage's choice.
            aside = replace(aside, stages=itertools.count())
        tune(replace(aside, choices={"epochs": [epochs]}), network, judge, deadline)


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
