"""Which words of a batch are neighbours, as small dense blocks that matrix products can work on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

SPAN = 16  # Words in a block. Each is scored against all that the block can see, near or not.


class Blocks(NamedTuple):
    centres: Tensor  # [G, SPAN] ids
    around: Tensor  # [G, SPAN + 2 window] ids: the centres, and a window on either side
    near: Tensor  # [G, SPAN, SPAN + 2 window]: 1 for a centre and one of its neighbours


def keep_probabilities(counts: Tensor, threshold: float) -> Tensor:
    """Return sqrt(t / f) + t / f for a word of frequency f, as the original program subsamples."""
    ratio = threshold * counts.sum() / counts.clamp(min=1) if threshold else torch.ones_like(counts)
    return (ratio.sqrt() + ratio).clamp(max=1) * (counts > 0)


def make_blocks(
    passages: Tensor, keep: Tensor, window: int, generator: torch.Generator | None
) -> Blocks:
    """Subsample words and then pair them, so a window reaches further where common ones were."""
    device = passages.device
    ids = pad(passages, (0, 1)).flatten()
    lines = (ids == 0).cumsum(0).int()  # No window crosses the end of a line or a passage.
    kept = (torch.rand(len(ids), generator=generator).to(device) < keep[ids]).nonzero()[:, 0]
    margins = (window, window + SPAN - len(kept) % SPAN)
    around, lines = (pad(v[kept], margins).unfold(0, SPAN + 2 * window, SPAN) for v in (ids, lines))
    centres = around[:, window:-window]

    # A reach drawn from 1 to `window` makes near neighbours count for more.
    size = (len(centres), SPAN, 1)
    reach = torch.randint(1, window + 1, size, generator=generator, dtype=torch.uint8)
    distance = (torch.arange(-window, SPAN + window) - torch.arange(SPAN)[:, None]).abs()
    distance = distance.masked_fill(distance == 0, window + 1).to(device, torch.uint8)
    near = (distance <= reach.to(device)) & (lines[:, window:-window, None] == lines[:, None])
    near &= (centres > 0)[..., None] & (around > 0)[:, None]
    return Blocks(centres, around, near.float())
