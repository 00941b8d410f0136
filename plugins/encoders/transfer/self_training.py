"""Learns from examples with no target: a probe's answers are spread over their neighbours.

This is label spreading (Zhou et al., 2004), started from a classifier's answers. The network is
then trained on those soft labels, as in Iscen et al. (2019).
"""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, one_hot

from mltk.plugins import Dataset, Head, Job, Joined, Relabelled, counted, inform, notice
from mltk.plugins.encoders.transfer import probe
from mltk.plugins.encoders.transfer.network import PretrainedNetwork
from mltk.plugins.encoders.transfer.probe import Encoded
from mltk.plugins.encoders.transfer.tuning import (
    ENCODING,
    ENCODING_ALONE,
    SCALES,
    SOFTER,
    START,
    Judge,
    encode_within,
    mixed_precision,
    plain_loss,
    tune_aside,
)

_NEIGHBOURS = 10
_FROM_NEIGHBOURS, _STEPS = 0.8, 5
_SHARPENING = (4, 2)  # Of each round: the power to which the probabilities are raised.
_BLOCK = 1024
_REPEATS = 3  # How many times a true label counts.
_SHARPER = 5  # With so many more labels, a probe needs a penalty that is this many times lower.
_EPOCHS = 2


def self_train(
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
    with mixed_precision(job, network, wanted=judge is not None):
        encoded_by = now + (ENCODING if judge else ENCODING_ALONE) * (deadline - now)
        known = encode_within(job, network, Joined(*labelled), START, math.inf)
        pool = encode_within(job, network, job.unlabelled, math.inf, encoded_by)
    every = with_pseudo_labels(known, pool.vectors, job.head, plain_loss(job), penalty)
    penalty *= (SOFTER if judge else 1) / _SHARPER
    probe.fit_probe(network, every, plain_loss(job), penalty)
    if judge:
        soft = every.target.new_zeros(len(job.unlabelled), job.head.outputs)
        soft[pool.target] = every.target[-len(pool) :]
        encoded = Relabelled(job.unlabelled.subset(pool.target), soft)
        train = Joined(*labelled * _REPEATS, encoded)
        tune_aside(replace(job, train=train), network, judge, _EPOCHS, deadline)


def is_gain(after: Tensor, before: Tensor, truth: Tensor) -> bool:
    """Say whether validation shows a gain, in accuracy or in the Brier score at its best scale.

    Not in the log loss: a model is too sure of its own mistakes once it has learnt them.
    """

    def scores(outputs: Tensor) -> tuple[float, float]:
        true = one_hot(truth, outputs.shape[1])
        errors = ((true - (scale * outputs).softmax(1)).square().sum(1) for scale in SCALES)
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


def with_pseudo_labels(
    known: Encoded, vectors: Tensor, head: Head, loss: probe.Loss, penalty: float
) -> Encoded:
    """Return the `known` examples, repeated, and after them the `vectors` with soft targets."""
    truth, count = one_hot(known.target, head.outputs).float(), len(known)
    joined = torch.cat([known.vectors, vectors])
    every = probe.standardised(joined)
    graph = _transitions(every)
    fitted = Encoded(every[:count], truth)
    order = torch.cat([*[torch.arange(count)] * _REPEATS, torch.arange(count, len(every))])
    for power in _SHARPENING:
        layer = probe.fit_layer(fitted, loss, penalty, head.outputs)
        start = head.soft_target(linear(every, *layer).detach())
        assert start is not None
        start[:count] = truth
        spread = start
        for _ in range(_STEPS):
            spread = start.lerp(graph @ spread, _FROM_NEIGHBOURS)
            spread[:count] = truth
        soft = (power * spread.clamp(min=1e-12).log()).softmax(1)
        fitted, penalty = Encoded(every, soft).take(order), penalty / _SHARPER
    return Encoded(joined[order], fitted.target)


def _transitions(vectors: Tensor) -> Tensor:
    """Return the sparse matrix that averages over each example's neighbours, in both directions."""
    unit, count = normalize(vectors), len(vectors)
    most = min(_NEIGHBOURS, count - 1)
    found = [(block @ unit.T).topk(most + 1) for block in unit.split(_BLOCK)]  # Itself is first.
    likeness, places = (torch.cat(side)[:, 1:].flatten() for side in zip(*found, strict=True))
    owners = torch.arange(count, device=unit.device).repeat_interleave(most)
    edges = torch.stack([torch.cat([owners, places]), torch.cat([places, owners])])
    weights = likeness.clamp(min=1e-3).pow(3).repeat(2)
    totals = weights.new_zeros(count).index_add(0, edges[0], weights)
    shares = weights / totals[edges[0]]
    return torch.sparse_coo_tensor(edges, shares, (count, count), check_invariants=False).coalesce()
