"""Fits what follows frozen vectors: a linear head, or a Gaussian of normal sound."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from mltk.plugins import (
    Batch,
    Encoded,
    Head,
    Job,
    Progress,
    choose_penalty,
    fit_layer,
    inform,
    notice,
)
from mltk.plugins.kinds.audio.augment import Augmentation
from mltk.plugins.kinds.audio.dataset import AudioDataset
from mltk.plugins.kinds.audio.network import AnomalyNetwork, AudioEmbedder, AudioNetwork

BATCH = 16
_MOST_VECTORS, _CHOOSING = 25_000, 4000  # That a head is fitted to, and its penalty chosen on.
_FEWEST = 256  # Clips that are learnt however short the time.
_COPIES, _COPIED_FRAMES = 4, 600_000  # Varied copies of few clips.
_ENCODING = 0.7  # Its share of --max-time.


def fit_head(job: Job, network: AudioNetwork, choose_ways: Callable[[], Sequence[str]]) -> None:
    """Fit the last layer to the vectors of the clips and, if those are few, of varied copies."""
    (train, valid), loss, outputs = datasets_of(job), plain_head(job).loss, job.head.outputs
    deadline = job.started + _ENCODING * job.max_time
    next(job.stages)  # Like the loop, it fits whatever loss the head has.
    held = None if job.refitting else encode(network, valid.in_order(BATCH))
    own = encode(network, _in_time(job, train, deadline))
    late = Encoded(own.vectors[:0], own.target[:0]) if held is None else held
    clips, frames = len(own) + len(late), int(train.frames.sum() + valid.frames.sum())
    copies = min(_COPIES, _COPIED_FRAMES // frames, _MOST_VECTORS // (2 * clips))
    ways = choose_ways() if copies and time.monotonic() < deadline else ()
    for _ in range(copies if ways else 0):
        if time.monotonic() < deadline:
            own += encode(network, varied_batches(train, Augmentation(job.shape, ways)))
        if time.monotonic() < deadline and job.may_refit:
            late += encode(network, varied_batches(valid, Augmentation(job.shape, ways)))
    own = standardise(network, own)
    if held is not None:
        held, late = (
            Encoded((part.vectors - network.mean) / network.spread, part.target)
            for part in (held, late)
        )
        some = own.take(torch.randperm(len(own))[:_CHOOSING])
        job.choices["penalty"] = choose_penalty([(some, held)], loss, outputs)

    def fit_last(examples: Encoded) -> None:
        weight, bias = fit_layer(examples, loss, job.choices["penalty"], outputs)
        network.output.load_state_dict({"weight": weight, "bias": bias})

    fit_last(own)
    if held is None:
        return
    job.valid_outputs(answers := network.output(held.vectors).detach(), refitted=job.may_refit)
    figure = loss(answers, held.target)
    inform(f"Fitted the head to the frozen encoder, with validation loss {figure:.4f}.")
    if job.may_refit:
        say_refit(clips)
        fit_last(own + late)


@torch.no_grad()
def fit_gaussian(job: Job, network: AnomalyNetwork) -> None:
    """Fit the normal windows' mean and covariance. Percentiles come from the clips held out."""
    batches = _in_time(job, datasets_of(job)[0], job.started + _ENCODING * job.max_time)
    vectors = torch.cat(
        [network.eval().each_window(b.inputs[0], b.inputs[1], network.features)[0] for b in batches]
    )
    scaled = standardise(network, Encoded(vectors, vectors[:, 0]), balanced=True).vectors
    # With as many directions as windows, the file would hold each window's vector.
    count = max(1, min(network.directions.shape[1], len(scaled) // 4))
    _, sizes, directions = torch.svd_lowrank(scaled, min(2 * count, *scaled.shape), 4)
    variances = sizes[:count].square() / len(scaled)
    rest = (scaled.square().sum() / len(scaled) - variances.sum()).clamp(min=1e-3)
    rest = rest / (min(scaled.shape) - count + 1)
    network.shrinkage.zero_()[:count] = 1 - (rest / (variances + rest)).sqrt()
    network.directions.zero_()[:, :count] = directions[:, :count]
    inform(f"Fitted a Gaussian to {len(vectors):,} windows of normal sound.")


def encode(network: AudioEmbedder, batches: Iterable[Batch]) -> Encoded:
    network.eval()
    with torch.no_grad():
        pairs = [(network.pooled(*batch.inputs), batch.target) for batch in batches]
    return Encoded(*(torch.cat(side) for side in zip(*pairs, strict=True)))


def _in_time(job: Job, data: AudioDataset, deadline: float) -> Iterator[Batch]:
    """Yield each clip once, in a random order, until there are enough or it is the `deadline`."""
    pools = torch.randperm(len(data))[:_MOST_VECTORS].split(16 * BATCH)
    groups, done = [rows for pool in pools for rows in data.group_by_length(pool, BATCH)], 0
    with Progress(len(groups), 1, "encoding") as progress:
        for step, number in enumerate(torch.randperm(len(groups)).tolist(), 1):
            yield data.batch(groups[number])
            progress.step(step)
            done += len(groups[number])
            if (
                time.monotonic() > deadline
                and step < len(groups)
                and done >= min(_FEWEST, len(job.valid))
            ):
                job.out_of_time(f"--max-time let {done:,} of the {len(data):,} clips be learnt.")
                return
    if done < len(data):
        notice(f"Learnt {done:,} of the {len(data):,} clips, drawn at random, to spare memory.")


def varied_batches(data: AudioDataset, augmentation: Augmentation | None) -> Iterator[Batch]:
    groups = data.group_by_length(torch.arange(len(data)), BATCH)
    return (data.varied(rows, augmentation) for rows in groups)


def standardise(network: AudioEmbedder, own: Encoded, balanced: bool = False) -> Encoded:
    """Set the network's `mean` and `spread`, and scale the vectors in place.

    If `balanced`, the spectrogram's statistics weigh as much as all the encoder's features.
    """
    spread, network.mean = torch.std_mean(own.vectors, 0, correction=0)
    network.spread = spread.clamp(min=0.01)
    if balanced and network.encoder:
        network.spread[network.statistics] /= math.sqrt(network.width / (4 * network.mels) - 1)
    return Encoded(own.vectors.sub_(network.mean).div_(network.spread), own.target)


def datasets_of(job: Job) -> tuple[AudioDataset, AudioDataset]:
    assert isinstance(job.train, AudioDataset) and isinstance(job.valid, AudioDataset)
    return job.train, job.valid


def plain_head(job: Job) -> Head:
    return job.head.for_training(replace(job.training, label_smoothing=0))


def say_refit(clips: int) -> None:
    notice(
        f"Fitting again on {clips:,} clips, with those that validated. The validation figures are "
        "from before that; --valid-fraction keeps its rows apart."
    )
