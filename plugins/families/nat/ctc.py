import torch
from torch import Tensor, nn
from torch.nn.functional import ctc_loss, pad

from mltk.plugins import Dataset, Generate, TextShape, notice

from . import Options
from .parallel import Parallel

_IMPOSSIBLE = -1e9


class CTC(Parallel):
    """Decodes with CTC, from several slots for each input token (Libovický and Helcl, 2018).

    A slot holds a token or a blank, 0. Repeats are merged and blanks dropped, and the loss sums
    over every alignment of the slots that gives the target (Graves et al., 2006).
    """

    def __init__(self, options: Options, shape: TextShape, head: Generate) -> None:
        super().__init__(options, shape, head)
        self.factor, self.glance = min(16, max(2, int(head.stretch) + 1)), options.glance
        self.shares = nn.Parameter(0.1 * torch.randn(self.factor, self.width))

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        x, slots = self._upsample(memory, real)
        ids = self.choose(self.decoder.logits(self.decode(x, slots, memory, real)), slots)
        kept = (slots & (ids > 0) & (ids != pad(ids, (1, 0))[:, :-1])).long()
        # Each kept id moves to its rank, and all the others to a first column that is cut off.
        return torch.zeros_like(pad(ids, (1, 0))).scatter(1, kept.cumsum(1) * kept, ids)[:, 1:]

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        """Return the CTC loss. A slot has no one right token, so `smoothing` does not apply."""
        memory, real = self.encode(steps, lengths)
        x, slots = self._upsample(memory, real)
        if self.training and self.glance:
            x = self._glance(x, slots, memory, real, target)
        log_probs = self.decoder.logits(self.decode(x, slots, memory, real)).log_softmax(2)
        return summed_ctc(log_probs, slots, target) / (target > 0).sum().clamp(min=1)

    def prepare(self, data: Dataset) -> None:
        unfit = 0
        for (_, lengths), target in data.batches(1024):
            unfit += int((_slots_needed(target) > self.factor * lengths).sum())
        if unfit:
            notice(
                f"{unfit:,} of {len(data):,} answers need over {self.factor} slots for each source "
                "token, and teach nothing."
            )

    def _upsample(self, memory: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        slots = real[:, :, None].expand(-1, -1, self.factor).flatten(1)
        return (memory[:, :, None] + self.shares).flatten(1, 2), slots

    def _glance(
        self, x: Tensor, slots: Tensor, memory: Tensor, real: Tensor, target: Tensor
    ) -> Tensor:
        """Reveal more of the target's slots, the worse a first pass is (Qian et al., 2021).

        The decoder then learns to agree with its neighbours, and needs less help as it improves.
        """
        with torch.no_grad():
            self.decoder.eval()
            logits = self.decoder.logits(self.decode(x, slots, memory, real))
            self.decoder.train()
            best = best_alignment(logits, slots, target)
            wrong = ((logits.max(2).indices != best) & slots).sum(1) / slots.sum(1)
            shown = torch.rand(best.shape, device=x.device) < self.glance * wrong[:, None]
        return torch.where(shown[..., None], self.decoder.embed(best), x)


def _slots_needed(target: Tensor) -> Tensor:
    """Count a slot for each token, and a blank between two that are equal."""
    return (target > 0).sum(1) + ((target[:, 1:] == target[:, :-1]) & (target[:, 1:] > 0)).sum(1)


def summed_ctc(log_probs: Tensor, slots: Tensor, target: Tensor) -> Tensor:
    """Sum the CTC loss of log-probabilities `[B, T, tokens]`. A target that cannot fit adds 0.

    torch's kernel goes over every token of the vocabulary one by one, so it is given just the
    blank and each example's own, with one more column for all the rest.
    """
    columns = pad(target, (1, 0))
    first = (columns[:, :, None] == columns[:, None]).byte().argmax(2)
    repeated = first != torch.arange(columns.shape[1], device=target.device)
    own = log_probs.gather(2, columns[:, None].expand(-1, log_probs.shape[1], -1))
    own = own.masked_fill(repeated[:, None], _IMPOSSIBLE)
    rest = (1 - own.exp().sum(2, keepdim=True)).clamp(min=1e-12).log()
    few = torch.cat([own, rest], 2).log_softmax(2).transpose(0, 1)
    lengths = slots.sum(1), (target > 0).sum(1)
    return ctc_loss(few, first[:, 1:], *lengths, reduction="sum", zero_infinity=True)


def best_alignment(logits: Tensor, slots: Tensor, target: Tensor) -> Tensor:  # -> [B, T]
    """Return the likeliest alignment that gives the target, by Viterbi's algorithm."""
    states = pad(pad(target[..., None], (1, 0)).flatten(1), (0, 1))  # 0 a 0 b 0 ...
    gains = logits.gather(2, states[:, None].expand(-1, logits.shape[1], -1))
    may_skip = (states > 0) & (states != pad(states, (2, 0))[:, :-2])
    costs = pad(torch.where(may_skip, 0.0, _IMPOSSIBLE)[..., None], (0, 2))  # From 2, 1 and 0 back.
    scores = pad(torch.zeros_like(gains[:, 0, :1]), (0, states.shape[1] - 1), value=_IMPOSSIBLE)
    moves = []
    for gain, used in zip(gains.unbind(1), slots[..., None].unbind(1), strict=True):
        best, origin = (pad(scores, (2, 0), value=_IMPOSSIBLE).unfold(1, 3, 1) + costs).max(2)
        scores = torch.where(used, best + gain, scores)
        moves.append((2 - origin) * used)
    last = 2 * (target > 0).sum(1, keepdim=True)
    before = (last - 1).clamp(min=0)
    state, path = torch.where(scores.gather(1, before) > scores.gather(1, last), before, last), []
    for move in reversed(moves):
        path.append(state)
        state = (state - move.gather(1, state)).clamp(min=0)
    return states.gather(1, torch.cat(path[::-1], 1))
