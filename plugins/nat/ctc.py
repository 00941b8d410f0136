import torch
from torch import Tensor, nn
from torch.nn.functional import ctc_loss, pad

from mltk.plugins import Dataset, Generate, TextShape, notice

from . import Options
from .parallel import Parallel

_IMPOSSIBLE = -1e9


class CTC(Parallel):
    """Several slots for each input token (Libovický and Helcl, 2018).

    A slot holds a token or a blank, 0. Repeats are merged and blanks dropped, and the loss sums
    over every filling of the slots that gives the target (Graves et al., 2006).
    """

    def __init__(self, options: Options, shape: TextShape, head: Generate) -> None:
        super().__init__(options, shape, head)
        self.factor, self.glance = min(16, max(2, int(head.stretch) + 1)), options.glance
        self.shares = nn.Parameter(0.1 * torch.randn(self.factor, self.width))

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        x, slots = self._spread(memory, real)
        ids = self.choose(self.decoder.logits(self.decode(x, slots, memory, real)), slots)
        kept = (slots & (ids > 0) & (ids != pad(ids, (1, 0))[:, :-1])).long()
        # Each kept id moves to its rank, and all the others to a first column that is cut off.
        return torch.zeros_like(pad(ids, (1, 0))).scatter(1, kept.cumsum(1) * kept, ids)[:, 1:]

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        """There is no one right token for a slot, so there is nothing to smooth."""
        memory, real = self.encode(steps, lengths)
        x, slots = self._spread(memory, real)
        if self.training and self.glance:
            x = self._glanced(x, slots, memory, real, target)
        logs = self.decoder.logits(self.decode(x, slots, memory, real)).log_softmax(2)
        return summed_ctc(logs, slots, target) / (target > 0).sum().clamp(min=1)

    def study(self, data: Dataset) -> None:
        unfit = sum(
            int((_needed(batch.target) > self.factor * batch.inputs[1]).sum())
            for batch in data.batches(1024)
        )
        if unfit:
            notice(
                f"{unfit:,} of {len(data):,} answers need over {self.factor} slots for each source "
                "token, and teach nothing."
            )

    def _spread(self, memory: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        slots = real[:, :, None].expand(-1, -1, self.factor).flatten(1)
        return (memory[:, :, None] + self.shares).flatten(1, 2), slots

    def _glanced(
        self, x: Tensor, slots: Tensor, memory: Tensor, real: Tensor, target: Tensor
    ) -> Tensor:
        """Glancing (Qian et al., 2021): the worse a first try, the more slots are given away.

        The decoder then learns to agree with its neighbours, and needs less help as it improves.
        """
        with torch.no_grad():
            self.decoder.eval()
            logits = self.decoder.logits(self.decode(x, slots, memory, real))
            self.decoder.train()
            best = best_filling(logits, slots, target)
            wrong = ((logits.max(2).indices != best) & slots).sum(1) / slots.sum(1)
            shown = torch.rand(best.shape, device=x.device) < self.glance * wrong[:, None]
        return torch.where(shown[..., None], self.decoder.embed(best), x)


def _needed(target: Tensor) -> Tensor:
    """A slot for each token, and a blank between two that are equal."""
    return (target > 0).sum(1) + ((target[:, 1:] == target[:, :-1]) & (target[:, 1:] > 0)).sum(1)


def summed_ctc(logs: Tensor, slots: Tensor, target: Tensor) -> Tensor:
    """The CTC loss from log-probabilities `[B, T, tokens]`. A target that cannot fit adds nothing.

    torch's kernel goes over every token of the vocabulary one by one, so it is given just the
    blank and each example's own, with one more column for all the rest.
    """
    columns = pad(target, (1, 0))
    first = (columns[:, :, None] == columns[:, None]).byte().argmax(2)
    repeated = first != torch.arange(columns.shape[1], device=target.device)
    own = logs.gather(2, columns[:, None].expand(-1, logs.shape[1], -1))
    own = own.masked_fill(repeated[:, None], _IMPOSSIBLE)
    rest = (1 - own.exp().sum(2, keepdim=True)).clamp(min=1e-12).log()
    few = torch.cat([own, rest], 2).log_softmax(2).transpose(0, 1)
    return ctc_loss(
        few, first[:, 1:], slots.sum(1), (target > 0).sum(1), reduction="sum", zero_infinity=True
    )


def best_filling(logits: Tensor, slots: Tensor, target: Tensor) -> Tensor:  # -> [B, T]
    """The likeliest filling of the slots that gives the target, by Viterbi's algorithm."""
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
