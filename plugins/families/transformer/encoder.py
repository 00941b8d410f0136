"""A stack of pre-norm blocks (Xiong et al., 2020), over sequences of any length."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from mltk.plugins import Attention, Dropout, make_attention, real_positions

from .positions import Rotation, sinusoids
from .sizes import Sizes


class Packing:
    """Moves values between `[B, N, ...]` and the `T` rows that are real.

    Padding gets a copy of the real position before it, which attention then masks.
    """

    def __init__(self, real: Tensor, heads: int) -> None:
        batch, length = real.shape
        self._rows = real.flatten().nonzero().squeeze(1)
        self._slots = real.flatten().long().cumsum(0).reshape(batch, length) - 1
        positions = torch.arange(length, device=real.device).expand(batch, length)
        self.positions = positions.flatten().index_select(0, self._rows)
        # With a row for each head of each position, one gather both pads and transposes.
        head = torch.arange(heads, device=real.device)
        self._spread = self._slots[:, None] * heads + head[:, None]
        first = (self._rows - self.positions) * heads + self.positions
        self._collect = first[:, None] + head * length

    def pack(self, x: Tensor) -> Tensor:  # [B, N, D] -> [T, D]
        return embedding(self._rows, x.reshape(-1, x.shape[2]))

    def unpack(self, x: Tensor) -> Tensor:  # [T, D] -> [B, N, D]
        return embedding(self._slots, x)

    def to_heads(self, x: Tensor) -> Tensor:  # [T, H, d] -> [B, H, N, d]
        return embedding(self._spread, x.reshape(-1, x.shape[2]))

    def from_heads(self, x: Tensor) -> Tensor:  # [B, H, N, d] -> [T, H d]
        width = x.shape[1] * x.shape[3]
        return embedding(self._collect, x.reshape(-1, x.shape[3])).reshape(-1, width)


class SelfAttention(nn.Module):
    def __init__(self, sizes: Sizes, length: int, causal: bool) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.norm = nn.LayerNorm(sizes.width)
        self.project = nn.Linear(sizes.width, 3 * sizes.width)
        self.attention = make_attention(sizes.options.attention, sizes.spec(length, causal))
        self.output = nn.Linear(sizes.width, sizes.width)

    def forward(self, x: Tensor, real: Tensor, rotate: Rotation | None = None) -> Tensor:
        normed, project = self.norm(x), self.project  # [B, N, D]
        # Three products, since splitting one would copy every vector once more.
        queries, keys, values = (
            linear(normed, weight, bias).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for weight, bias in zip(project.weight.chunk(3), project.bias.chunk(3), strict=True)
        )
        if rotate:
            queries, keys = rotate(queries), rotate(keys)
        mixed = self.attention(queries, keys, values, real)
        result: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return result

    def packed(self, x: Tensor, real: Tensor, rotate: Rotation | None, packing: Packing) -> Tensor:
        """Do the same for the real positions alone, `[T, D]`."""
        normed, project = self.norm(x), self.project
        queries, keys, values = (
            linear(normed, weight, bias).reshape(-1, self.heads, x.shape[1] // self.heads)
            for weight, bias in zip(project.weight.chunk(3), project.bias.chunk(3), strict=True)
        )
        if rotate:
            queries, keys = rotate(queries), rotate(keys)
        queries, keys, values = map(packing.to_heads, (queries, keys, values))
        mixed = self.attention.forward_replicated(queries, keys, values, real)
        result: Tensor = self.output(packing.from_heads(mixed))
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

    def forward(self, x: Tensor, real: Tensor, rotate: Rotation | None) -> Tensor:
        x = x + self.dropout(self.mix(x, real, rotate))
        result: Tensor = x + self.dropout(self.feed(x))
        return result

    def packed(self, x: Tensor, real: Tensor, rotate: Rotation | None, packing: Packing) -> Tensor:
        x = x + self.mix.packed(x, real, rotate, packing)
        result: Tensor = x + self.feed(x)
        return result

    def step(self, x: Tensor, keys: Tensor, values: Tensor, rotate: Rotation) -> tuple[Tensor, ...]:
        """Run causal full attention for one more position `[B, D]`, and extend the caches."""
        mix, size = self.mix, keys.shape[3]
        q, k, v = mix.project(mix.norm(x)).reshape(-1, 3 * mix.heads, 1, size).split(mix.heads, 1)
        keys, values = torch.cat([keys, rotate(k)], 2), torch.cat([values, v], 2)
        mixed = (rotate(q) @ keys.mT * size**-0.5).softmax(3) @ values
        x = x + mix.output(mixed.reshape(-1, mix.heads * size))
        return x + self.feed(x), keys, values


class Encoder(nn.Module):
    """A Transformer encoder. `length` is that of the longest sequence in training.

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
        positions = torch.arange(x.shape[1], device=x.device)
        if self.places is not None:
            x = x + self.places.index_select(0, positions)
        elif self.positions == "sinusoidal":
            x = x + sinusoids(positions, x.shape[2])
        rotate = Rotation(positions, self.size) if self.positions == "rotary" else None
        x, real = self.dropout(x), real_positions(lengths, x.shape[1])
        if torch.onnx.is_in_onnx_export():  # Training has batches of like length, and no need.
            return self._read_packed(x, real, rotate)
        for block in self.blocks:
            x = block(x, real, rotate)
        states: Tensor = self.norm(x)
        return states

    def _read_packed(self, x: Tensor, real: Tensor, rotate: Rotation | None) -> Tensor:
        packing = Packing(real, x.shape[2] // self.size)
        x, rotate = packing.pack(x), rotate and rotate.select(packing.positions[:, None])
        for block in self.blocks:
            assert isinstance(block, Block)
            x = block.packed(x, real, rotate, packing)
        return packing.unpack(self.norm(x))

    @contextmanager
    def recorded_calls(self) -> Iterator[list[tuple[Attention, tuple[Tensor, ...]]]]:
        """Record each call of a block's attention, with its arguments."""
        calls: list[tuple[Attention, tuple[Tensor, ...]]] = []
        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, SelfAttention):
                    register = layer.attention.register_forward_pre_hook
                    hooks.enter_context(register(lambda *call: calls.append(call)))
            yield calls

    def ties(self, model: Callable[..., object], steps: Tensor, lengths: Tensor) -> Tensor:
        """Say for each example whether its attention makes a hard choice that is a near-tie."""
        with self.recorded_calls() as calls:
            model(steps, lengths)
        tied = [attention.ties(q, k, real) for attention, (q, k, _, real) in calls]
        return torch.stack(tied).any(0).reshape(len(steps), -1).any(1)

    def tracing_example(self, example: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return an example of several blocks and windows, as tracing freezes a size of 1."""
        steps = example["steps"][:2]
        length = max(2 * self.block + 7, (self.window or 0) + 7, steps.shape[1])
        rows = torch.arange(length) % steps.shape[1]
        return {"steps": steps[:, rows], "lengths": example["lengths"][:2].clamp(max=length)}
