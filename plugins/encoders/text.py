"""What text encoders share: from the states of tokens to a vector for each text, or each word."""

import functools
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize
from torch.utils import checkpoint as activations

from mltk.plugins import Checkpoint, Encoder, FeatureInfo, Graph, Value, to_onnx
from mltk.plugins.encoders import tracing
from mltk.plugins.encoders.text_config import TextConfig, module_folders

_TOKENS = 4096  # Of long texts' windows that are encoded at once.


class TextEncoder(Encoder):
    """A subclass gives `features(steps, lengths)`, for ids `[B, L]` that are padded on the right.

    `forward` is traced into the exported file, so it keeps to the calls that tracing.py knows.
    """

    kind = "text"
    traceable: ClassVar[bool] = False  # Whether `features` does too, or needs the shared converter.
    config: TextConfig

    def __init__(self, config: TextConfig) -> None:
        super().__init__(config)
        self.width = config.width if config.by_word else config.dense or config.width
        self.feature_info = [FeatureInfo(config.width, 1)]
        self.dense = nn.Linear(config.width, config.dense) if config.dense else None

    @classmethod
    def learning_rate(cls, config: TextConfig) -> float:
        """A wider or deeper encoder is upset by a smaller step."""
        return min(3e-4, float(1.5e-4 * (384 / config.width) * (6 / config.layers) ** 0.5))

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        weights = super().weights(checkpoint)
        if self.dense:
            weights["dense.bias"] = torch.zeros(self.config.dense)
            folder = dict(module_folders(checkpoint))["Dense"]
            weights |= checkpoint.tensors([("linear", "dense")], folder)
        return weights

    def add_nodes(self, *inputs: Value) -> Value:
        return tracing.trace(self.eval(), *inputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._words(*inputs[:3]) if self.config.by_word else self._texts(*inputs)

    def _words(self, steps: Tensor, sizes: Tensor, starts: Tensor) -> Tensor:
        """Return `[B, words, D]`: the state of each word's first token, in windows `[B, K, L]`."""
        states = self._states(steps.reshape(-1, steps.size(2)), sizes.flatten())
        before = arange(steps.size(0), steps) * (steps.size(1) * steps.size(2))
        return embedding(starts + before.unsqueeze(1), states.reshape(-1, self.config.width))

    def _texts(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, width]
        """Return the mean or the maximum over the windows that each row holds end to end."""
        size, length = self.config.positions, steps.size(1)
        firsts = arange((length + size - 1) // size, steps) * size
        sizes = (lengths.unsqueeze(1) - firsts).clamp(0, size)  # [B, K]
        places = (firsts.unsqueeze(1) + arange(sizes.amax(), steps)).clamp(max=length - 1)
        windows = steps.index_select(1, places.flatten()).reshape(-1, places.size(1))
        used = sizes.flatten() > 0
        rows = used.nonzero().flatten()
        pool = self._pool if tracing.is_traced(steps) or length <= size else self._pool_in_parts
        # A text with fewer than K windows repeats its last.
        slots = (used.cumsum(0) - 1).view_as(sizes)
        vectors = self._reduce(embedding(slots, pool(windows[rows], sizes.flatten()[rows])), sizes)
        return normalize(vectors) if self.config.normalize else vectors

    def _pool_in_parts(self, windows: Tensor, sizes: Tensor) -> Tensor:
        """Hold only one part's activations at a time; the backward pass works them out again."""
        most = max(1, _TOKENS // windows.size(1))
        parts = zip(windows.split(most), sizes.split(most), strict=True)
        if torch.is_grad_enabled() and int(sizes.sum()) > 2 * _TOKENS:
            pooled = (activations.checkpoint(self._pool, *p, use_reentrant=False) for p in parts)
            return torch.cat(list(pooled))
        return torch.cat([self._pool(*part) for part in parts])

    def _pool(self, steps: Tensor, lengths: Tensor) -> Tensor:  # [B, L] -> [B, width]
        places, ends = arange(steps.size(1), steps), lengths.unsqueeze(1)
        first = (ends - 1).clamp(max=self.config.skipped)
        cls = self.config.pooling == "cls"
        counted = places == first if cls else (places >= first) & (places < ends)
        vectors = self._reduce(self._states(steps, lengths), counted)
        if self.dense:
            vectors = self.dense(vectors).tanh() if self.config.tanh else self.dense(vectors)
        return normalize(vectors) if self.config.normalize else vectors

    def _reduce(self, vectors: Tensor, weights: Tensor) -> Tensor:  # [B, N, D], [B, N] -> [B, D]
        weights = weights.float().unsqueeze(2)
        if self.config.pooling == "max":
            return (vectors + torch.where(weights > 0.0, 0.0, -1e4)).amax(1)
        return (vectors * (weights / weights.sum(1).unsqueeze(1))).sum(1)

    def _states(self, steps: Tensor, lengths: Tensor) -> Tensor:  # -> [B, L, D]
        if self.traceable or not tracing.is_traced(steps):
            return self.features(steps, lengths)[-1]
        states: Tensor = tracing.call_model(self._converted.proto, steps, lengths)
        return states

    @functools.cached_property
    def _converted(self) -> Graph:
        """`features` as a graph. That can take minutes, and is done once the weights are final."""
        example = {"steps": torch.arange(12).view(3, 4), "lengths": torch.tensor([4, 3, 2])}
        return to_onnx(_States(self).eval(), example, free={"steps": [0, 1]})


class _States(nn.Module):
    def __init__(self, encoder: TextEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.encoder.features(steps, lengths)[-1]


def arange(end: Any, like: Tensor) -> Tensor:
    return torch.arange(end, device=like.device)
