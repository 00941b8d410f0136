"""`TextEncoder` in ONNX. It is written by hand, which needs no torch and takes under a second."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, Value, ints, op, take, where
from mltk.plugins.encoders.text_config import EncoderConfig

# Added to the attention score of padding. That repeats a real token, so it gets e^-40 of that
# token's weight, which float32 cannot tell from 0. With -1e4 the exponential would underflow, and
# onnxruntime's softmax then takes four times as long on processors with AVX-512.
_MASKED = -40.0
_PARTS = np.array([1, 2, 3, 4, 6, 8])  # Chunks that the longest text's queries may be cut into.
_COPYING = 12  # A chunk's own copy of the keys and values costs about as much as so many queries.


@dataclass(frozen=True)
class EncoderGraph:
    """Adds an encoder's nodes to the graph that its inputs are in."""

    config: EncoderConfig
    weights: Mapping[str, Array]  # As in `TextEncoder.state_dict()`.

    def text_vectors(self, steps: Value, lengths: Value) -> Value:  # -> [B, vector_size]
        states, slots = self._states(steps, lengths)
        if self.config.skipped:  # Each row starts after the prompt, and ends by repeating its last.
            last = slots.op("Gather", ints(-1), axis=1)
            slots = (slots + self.config.skipped).op("Min", last)
            lengths = (lengths - self.config.skipped).op("Max", np.int64(1))
        if self.config.pooling == "cls":
            vectors = states[slots.op("Gather", 0, axis=1)]
        elif self.config.pooling == "max":
            vectors = states[slots].max(1)
        else:
            mask = (steps.size(1).arange() < lengths.unsqueeze(1)).cast("float32")
            vectors = (states[slots] * mask.unsqueeze(2)).sum(1)
            vectors = vectors / lengths.cast("float32").unsqueeze(1)
        if self.config.dense:
            vectors = self._linear(vectors, "dense")
            vectors = vectors.op("Tanh") if self.config.tanh else vectors
        return vectors / vectors.op("ReduceL2", ints(1)) if self.config.normalize else vectors

    def word_vectors(self, steps: Value, sizes: Value, starts: Value) -> Value:  # -> [B, words, D]
        states, slots = self._states(steps.op("Flatten", axis=2), sizes.reshape(-1))
        rows = slots.op("Reshape", steps.op("Shape")).reshape(0, -1)
        return states[rows.op("GatherElements", starts, axis=1)]

    def _states(self, steps: Value, lengths: Value) -> tuple[Value, Value]:
        """Return the states `[tokens, D]` of the real tokens, and each position's row `[B, L]`.

        Only attention sees the padding, whose positions repeat the row of their text's last token.
        Its queries go in C chunks of Q, so that a short text does not have as many as the longest.
        """
        config, length = self.config, steps.size(1)
        places = length.arange()
        mask = places < lengths.unsqueeze(1)
        real = mask.reshape(-1).nonzero()
        slots = (mask.reshape(-1).cumsum() - 1).op("Reshape", steps.op("Shape"))
        position, chunk = real % length, _chunk_size(lengths, length)
        within = position % chunk
        opens = within.equals(0)
        starts = opens.nonzero()
        owners = real[starts] / length
        # A text's last chunk runs on into the next text. What it gives there is not collected.
        asking = (starts.unsqueeze(1) + chunk.arange()).op("Min", real.size() - 1)  # [C, Q]
        bias = where(mask, 0.0, _MASKED)[owners].unsqueeze(1, 2)
        if config.relative:
            offsets = places - position[asking].unsqueeze(2) + (config.positions - 1)
            bias += take(self.weights["distances"], offsets).op("Transpose", perm=[0, 3, 1, 2])

        # With a row for each head of each token, one Gather both pads and transposes.
        heads, size = np.arange(config.heads), config.width // config.heads
        queries, keys = (rows.unsqueeze(1) * (3 * config.heads) for rows in (asking, slots[owners]))
        spread = [
            first + (heads[:, None] + part * config.heads)  # [C, H, Q or L]
            for part, first in enumerate([queries, keys, keys])
        ]
        first = (opens.cumsum().unsqueeze(1) * config.heads + (heads - config.heads)) * chunk
        collect = first + within.unsqueeze(1)

        x = take(self.weights["tokens.weight"], steps.reshape(-1)[real])
        x = self._norm(x + take(self.weights["positions.weight"], position), "norm")
        scale = np.repeat(np.array([size**-0.5, 1, 1], np.float32), config.width)
        for block in (f"blocks.{layer}" for layer in range(config.layers)):
            rows = self._linear(x, f"{block}.qkv", scale).reshape(-1, size)
            query, key, value = (rows[index] for index in spread)
            scores = query @ key.op("Transpose", perm=[0, 1, 3, 2]) + bias
            mixed = (scores.op("Softmax", axis=-1) @ value).reshape(-1, size)[collect]
            x += self._linear(mixed.reshape(-1, config.width), f"{block}.project")
            x = self._norm(x, f"{block}.attention_norm")
            hidden = self._linear(x, f"{block}.expand").op("Gelu", approximate=config.gelu)
            x = self._norm(x + self._linear(hidden, f"{block}.contract"), f"{block}.norm")
        return x, slots

    def _linear(self, x: Value, layer: str, scale: Array | float = 1) -> Value:
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return op("Gemm", x, weight.T * scale, bias * scale)

    def _norm(self, x: Value, layer: str) -> Value:
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return x.op("LayerNormalization", weight, bias, epsilon=self.config.epsilon)


def _chunk_size(lengths: Value, longest: Value) -> Value:
    """Return the number of queries in a chunk that makes attention cheapest for this batch."""
    sizes = ((longest + (_PARTS - 1)) / _PARTS).unsqueeze(1)
    costs = (((lengths + (sizes - 1)) / sizes) * (sizes + _COPYING)).cast("float32").sum(1)
    cheapest: Value = sizes.reshape(-1)[costs.op("ArgMin", keepdims=0)]
    return cheapest
