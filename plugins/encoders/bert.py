"""BERT's encoder (Devlin et al., 2019), which does no dense work on padding.

A batch's real tokens are kept as one matrix `[T, D]`, and are laid out as `[B, L, D]` only for
attention. pretrained/text_graph.py writes the same network in ONNX.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mltk.plugins import Dropout
from mltk.plugins.encoders.attention import attend
from mltk.plugins.encoders.text_config import EncoderConfig

_ROWS = 32
_TOKENS = 4096  # Of long texts' windows that are encoded at once.
_MASKED = -1e4  # Added to the attention score of padding. It is finite in float16 too.


class Block(nn.Module):
    def __init__(self, config: EncoderConfig, dropout: float) -> None:
        super().__init__()
        self.heads, self.gelu = config.heads, config.gelu
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.project = nn.Linear(config.width, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.epsilon)
        self.expand = nn.Linear(config.width, config.hidden)
        self.contract = nn.Linear(config.hidden, config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, slots: Tensor, real: Tensor, bias: Tensor) -> Tensor:  # [T, D]
        padded = self.qkv(x).index_select(0, slots.flatten())
        query, key, value = padded.view(*slots.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = attend(query, key, value, bias)  # [B, H, L, d]
        mixed = mixed.transpose(1, 2).reshape(slots.numel(), -1).index_select(0, real)
        x = self.attention_norm(x + self.dropout(self.project(mixed)))
        hidden = functional.gelu(self.expand(x), approximate=self.gelu)
        states: Tensor = self.norm(x + self.dropout(self.contract(hidden)))
        return states


class TextEncoder(nn.Module):
    distances: Tensor

    def __init__(self, config: EncoderConfig, dropout: float = 0.1) -> None:
        super().__init__()
        self.config = config
        # Token embeddings stay as published. They are most of the weights, and tuning would move
        # only those that the training texts have, away from their synonyms.
        self.tokens = nn.Embedding.from_pretrained(torch.zeros(config.vocabulary, config.width))
        self.positions = nn.Embedding(config.positions, config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(Block(config, dropout) for _ in range(config.layers))
        self.dense = nn.Linear(config.width, config.dense) if config.dense else None
        if config.relative:
            self.register_buffer("distances", torch.zeros(2 * config.positions - 1, config.heads))

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the real tokens' states `[T, D]`, and each position's row of them `[B, L]`."""
        places = torch.arange(steps.shape[1], device=steps.device)
        mask = places < lengths[:, None]
        real = mask.flatten().nonzero()[:, 0]
        if torch.is_autocast_enabled("cpu"):  # oneDNN makes and keeps a kernel for each shape.
            real = functional.pad(real, (0, -len(real) % _ROWS))
        slots = mask.flatten().cumsum(0).view_as(mask) - 1  # Padding repeats the token before it.
        bias = torch.where(mask, 0.0, _MASKED)[:, None, None, :]
        if self.config.relative:
            offsets = places - places[:, None] + self.config.positions - 1
            bias = bias + self.distances[offsets].permute(2, 0, 1)
        x = self.tokens(steps.flatten()[real]) + self.positions(real % steps.shape[1])
        x = self.dropout(self.norm(x))
        for block in self.blocks:
            x = block(x, slots, real, bias)
        return x, slots

    def text_vectors(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, vector_size]
        states, slots = self(steps, lengths)
        if self.config.skipped:  # Each row starts after the prompt, and ends by repeating its last.
            slots = torch.minimum(slots + self.config.skipped, slots[:, -1:])
            lengths = (lengths - self.config.skipped).clamp(min=1)
        if self.config.pooling == "cls":
            vectors = states[slots[:, 0]]
        elif self.config.pooling == "max":
            vectors = functional.embedding(slots, states).amax(1)
        else:
            mask = torch.arange(steps.shape[1], device=steps.device) < lengths[:, None]
            vectors = (functional.embedding(slots, states) * mask[..., None]).sum(1)
            vectors = vectors / lengths[:, None]
        if self.dense:
            vectors = self.dense(vectors).tanh() if self.config.tanh else self.dense(vectors)
        return functional.normalize(vectors) if self.config.normalize else vectors

    def pooled_vectors(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, vector_size]
        """Return the mean or the maximum over the windows that each row holds end to end."""
        size = self.config.positions
        if steps.shape[1] <= size:
            return self.text_vectors(steps, lengths)
        windows = functional.pad(steps, (0, -steps.shape[1] % size)).view(len(steps), -1, size)
        skipped = size * torch.arange(windows.shape[1], device=steps.device)
        sizes = (lengths[:, None] - skipped).clamp(0, size)
        used, most = sizes > 0, max(1, _TOKENS // size)
        parts = list(zip(windows[used].split(most), sizes[used].split(most), strict=True))
        # Only one part's activations are held at a time; the backward pass works them out again.
        again = torch.is_grad_enabled() and int(lengths.sum()) > 2 * _TOKENS
        encode = self.text_vectors
        encoded = [
            checkpoint(encode, *p, use_reentrant=False) if again else encode(*p) for p in parts
        ]
        slots = used.flatten().cumsum(0).view_as(used) - 1
        vectors = functional.embedding(slots, torch.cat(encoded))
        if self.config.pooling == "max":
            pooled = vectors.amax(1)
        else:
            pooled = (vectors * (sizes / lengths[:, None])[..., None]).sum(1)
        return functional.normalize(pooled) if self.config.normalize else pooled

    def word_vectors(self, steps: Tensor, sizes: Tensor, starts: Tensor) -> Tensor:
        """Return `[B, words, D]`: the state of each word's first token, in windows `[B, K, L]`."""
        states, slots = self(steps.flatten(0, 1), sizes.flatten())
        return functional.embedding(slots.view(len(steps), -1).gather(1, starts), states)
