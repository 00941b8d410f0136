"""A stack of blocks that attend to their own positions, and across to the encoder's."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, scaled_dot_product_attention

from mltk.plugins import Dropout

from .encoder import feed_forward
from .sizes import Sizes

MASKED = -1e9
UNKNOWN = 1


def as_bias(allowed: Tensor) -> Tensor:
    return torch.where(allowed, 0.0, MASKED)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # Where the plain form is the faster one.
        scores = (queries * queries.shape[3] ** -0.5) @ keys.mT + bias
        return torch.softmax(scores, 3) @ values
    return scaled_dot_product_attention(queries, keys, values, bias)


class DecoderBlock(nn.Module):
    """A decoder layer. Shapes: B batch, T targets, S sources, H heads of size d, D = H d."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.heads, self.size = sizes.heads, sizes.size
        self.own = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after_own = nn.Linear(width, width)
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.offer = nn.Linear(width, 2 * width)
        self.after_cross = nn.Linear(width, width)
        self.feed = feed_forward(sizes)
        self.dropout = Dropout(sizes.dropout)

    def cross_kv(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the source's keys `[B, H, d, S]`, already scaled, and values `[B, H, S, d]`."""
        keys, values = self._heads(self.offer(memory)).split(self.heads, 1)
        return keys.mT * self.size**-0.5, values

    def forward(self, x: Tensor, bias: Tensor, memory: Tensor, memory_bias: Tensor) -> Tensor:
        """Decode all positions at once: `[B, T, D]` to the same."""
        q, k, v = self._heads(self.own(x)).split(self.heads, 1)
        own = _attend(q, k, v, bias)
        x = x + self.dropout(self.after_own(own.transpose(1, 2).flatten(2)))
        keys, values = self._heads(self.offer(memory)).split(self.heads, 1)
        cross = _attend(self._heads(self.ask(x)), keys, values, memory_bias)
        x = x + self.dropout(self.after_cross(cross.transpose(1, 2).flatten(2)))
        result: Tensor = x + self.dropout(self.feed(x))
        return result

    def step(
        self,
        x: Tensor,
        cache: tuple[Tensor, ...],
        cross_kv: tuple[Tensor, ...],
        memory_bias: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode one more position `[B, D]`, and extend the key-value cache `[B, H, T, d]`."""
        q, k, v = self.own(x).reshape(-1, 3 * self.heads, 1, self.size).split(self.heads, 1)
        keys, values = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        own = (q @ keys.mT * self.size**-0.5).softmax(3) @ values
        x = x + self.after_own(own.reshape(-1, self.heads * self.size))
        query = self.ask(x).reshape(-1, self.heads, 1, self.size)
        cross = (query @ cross_kv[0] + memory_bias).softmax(3) @ cross_kv[1]
        x = x + self.after_cross(cross.reshape(-1, self.heads * self.size))
        return x + self.feed(x), keys, values

    def _heads(self, x: Tensor) -> Tensor:  # [B, T, n D] -> [B, n H, T, d]
        return x.reshape(*x.shape[:2], x.shape[2] // self.size, self.size).transpose(1, 2)


class Decoder(nn.Module):
    """A decoder whose embedding is tied to its output layer (Press and Wolf, 2017)."""

    def __init__(self, sizes: Sizes, tokens: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(tokens, sizes.width) * sizes.width**-0.5)
        self.bias = nn.Parameter(torch.zeros(tokens))
        self.bias.data[UNKNOWN] = -20  # Never written: it would come out as nothing.
        self.layers = [DecoderBlock(sizes) for _ in range(sizes.layers)]
        self.blocks = nn.ModuleList(self.layers)
        self.norm = nn.LayerNorm(sizes.width)
        self.dropout = Dropout(sizes.dropout)

    def embed(self, ids: Tensor) -> Tensor:
        vectors: Tensor = embedding(ids, self.table) * self.table.shape[1] ** 0.5
        return vectors

    def forward(self, x: Tensor, allowed: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        """Run the blocks. `allowed` broadcasts to `[B, H, T, T]`; `real` masks the memory."""
        bias, memory_bias = as_bias(allowed), as_bias(real)[:, None, None]
        states: Tensor = self.dropout(x)
        for block in self.blocks:
            states = block(states, bias, memory, memory_bias)
        return states

    def logits(self, states: Tensor) -> Tensor:
        return nn.functional.linear(self.norm(states), self.table, self.bias)
