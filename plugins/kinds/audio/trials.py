"""Quick linear models, which show what the answers depend on."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mltk.plugins import Encoded, Job, fit_layer, inform, listing, network_outputs, notice
from mltk.plugins.kinds.audio.augment import Augmentation
from mltk.plugins.kinds.audio.frozen import (
    BATCH,
    datasets_of,
    encode,
    plain_head,
    standardise,
    varied_batches,
)
from mltk.plugins.kinds.audio.network import AudioEmbedder
from mltk.plugins.kinds.audio.shape import AudioShape

_TRIED, _PENALTY = 400, 0.01  # Each way to vary clips is tried on so many, with this L2 penalty,
_BEARABLE = 0.25  # and may raise the loss by this share.
_MEASURED = ("pitch", "timing")


def safe_ways(job: Job, offered: Sequence[str]) -> list[str]:
    """Return the ways to vary the clips that do not change their answers.

    A note's pitch is its class, and a word's is not. So a linear model of the spectrogram's
    statistics is fitted with each way in turn, and one that makes it clearly worse is left out.
    """
    train, valid = datasets_of(job)
    if train.augment is not None or job.head.output_names or job.head.layers:
        return list(offered) if train.augment else []
    if job.refitting and "ways" in job.choices:
        return list(job.choices["ways"])
    own = {name: getattr(job.shape, name) for name in AudioShape.__dataclass_fields__}
    embedder, head = AudioEmbedder(AudioShape(**own)).to(job.device), plain_head(job)
    train, valid = (data.subset(torch.randperm(len(data))[:_TRIED]) for data in (train, valid))

    def losses_with(ways: list[str]) -> Tensor:
        """Return each validation clip's loss: as it is, and varied."""
        varied = Augmentation(job.shape, ways)
        learnt, held = (
            encode(
                embedder, itertools.chain(varied_batches(data, first), varied_batches(data, varied))
            )
            for data, first in ((train, varied), (valid, None))
        )
        weight, bias = fit_layer(standardise(embedder, learnt), head.loss, _PENALTY, head.outputs)
        return head.losses((embedder.read(held.vectors) @ weight.T + bias).detach(), held.target)

    def is_harmless(way: str) -> bool:
        rises = losses_with([way]) - usual
        surely = rises.mean() - rises.std() / math.sqrt(len(rises))
        return bool(surely <= _BEARABLE * (usual.mean() + (0.2 if train.classes else 0.01)))

    # A number is often a frequency, a duration or a count, which a linear model is slow to show.
    tried = [way for way in offered if train.classes or way not in _MEASURED]
    usual = losses_with([])
    ways = job.choices["ways"] = list(filter(is_harmless, tried))
    spared = [way for way in offered if way not in ways]
    inform(
        f"Varying the clips' {listing(ways) or 'nothing'}"
        + (f", and not their {listing(spared)}, on which the answers may depend" if spared else "")
        + "; --no-augment varies nothing."
    )
    return ways


def check_level(job: Job) -> None:
    """Tell the user if the clips' loudness, which the model does not hear, says more than it."""
    if job.shape.keep_level or job.refitting or job.head.output_names or job.head.layers:
        return
    (train, valid), head = datasets_of(job), plain_head(job)
    learnt, held = (
        Encoded(
            data.target.new_tensor(
                [[own.measures["level"] / 10] for own in data.items], dtype=torch.float32
            ),
            data.target,
        )
        for data in (train, valid)
    )
    centre = learnt.vectors.mean()
    weight, bias = fit_layer(
        Encoded(learnt.vectors - centre, learnt.target), head.loss, 1e-4, head.outputs
    )
    by_level = head.loss(((held.vectors - centre) @ weight.T + bias).detach(), held.target)
    outputs = job.given_outputs or [network_outputs(job.model, job.head, valid, BATCH)]
    by_chance = head.loss(bias.detach().expand(len(held), -1), held.target)
    if 2 * by_level < min(
        by_chance, head.loss(torch.from_numpy(outputs[0]).to(job.device), held.target)
    ):
        notice(
            "The clips' loudness alone predicts better than this model, for which all are made as "
            "loud. If new clips will be recorded at the same gain, train with --keep-level."
        )
