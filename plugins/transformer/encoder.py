"""A stack of pre-norm blocks (Xiong et al., 2020), over sequences of any length."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from mltk.plugins import (
    Attention,
    Dropout,
    make_attention,
    real_positions,
)

from .positions import Rotation, sinusoids
from .sizes import Sizes


class SelfAttention(nn.Module):
    def __init__(self, sizes: Sizes, length: int, causal: bool) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.norm = nn.LayerNorm(sizes.width)
        self.project = nn.Linear(sizes.width, 3 * sizes.width)
        self.attention = make_attention(sizes.options.attention, sizes.spec(length, causal))
        self.output = nn.Linear(sizes.width, sizes.width)

    def forward(self, x: Tensor, real: Tensor, turn: Rotation | None = None) -> Tensor:  # [B, N, D]
        normal, project = self.norm(x), self.project
        # Three products, since splitting one would copy every vector once more.
        queries, keys, values = (
            linear(normal, weight, bias).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for weight, bias in zip(project.weight.chunk(3), project.bias.chunk(3), strict=True)
        )
        if turn:
            queries, keys = turn(queries), turn(keys)
        mixed = self.attention(queries, keys, values, real)
        result: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return result


def feed_forward(sizes: Sizes) -> nn.Module:
    wide = sizes.options.expansion * sizes.width
    return nn.Sequential(
        nn.LayerNorm(sizes.width),
        nn.Linear(sizes.width, wide),
        nn.ReLU(inplace=True),
        nn.Linear(wide, sizes.width),
    )


class Block(nn.Module):
    def __init__(self, sizes: Sizes, length: int, causal: bool) -> None:
        super().__init__()
        self.mix = SelfAttention(sizes, length, causal)
        self.feed = feed_forward(sizes)
        self.dropout = Dropout(sizes.dropout)

    def forward(self, x: Tensor, real: Tensor, turn: Rotation | None) -> Tensor:
        x = x + self.dropout(self.mix(x, real, turn))
        result: Tensor = x + self.dropout(self.feed(x))
        return result

    def step(self, x: Tensor, keys: Tensor, values: Tensor, turn: Rotation) -> tuple[Tensor, ...]:
        """Causal full attention for one more position `[B, D]`, and the caches with it."""
        mix, size = self.mix, keys.shape[3]
        q, k, v = mix.project(mix.norm(x)).reshape(-1, 3 * mix.heads, 1, size).split(mix.heads, 1)
        keys, values = torch.cat([keys, turn(k)], 2), torch.cat([values, v], 2)
        mixed = (turn(q) @ keys.mT * size**-0.5).softmax(3) @ values
        x = x + mix.output(mixed.reshape(-1, mix.heads * size))
        return x + self.feed(x), keys, values


class Encoder(nn.Module):
    """`length` is the longest in training.

    A sequence that is longer than the attention, the learnt positions or `reach` allow is read in
    separate windows, so that every position has a state and memory grows in step with the length.
    """

    def __init__(
        self, sizes: Sizes, length: int, causal: bool = False, reach: int | None = None
    ) -> None:
        super().__init__()
        self.size = sizes.size
        self.positions, learnt = sizes.positions, sizes.positions == "learnt"
        self.places = nn.Parameter(0.1 * torch.randn(length, sizes.width)) if learnt else None
        self.dropout = Dropout(sizes.dropout)
        blocks = [Block(sizes, length, causal) for _ in range(sizes.layers)]
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(sizes.width)
        attention = blocks[0].mix.attention
        self.block = attention.block
        self.window = min(filter(None, (attention.longest, learnt * length, reach)), default=None)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # [B, N, D] -> [B, N, D]
        batch, length, width = x.shape
        if self.window is None:
            return self._read(x, lengths)
        count, size = (length + self.window - 1) // self.window, torch.sym_min(length, self.window)
        windows = pad(x, (0, 0, 0, count * size - length)).reshape(batch * count, size, width)
        left = lengths[:, None] - self.window * torch.arange(count, device=x.device)
        states = self._read(windows, left.flatten().clamp(min=1))
        return states.reshape(batch, count * size, width).narrow(1, 0, length)

    def _read(self, x: Tensor, lengths: Tensor) -> Tensor:
        places = torch.arange(x.shape[1], device=x.device)
        if self.places is not None:
            x = x + self.places.index_select(0, places)
        elif self.positions == "sinusoidal":
            x = x + sinusoids(places, x.shape[2])
        turn = Rotation(places, self.size) if self.positions == "rotary" else None
        x, real = self.dropout(x), real_positions(lengths, x.shape[1])
        for block in self.blocks:
            x = block(x, real, turn)
        states: Tensor = self.norm(x)
        return states

    @contextmanager
    def watched(self) -> Iterator[list[tuple[Attention, tuple[Tensor, ...]]]]:
        """Collects each block's attention, with what it is called on."""
        calls: list[tuple[Attention, tuple[Tensor, ...]]] = []
        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, SelfAttention):
                    hook = layer.attention.register_forward_pre_hook(
                        lambda *call: calls.append(call)
                    )
                    hooks.enter_context(hook)
            yield calls

    def ties(self, model: Callable[..., object], steps: Tensor, lengths: Tensor) -> Tensor:
        """For each example, whether its attention makes a hard choice by a hair."""
        with self.watched() as calls:
            model(steps, lengths)
        tied = [attention.ties(q, k, real) for attention, (q, k, _, real) in calls]
        return torch.stack(tied).any(0).reshape(len(steps), -1).any(1)

    def lengthened(self, example: dict[str, Tensor]) -> dict[str, Tensor]:
        """The converter freezes a size of 1, so it is shown several blocks and windows."""
        steps = example["steps"][:2]
        length = max(2 * self.block + 7, (self.window or 0) + 7, steps.shape[1])
        rows = torch.arange(length) % steps.shape[1]
        return {"steps": steps[:, rows], "lengths": example["lengths"][:2].clamp(max=length)}
