"""Fits a network for sound: a backbone from scratch, a head on frozen vectors, or a Gaussian."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mltk.plugins import (
    Batch,
    Encoded,
    Head,
    Job,
    MltkError,
    Progress,
    Training,
    choose_penalty,
    fit,
    fit_layer,
    inform,
    listing,
    network_outputs,
    notice,
    silenced,
    snapshot,
    temporary_folder,
)
from mltk.plugins.kinds.audio.augment import WAYS, Augmentation
from mltk.plugins.kinds.audio.dataset import CROP, AudioDataset
from mltk.plugins.kinds.audio.network import AnomalyNetwork, AudioEmbedder, AudioNetwork
from mltk.plugins.kinds.audio.shape import AudioShape

_BATCH = 16
_FRAMES = 5_000_000  # That a training from scratch goes through by default, for few clips.
_FEW = 5000  # Examples, up to which a backbone is trained again on those that validated too.
_MOST_VECTORS, _CHOOSING = 25_000, 4000  # That a head is fitted to, and its penalty chosen on.
_COPIES, _COPIED_FRAMES = 4, 600_000  # Varied copies of few clips, for a head on frozen vectors.
_MEASURED = ("pitch", "timing")
_ENCODING = 0.7  # Its share of --max-time.
_TRIED, _PENALTY = 400, 0.01  # Each way to vary clips is tried on so many, with this L2 penalty,
_BEARABLE = 0.25  # and may raise the loss by this share.
# A published encoder knows real noise and real rooms, and tells made ones from them.
_FOR_FROZEN = ("pitch", "timing", "bandwidth")


def default_training(shape: AudioShape, examples: int) -> Training:
    frames = min(shape.usual, CROP)
    batch_size = max(4, min(32, 8000 // frames, examples // 4))
    return Training(
        epochs=max(5, min(80, _FRAMES // (frames * examples))),
        batch_size=batch_size,
        learning_rate=4e-3,
        weight_decay=0.1,
        warmup=0.1,
        clip=1.0,
        label_smoothing=0.1,
        patience=0,  # The best epochs come last, when the rate has fallen.
    )


def fit_network(job: Job) -> None:
    if getattr(job.options, "max_latency", None):
        notice("Ignoring --max-latency, which is not for this data.")
    if job.warm_start and getattr(job.model, "frozen", False):
        raise MltkError(
            "This model of sound is fitted in one go, so it would forget the old clips. Leave out "
            "--from, and train on the old and the new ones together."
        )
    if isinstance(job.model, AnomalyNetwork):
        _fit_gaussian(job, job.model)
    elif isinstance(job.model, AudioNetwork) and job.model.frozen:
        _fit_head(job, job.model)
    else:
        _fit_backbone(job)


def _parts(job: Job) -> tuple[AudioDataset, AudioDataset]:
    assert isinstance(job.train, AudioDataset) and isinstance(job.valid, AudioDataset)
    return job.train, job.valid


def _plain_head(job: Job) -> Head:
    return job.head.for_training(replace(job.training, label_smoothing=0))


def _say_refit(job: Job) -> None:
    notice(
        f"Fitting again on all {len(job.train) + len(job.valid):,} clips. The validation figures "
        "are from before that; --valid-fraction keeps its rows apart."
    )


def _fit_backbone(job: Job) -> None:
    """Run the shared loop; and for few clips once more, with those that validated."""
    (train, valid), start, began = _parts(job), snapshot(job.model), time.monotonic()
    train.augmentation = Augmentation(job.shape, _safe_ways(job, WAYS), masks=True)
    if not (job.may_refit and len(train) <= _FEW and not job.head.output_names):
        fit(job)
        return
    fit(job.with_time_limit(0.4 * job.max_time))
    job.valid_outputs(network_outputs(job.model, job.head, valid, _BATCH), refitted=True)
    _say_refit(job)
    job.model.load_state_dict(start)
    left = max(0.95 * job.max_time - (time.monotonic() - job.started), time.monotonic() - began)
    with temporary_folder() as folder, silenced():
        again = replace(job.for_model(job.model, job.seed), folder=folder, scratch=True)
        fit(replace(again, train=train.joined(valid), refitting=True).with_time_limit(left))


def _fit_head(job: Job, network: AudioNetwork) -> None:
    """Fit the last layer to the vectors of the clips and, if those are few, of varied copies."""
    (train, valid), loss, outputs = _parts(job), _plain_head(job).loss, job.head.outputs
    deadline = job.started + _ENCODING * job.max_time
    next(job.stages)  # Like the loop, it fits whatever loss the head has.
    augmentation = Augmentation(job.shape, _safe_ways(job, _FOR_FROZEN))
    held = None if job.refitting else _encode(network, valid.in_order(_BATCH))
    own = _encode(network, _in_time(job, train, deadline))
    frames = int(train.frames.sum() + valid.frames.sum())
    copies = min(_COPIES, _COPIED_FRAMES // frames, _MOST_VECTORS // (2 * len(train)))
    late = Encoded(own.vectors[:0], own.target[:0]) if held is None else held
    for _ in range(copies if augmentation.ways else 0):
        if time.monotonic() < deadline:
            own += _encode(network, _varied(train, augmentation))
        if time.monotonic() < deadline and job.may_refit:
            late += _encode(network, _varied(valid, augmentation))
    own = _standardise(network, own)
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
        _say_refit(job)
        fit_last(own + late)


@torch.no_grad()
def _fit_gaussian(job: Job, network: AnomalyNetwork) -> None:
    """Fit the normal windows' mean and covariance. Percentiles come from the clips held out."""
    train, embedder = _parts(job)[0], AudioEmbedder(job.shape).to(job.device).eval()
    embedder.encoder = network.encoder

    def windows(batches: Iterable[Batch]) -> Tensor:
        return torch.cat([embedder.each_window(*batch.inputs)[0] for batch in batches])

    def estimate(vectors: Tensor) -> None:
        scaled = _standardise(network, Encoded(vectors, vectors[:, 0]), balanced=True).vectors
        # With as many directions as windows, the file would hold each window's vector.
        count = max(1, min(network.directions.shape[1], len(scaled) // 4))
        _, sizes, directions = torch.svd_lowrank(scaled, min(2 * count, *scaled.shape), 4)
        variances = sizes[:count].square() / len(scaled)
        rest = (scaled.square().sum() / len(scaled) - variances.sum()).clamp(min=1e-3)
        rest = rest / (min(scaled.shape) - count + 1)
        network.shrinkage.zero_()[:count] = 1 - (rest / (variances + rest)).sqrt()
        network.directions.zero_()[:, :count] = directions[:, :count]

    own = windows(_in_time(job, train, job.started + _ENCODING * job.max_time))
    estimate(own)
    inform(f"Fitted a Gaussian to {len(own):,} windows of normal sound.")


def _encode(network: AudioEmbedder, batches: Iterable[Batch]) -> Encoded:
    network.eval()
    with torch.no_grad():
        pairs = [(network.pooled(*batch.inputs), batch.target) for batch in batches]
    return Encoded(*(torch.cat(side) for side in zip(*pairs, strict=True)))


def _in_time(job: Job, data: AudioDataset, deadline: float) -> Iterator[Batch]:
    """Yield each clip once, in a random order, until there are enough or it is the `deadline`."""
    pools = torch.randperm(len(data))[:_MOST_VECTORS].split(16 * _BATCH)
    groups, done = [rows for pool in pools for rows in data.group_by_length(pool, _BATCH)], 0
    with Progress(len(groups), 1, "encoding") as progress:
        for step, number in enumerate(torch.randperm(len(groups)).tolist(), 1):
            yield data.batch(groups[number])
            progress.step(step)
            done += len(groups[number])
            if time.monotonic() > deadline and step < len(groups) and done >= 2 * _BATCH:
                job.out_of_time(f"--max-time let {done:,} of the {len(data):,} clips be learnt.")
                return
    if done < len(data):
        notice(f"Learnt {done:,} of the {len(data):,} clips, drawn at random, to spare memory.")


def _varied(data: AudioDataset, augmentation: Augmentation | None) -> Iterator[Batch]:
    groups = data.group_by_length(torch.arange(len(data)), _BATCH)
    return (data.varied(rows, augmentation) for rows in groups)


def _standardise(network: AudioEmbedder, own: Encoded, balanced: bool = False) -> Encoded:
    """Set the network's `mean` and `spread`, and scale the vectors in place.

    If `balanced`, the spectrogram's statistics weigh as much as all the encoder's features.
    """
    spread, network.mean = torch.std_mean(own.vectors, 0, correction=0)
    network.spread = spread.clamp(min=0.01)
    if balanced and network.encoder:
        network.spread[network.statistics] /= math.sqrt(network.width / (4 * network.mels) - 1)
    return Encoded(own.vectors.sub_(network.mean).div_(network.spread), own.target)


def _safe_ways(job: Job, offered: Sequence[str]) -> list[str]:
    """Return the ways to vary the clips that do not change their answers.

    A note's pitch is its class, and a word's is not. So a linear model of the spectrogram's
    statistics is fitted with each way in turn, and one that makes it clearly worse is left out.
    """
    train, valid = _parts(job)
    if train.augment is not None or job.head.output_names or job.head.layers:
        return list(offered) if train.augment else []
    if job.refitting:
        return list(job.choices["ways"])
    own = {name: getattr(job.shape, name) for name in AudioShape.__dataclass_fields__}
    embedder, head = AudioEmbedder(AudioShape(**own)).to(job.device), _plain_head(job)
    train, valid = (data.subset(torch.randperm(len(data))[:_TRIED]) for data in (train, valid))

    def losses_with(ways: list[str]) -> Tensor:
        """Return each validation clip's loss: as it is, and varied."""
        varied = Augmentation(job.shape, ways)
        learnt, held = (
            _encode(embedder, itertools.chain(_varied(data, first), _varied(data, varied)))
            for data, first in ((train, varied), (valid, None))
        )
        weight, bias = fit_layer(_standardise(embedder, learnt), head.loss, _PENALTY, head.outputs)
        return head.losses((embedder.read(held.vectors) @ weight.T + bias).detach(), held.target)

    def is_harmless(way: str) -> bool:
        rises = losses_with([way]) - usual
        surely = rises.mean() - rises.std() / math.sqrt(len(rises))
        return bool(surely <= _BEARABLE * (usual.mean() + (0.2 if train.classes else 0.01)))

    # A number is often a frequency, a duration or a count, which a linear model is slow to show.
    usual, tried = (
        losses_with([]),
        [way for way in offered if train.classes or way not in _MEASURED],
    )
    ways = job.choices["ways"] = list(filter(is_harmless, tried))
    kept = [way for way in offered if way not in ways]
    inform(
        f"Varying the clips' {listing(ways) or 'nothing'}"
        + (f", and not their {listing(kept)}, on which the answers may depend" if kept else "")
        + "; --no-augment varies nothing."
    )
    return ways
