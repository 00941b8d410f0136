"""The language model: a causal stack that predicts each token from those before it."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, linear, pad

from mltk.plugins import Graph, MltkError, TextShape, run_loop, to_onnx, to_onnx_loop

from . import Stack
from .decoder import MASKED, UNKNOWN
from .encoder import Block, Encoder
from .positions import Rotation
from .sizes import Sizes

_TIE = 5e-6  # A draw this close to a token's edge in cumulative probability is a tie.


class LanguageModel(nn.Module):
    """A language model with tied input and output embeddings. The id 0 starts and ends a text."""

    def __init__(self, options: Stack, shape: TextShape) -> None:
        super().__init__()
        sizes = Sizes.of(options, width=128, layers=2, positions="rotary", dropout=0.1)
        if options.attention.lower() != "full" or sizes.positions != "rotary":
            raise MltkError("A language model has full attention and rotary positions.")
        tokens, lengths = 2 + len(shape.tokens), shape.lengths
        self.limit = None if lengths.window else lengths.limit
        self.table = nn.Parameter(torch.randn(tokens, sizes.width) * sizes.width**-0.5 / 2)
        self.bias = nn.Parameter(torch.zeros(tokens))
        self.encoder = Encoder(sizes, lengths.longest + 1, causal=True, reach=lengths.window)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, 2]
        """Return the mean loss a token, and the count of tokens with the end."""
        states, targets, scored = self._states(steps, lengths)
        losses = -self.logits(states).log_softmax(2).gather(2, targets[..., None])[..., 0]
        counts = scored.sum(1).float()
        return torch.stack([(losses * scored).sum(1) / counts, counts], 1)

    def loss(self, steps: Tensor, lengths: Tensor) -> Tensor:
        states, targets, scored = self._states(steps, lengths)
        return cross_entropy(self.logits(states[scored]), targets[scored])

    def embed(self, ids: Tensor) -> Tensor:
        return embedding(ids, self.table) * math.sqrt(self.table.shape[1])

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, self.table, self.bias)

    def _states(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each position's state, the token that follows, and whether that is scored."""
        scored = pad(steps > 0, (1, 0), value=True)
        if self.limit:  # A text that was cut there did not end there.
            scored = scored & (torch.arange(scored.shape[1], device=steps.device) < self.limit)
        return self.encoder(self.embed(pad(steps, (1, 0))), lengths + 1), pad(steps, (0, 1)), scored


class Start(nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.blocks = [block for block in model.encoder.blocks if isinstance(block, Block)]
        self.cache = (self.blocks[0].mix.heads, 0, model.encoder.size)

    def forward(
        self, steps: Tensor, lengths: Tensor, noise: Tensor, temperature: Tensor
    ) -> tuple[Tensor, ...]:
        rows = steps.shape[0]
        caches = (noise.new_zeros(rows, *self.cache) for _ in range(2 * len(self.blocks)))
        uniforms = 0.5 + 0.5 * torch.erf(noise / math.sqrt(2))
        fixed = (pad(steps, (0, 1)), uniforms, 1 / temperature[:, None].clamp(min=1e-3))
        return steps.new_zeros(rows, 0), 0 * lengths, lengths < 0, *caches, *fixed


class Step(nn.Module):
    """Writes one token: the prompt's or, past that, the one on which the noise falls."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model
        self.margins: list[Tensor] | None = None  # If a list, it records each draw's margin.

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        tokens, last, ended, *old, prompt, uniforms, beta = values  # beta is 1 / temperature.
        model, written = self.model, tokens.shape[1]
        position = torch.arange(written, written + 1)
        x, rotate, caches = model.embed(last), Rotation(position, model.encoder.size), []
        for block, keys, cached in zip(model.encoder.blocks, old[::2], old[1::2], strict=True):
            assert isinstance(block, Block)
            x, *cache = block.step(x, keys, cached, rotate)
            caches += cache
        known = torch.arange(len(model.bias)) != UNKNOWN
        logits = torch.where(known, model.logits(model.encoder.norm(x)) * beta, MASKED)
        totals = logits.softmax(1).double().cumsum(1)
        uniform = uniforms.index_select(1, position).clamp(1e-6, 1 - 1e-6).double()
        past = totals - uniform * totals[:, -1:]
        if self.margins is not None:
            self.margins.append(past.abs().amin(1).masked_fill(ended, 1))
        given = prompt.index_select(1, position.clamp(max=prompt.shape[1] - 1))[:, 0]
        last = torch.where(given > 0, given, (past < 0).sum(1)) * ~ended
        go = (last.amax(0) > 0) & (position[0] + 1 < uniforms.shape[1])
        return go, torch.cat([tokens, last[:, None]], 1), last, last == 0, *caches


def export(model: LanguageModel, example: dict[str, Tensor]) -> list[Graph]:
    rows, generator = torch.arange(32) % len(example["steps"]), torch.Generator()
    prompts = example["steps"][rows][:, torch.arange(2) % example["steps"].shape[1]]
    prompts = prompts * (torch.arange(32) % 2)[:, None]  # Every other prompt is empty.
    inputs = {
        "steps": prompts,
        "lengths": (prompts > 0).sum(1).clamp(min=1),
        "noise": torch.randn(32, 12, generator=generator),
        "temperature": 0.5 + torch.rand(32, generator=generator),
    }
    start, step = Start(model), Step(model)
    varying = [(0, 1), (0,), (0,), *[(0, 2)] * (2 * len(start.blocks)), (0, 1), (0, 1), (0,)]
    free = {"steps": (0, 1), "noise": (0, 1)}
    sampler = to_onnx_loop(start, step, inputs, free=free, varying=varying, name="sampler")

    def ties(*tensors: Tensor) -> Tensor:
        step.margins = margins = list[Tensor]()
        run_loop(start, step, *tensors)
        step.margins = None
        return torch.stack(margins).amin(0) < _TIE

    scorer = to_onnx(model, model.encoder.tracing_example(example), free={"steps": (0, 1)})
    return [scorer, replace(sampler, ties=ties)]
