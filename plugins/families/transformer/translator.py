"""The translator, and its greedy and beam decoding with a cache of keys and values.

With B sources and a beam of K there are R = B K rows. The values that pass between steps:

    best    [B, t]  the tokens of each source's best row
    tokens  [R, t]  every row's tokens; 0 from its end on
    last    [R]     the latest token, or 0 at the start
    ended   [R]
    scores  [R]     the sum of log-probabilities
    sizes   [R]     how many are in that sum
    each block's keys and values, [R, H, t, d]
    and, unchanged: max_lengths [R], the memory's bias, each block's cross-attention keys and values
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from mltk.plugins import Graph, run_loop, to_onnx_loop

from .decoder import MASKED, as_bias
from .encoder_decoder import EncoderDecoder
from .positions import sinusoids

TIE = 1e-4  # Logits, or mean log-probabilities, that are closer than this count as tied.


class Translator(EncoderDecoder):
    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """Return the ids that greedy decoding gives."""
        return run_loop(*search(self, beam=1), steps, lengths)

    def teacher_forced(self, memory: Tensor, real: Tensor, target: Tensor) -> Tensor:
        """Return the states `[B, T + 1, D]` that predict each token of `target`, and its end."""
        before = pad(target, (1, 0))  # 0 starts a text as well as ending it.
        positions = torch.arange(before.shape[1], device=before.device)
        x = self.add_positions(self.decoder.embed(before))
        states: Tensor = self.decoder(x, positions <= positions[:, None], memory, real)
        return states

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        states = self.teacher_forced(*self.encode(steps, lengths), target)
        scored = pad(target > 0, (1, 0), value=True)  # The last layer is spared the padding.
        logits = self.decoder.logits(states[scored])
        smoothing *= self.training
        return cross_entropy(logits, pad(target, (0, 1))[scored], label_smoothing=smoothing)

    def likelihood(self, memory: Tensor, real: Tensor, target: Tensor) -> Tensor:  # -> [B]
        """Return the mean log-probability of each row's tokens and its end."""
        log_probs = self.decoder.logits(self.teacher_forced(memory, real, target)).log_softmax(2)
        scored = pad((target > 0).float(), (1, 0), value=1.0)
        chosen = log_probs.gather(2, pad(target, (0, 1))[..., None])[..., 0]
        return (chosen * scored).sum(1) / scored.sum(1)


class Start(nn.Module):
    def __init__(self, model: Translator, beam: int) -> None:
        super().__init__()
        self.model, self.beam = model, beam

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        memory, real = self.model.encode(steps, lengths)
        blocks = self.model.decoder.layers
        cross_kv = [tensor for block in blocks for tensor in block.cross_kv(memory)]
        max_lengths = self.model.max_lengths(lengths) * (steps[:, 0] > 0)
        fixed = [max_lengths, as_bias(real)[:, None, None], *cross_kv]
        if self.beam > 1:
            fixed = [tensor.repeat_interleave(self.beam, 0) for tensor in fixed]
        rows = fixed[0].shape[0]
        # A beam's rows begin alike, so all but the first are ruled out.
        scores = as_bias(torch.arange(rows, device=steps.device) % self.beam == 0)
        return (
            steps.new_zeros(steps.shape[0], 0),
            steps.new_zeros(rows, 0),
            steps.new_zeros(rows),
            real.new_zeros(rows),
            scores,
            memory.new_zeros(rows),
            *(memory.new_zeros(rows, blocks[0].heads, 0, blocks[0].size) for _ in cross_kv),
            *fixed,
        )


class Step(nn.Module):
    positions: Tensor

    def __init__(self, model: Translator, beam: int) -> None:
        super().__init__()
        self.decoder, self.beam = model.decoder, beam
        positions = torch.arange(model.limit + 4, device=model.decoder.table.device)
        self.register_buffer("positions", sinusoids(positions, model.width))
        self.margins: list[Tensor] | None = None  # If a list, it records each choice's margin.

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        _, tokens, last, ended, scores, sizes, *rest = values
        count = 2 * len(self.decoder.layers)
        old, (max_lengths, memory_bias, *cross_kv) = rest[:count], rest[count:]
        written = tokens.shape[1]
        x, caches = self.decoder.embed(last) + self.positions[written].to(last.device), []
        for depth, block in enumerate(self.decoder.layers):
            own = slice(2 * depth, 2 * depth + 2)
            x, *cache = block.step(x, tuple(old[own]), tuple(cross_kv[own]), memory_bias)
            caches += cache
        logits, closed = self.decoder.logits(x), ended | (max_lengths <= written)

        if self.beam == 1:
            last = torch.where(closed, 0, logits.argmax(1))
            self._record_margin(logits, 1, closed)
        else:
            rows, last, scores, sizes = self._extend_beam(logits, ended, closed, scores, sizes)
            tokens, *caches = (tensor.index_select(0, rows) for tensor in (tokens, *caches))
        tokens, ended = torch.cat([tokens, last[:, None]], 1), last == 0
        return last.amax(0) > 0, tokens[:: self.beam], tokens, last, ended, scores, sizes, *caches

    def _extend_beam(
        self, logits: Tensor, ended: Tensor, closed: Tensor, scores: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the best K continuations of each source's rows, by mean log-probability.

        A row that has ended competes as it stands, so a source's answer is settled once all its
        rows have ended, however long its batch goes on.
        """
        words = logits.shape[1]
        log_probs = logits.log_softmax(1) * (~ended)[:, None]
        others = torch.arange(words, device=logits.device).clamp(max=1) * MASKED
        totals, sizes = scores[:, None] + log_probs + closed[:, None] * others, sizes + ~ended
        means = (totals / sizes[:, None]).reshape(-1, self.beam * words)
        self._record_margin(means, self.beam, torch.zeros_like(closed[:: self.beam]))
        chosen = means.topk(self.beam).indices
        firsts = torch.arange(chosen.shape[0], device=logits.device)[:, None] * self.beam * words
        chosen = (chosen + firsts).flatten()
        rows = torch.div(chosen, words, rounding_mode="trunc")
        last, scores = chosen - rows * words, totals.flatten().index_select(0, chosen)
        return rows, last, scores, sizes.index_select(0, rows)

    def _record_margin(self, candidates: Tensor, kept: int, finished: Tensor) -> None:
        if self.margins is not None:
            top = candidates.topk(kept + 1).values
            gaps = (top[:, :-1] - top[:, 1:]).masked_fill(top[:, 1:] < MASKED / 1e4, torch.inf)
            self.margins.append(gaps.amin(1).masked_fill(finished, torch.inf))


def search(model: Translator, beam: int) -> tuple[Start, Step]:
    return Start(model, beam).train(model.training), Step(model, beam).train(model.training)


def export(model: Translator, beam: int, example: dict[str, Tensor]) -> Graph:
    caches = 2 * len(model.decoder.layers)
    varying = [(0, 1), (0, 1), *[(0,)] * 4, *[(0, 2)] * caches, (0,), (0, 3)]
    varying += [(0, 3), (0, 2)] * (caches // 2)
    example = model.encoder.tracing_example(example)
    graph = to_onnx_loop(*search(model, beam), example, free={"steps": (0, 1)}, varying=varying)

    def ties(steps: Tensor, lengths: Tensor) -> Tensor:
        start, step = search(model, beam)
        step.margins = []
        run_loop(start, step, steps, lengths)
        close = torch.stack(step.margins).amin(0) < TIE
        return close | model.encoder.ties(model.encode, steps, lengths)

    return replace(graph, ties=ties, metadata={"beam": beam})
