"""Fits a `DenseNetwork`: its decoder on a frozen encoder's maps, or all of it from scratch."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from mltk.plugins import Array, Job, Training, as_array, evenly_spaced, fit, inform
from mltk.plugins.encoders.transfer.tuning import has_bf16
from mltk.plugins.kinds.image.dense.crops import Crops, Encode, Shelf
from mltk.plugins.kinds.image.dense.dataset import DenseDataset
from mltk.plugins.kinds.image.dense.network import DenseNetwork, photo_a_core
from mltk.plugins.kinds.image.dense.shape import DenseShape

_JUDGING = 150  # Validation photos by which epochs are compared.
_BATCH, _STEPS = 16, 3000
_ENCODING, _ONE_PASS = 0.68, 0.75  # Of the time: for further views, and for each photo's first.


def _crops_an_epoch(photos: int) -> int:
    return int(np.clip(8 * photos, 50 * _BATCH, 1000 * _BATCH))


def dense_training(shape: DenseShape, examples: int) -> Training:
    """Return the loop's defaults. A batch is of crops, and an epoch has about eight a photo."""
    steps = min(_STEPS, 80 * examples) * (1 if shape.encoder else 2)
    return Training(
        epochs=max(math.ceil(steps * _BATCH / _crops_an_epoch(examples)), examples // 500),
        batch_size=_BATCH,
        optimizer="muon",
        learning_rate=4e-3,
        weight_decay=0.05,
        warmup=0.05,
        clip=5.0,
        average=0.99,
        patience=0,  # The best epochs come last, when the rate has fallen.
        bf16=True,
    )


def fit_dense(job: Job) -> None:
    """`--max-time` covers every step. The epoch with the best first metric is kept."""
    network, photos, world = job.model, job.train, job.world
    assert isinstance(network, DenseNetwork) and isinstance(photos, DenseDataset)
    end = job.started + job.max_time
    if network.decoder.fit(job, end):
        return
    frozen, training = job.shape.encoder is not None, job.training
    validation = _Validation(job, frozen) if world.is_main else None
    random = np.random.default_rng(job.seed)
    places = random.permutation(len(photos))[world.rank % len(photos) :: world.size]
    encode = _encoder(job) if frozen else None
    crops = Crops(photos, places, encode, _crops_an_epoch(len(photos)), 1 / world.size)
    # Scoring the validation photos that are not kept may overrun, and must not take all the time.
    crops.deadline = end = end - min(
        validation.seconds_left if validation else 0, job.max_time / 10
    )
    if frozen:
        now, began = time.monotonic(), job.started
        each = max(1, min(32, training.epochs * len(crops) // 12 // len(photos)))
        deadlines = (began + share * job.max_time for share in (_ONE_PASS, _ENCODING))
        [views] = world.all_reduce(crops.fill(each * len(places), random, *deadlines))
        inform(f"Encoded {views:,.0f} views of the photos in {time.monotonic() - now:.0f} s.")
        if views < len(photos) and math.isfinite(end):
            job.out_of_time(f"--max-time let {views:,.0f} of the {len(photos):,} photos be learnt.")

    def validate() -> float:  # The loop takes the mean over all processes.
        return world.size * validation.error() if validation else 0

    [left] = world.all_reduce(0.98 * (end - time.monotonic()) if world.is_main else 0)
    hurried = replace(training, max_time=max(left, 0) if math.isfinite(left) else None)
    model = network.decoder if frozen else network
    fit(replace(job, model=model, train=crops, training=hurried), validate=validate)
    if validation:
        job.valid_outputs(validation.outputs(range(len(job.valid))))


def _encoder(job: Job) -> Encode:
    """Return the encoder for training's views, in bfloat16 where that is quicker."""
    network: Any = job.model
    quick = job.training.bf16 and job.device.type == "cpu" and has_bf16()

    def encode(image: torch.Tensor) -> list[torch.Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=quick):
            return list(network.encode(image))

    return encode


class _Validation:
    """Keeps some validation photos' tensors, in full precision, so that scores are the file's."""

    def __init__(self, job: Job, frozen: bool) -> None:
        network: Any = job.model
        valid: Any = job.valid
        self._job, self._valid, self._shelf = job, valid, Shelf(0.25)
        self._model = network.decoder if frozen else network
        self._encode: Encode | None = network.encode if frozen else None
        began, some = time.perf_counter(), evenly_spaced(len(valid), _JUDGING).tolist()
        with photo_a_core(self._arrays, some) as results:
            for arrays in takewhile(lambda _: not self._shelf.is_full, results):
                self._shelf.add(arrays)
        self._kept = {place: number for number, place in enumerate(some[: self._shelf.count])}
        self.seconds_left = (time.perf_counter() - began) * (len(valid) / len(self._kept) - 1)

    def _arrays(self, place: int) -> dict[str, Array]:
        image, extent = self._valid.batch([place]).inputs
        tensors = [image, extent, *(self._encode(image) if self._encode else ())]
        return {str(n): own.movedim(1, -1).numpy(force=True) for n, own in enumerate(tensors)}

    @torch.no_grad()
    def outputs(self, places: Iterable[int]) -> Array:
        job, rows = self._job, []
        for place in places:
            arrays = self._shelf[self._kept[place]] if place in self._kept else self._arrays(place)
            inputs = (torch.from_numpy(own.copy()).movedim(-1, 1) for own in arrays.values())
            outputs = self._model.eval()(*(tensor.to(job.device) for tensor in inputs))
            rows.append(
                as_array(job.head.layout.flatten(outputs, self._valid.target_of([place]))[0])
            )
        return np.concatenate(rows)

    def error(self) -> float:
        """Return 1 less the head's first metric."""
        head, valid = self._job.head, self._valid
        truth = valid.target[list(self._kept)].numpy(force=True)
        truth = truth if valid.named_target is None else valid.named_target[truth[:, 0]]
        scorer = head.scorer.of_outputs(head, {"outputs": self.outputs(self._kept), "truth": truth})
        return 1 - (next(iter(scorer.metrics().values())) or 0)
