import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from mltk.plugins import Generate, TextShape

from . import Options
from .parallel import Parallel


class Cutoff(Parallel):
    """Decodes one more slot than the longest training answer, and cuts at the first end token."""

    def __init__(self, options: Options, shape: TextShape, head: Generate) -> None:
        super().__init__(options, shape, head)
        self.slots = nn.Parameter(0.1 * torch.randn(head.lengths.longest + 1, self.width))

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        logits = self.decoder.logits(self._states(memory, real))
        return self.choose(logits, torch.ones_like(logits[..., 0], dtype=torch.bool))

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        memory, real = self.encode(steps, lengths)
        target = pad(target, (0, len(self.slots) - target.shape[1]))
        # Two slots after the end are taught to end too, in case the first end is missed.
        scored = pad(target > 0, (3, 0), value=True)[:, : len(self.slots)]
        logits = self.decoder.logits(self._states(memory, real)[scored])
        return cross_entropy(logits, target[scored], label_smoothing=smoothing)

    def _states(self, memory: Tensor, real: Tensor) -> Tensor:
        x = self.slots.expand(memory.shape[0], -1, -1)
        return self.decode(x, real.new_ones(1, len(self.slots)), memory, real)
