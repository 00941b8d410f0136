"""A memory bank of good patches, after PatchCore (Roth et al., 2022).

A patch's distance is 1 less its cosine with the nearest in the bank, and a photo's score is the
mean of its greatest distances.
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mltk.plugins import Decoder, FeatureInfo, Job, Progress, Tensors
from mltk.plugins.kinds.image.dense.network import photo_a_core

_NUMBERS = 6_200_000  # In the bank: 25 MB.
_STRANGEST = 3


class MemoryBank(Decoder):
    bank: Tensor

    def __init__(self, maps: Sequence[FeatureInfo], patches: int) -> None:
        super().__init__()
        # The last layers know what the thing is, and overlook its surface.
        self.taps = [max(0, round(0.75 * len(maps)) - 1)]
        channels, self._stride = maps[self.taps[0]]
        self.register_buffer("bank", torch.zeros(min(patches, _NUMBERS // channels), channels))

    def forward(self, image: Tensor, extent: Tensor, features: Tensor) -> Tensors:
        patches, on_photo = self._patches(features, extent)
        distances = 1 - (patches @ self.bank.T).amax(2)
        strangest = (distances * on_photo.float()).topk(_STRANGEST).values
        grid = distances.unflatten(1, (1, *features.shape[2:]))
        return Tensors({"score": strangest.mean(1, True), "distances": grid, "extent": extent * 1})

    def _patches(self, features: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit vectors `[B, cells, C]`, and which of them show some of the photo."""
        down, across = (
            torch.arange(n, device=extent.device) * self._stride for n in features.shape[2:]
        )
        on_photo = (down < extent[:, 2:3])[:, :, None] & (across < extent[:, 3:])[:, None]
        return normalize(features.flatten(2).mT, dim=2), on_photo.flatten(1)

    @torch.no_grad()
    def fit(self, job: Job, deadline: float) -> bool:
        """Keep patches that are drawn evenly from the photos. With --from, half are kept."""
        network: Any = job.model
        photos, began = job.train, time.monotonic()
        # An encoder that was not pretrained stays random, and its norms learn the scale.
        if job.shape.encoder is None and not job.warm_start:
            for batch in itertools.islice(photos.batches(1, shuffle=True), 50):
                network.train().encode(batch.inputs[0])
        network.eval()
        kept, lots = [self.bank[:0]], [torch.zeros(0)]

        def patches_of(place: int) -> Tensor:
            image, extent = photos.batch([place]).inputs
            patches, on_photo = self._patches(network.encode(image)[0], extent)
            return patches[on_photo]

        order = torch.randperm(len(photos)).tolist()
        with (
            Progress(len(photos), 1, "encoding") as progress,
            photo_a_core(patches_of, order) as each,
        ):
            for done, patches in enumerate(each, 1):
                kept.append(patches)
                lots.append(torch.rand(len(kept[-1])))
                progress.step(done)
                now = time.monotonic()  # Validation is still to come.
                late = now + (now - began) / done * len(job.valid) > deadline
                if late or done == len(photos) or done % 64 == 0:
                    drawn = torch.cat(lots).argsort()[: len(self.bank)]
                    kept, lots = [torch.cat(kept)[drawn]], [torch.cat(lots)[drawn]]
                if late and done < len(photos):
                    job.out_of_time(
                        f"--max-time let {done:,} of the {len(photos):,} photos be learnt."
                    )
                    break
        places = torch.randperm(len(self.bank))[: len(self.bank) // (1 + job.warm_start)]
        self.bank[places] = kept[0][torch.arange(len(places)) % len(kept[0])]
        return True
