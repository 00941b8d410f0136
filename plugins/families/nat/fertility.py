import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mltk.plugins import Dataset, Generate, TextShape, real_positions

from . import Options
from .aligner import Aligner
from .parallel import Parallel


class Fertility(Parallel):
    """Each input is copied as often as it is predicted to yield an output (Gu et al., 2018).

    The running sum of the expected fertilities is rounded, and not each one, so that the errors
    of a long source do not add up.
    """

    def __init__(self, options: Options, shape: TextShape, head: Generate) -> None:
        super().__init__(options, shape, head)
        self.max_fertility = min(head.lengths.longest, max(8, 2 * math.ceil(head.stretch)))
        self.fertility = nn.Linear(self.width, self.max_fertility + 1)
        self.aligner = Aligner(2 + len(shape.tokens), head.outputs)

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        return self.write(memory, real, self.expected_ends(memory, real))

    def expected_ends(self, memory: Tensor, real: Tensor) -> Tensor:  # -> [B, S]
        """Return how many outputs each source token and those before it should yield."""
        counts = torch.arange(self.max_fertility + 1, dtype=memory.dtype, device=memory.device)
        ends: Tensor = ((self.fertility(memory).softmax(2) * counts).sum(2) * real).cumsum(1)
        return ends

    def write(self, memory: Tensor, real: Tensor, expected: Tensor) -> Tensor:
        self.record_margin((expected % 1 - 0.5).abs(), real)
        ends = (expected + 0.5).long()
        sizes = ends[:, -1].clamp(1, self.limit)
        # A slot to spare tells the converter that there are two or more, whatever the data.
        slots = real_positions(sizes, torch.sym_max(sizes.max().item(), 1) + 1)
        states = self.decode(_copy(memory, real, ends, slots), slots, memory, real)
        return self.choose(self.decoder.logits(states), slots) * slots

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        memory, real = self.encode(steps, lengths)
        counts, slots = self.aligner.fertilities(steps, real, target), target > 0
        states = self.decode(_copy(memory, real, counts.cumsum(1), slots), slots, memory, real)
        logits = self.decoder.logits(states[slots])
        words = cross_entropy(logits, target[slots], label_smoothing=smoothing, reduction="sum")
        fertilities = counts[real].clamp(max=self.max_fertility)
        lengths_loss = cross_entropy(self.fertility(memory[real]), fertilities)
        return words / slots.sum().clamp(min=1) + 0.5 * lengths_loss

    def prepare(self, data: Dataset) -> None:
        self.aligner.fit(data)


def _copy(memory: Tensor, real: Tensor, ends: Tensor, slots: Tensor) -> Tensor:  # -> [B, T, D]
    """Give slot j the first source token whose running sum `ends` is above j."""
    positions = torch.arange(slots.shape[1], device=slots.device)
    origins = (ends[:, None] <= positions[:, None]).sum(2).minimum(real.sum(1, keepdim=True) - 1)
    return memory.gather(1, origins[..., None].expand(-1, -1, memory.shape[2]))
