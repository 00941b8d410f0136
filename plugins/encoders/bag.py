"""A bag of token vectors under one hidden layer (Iyyer et al., 2015): the fastest pupil for text.

It is made from any published text encoder, whose own token vectors it starts from.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, normalize

from mltk.plugins import Checkpoint, MltkError, Training
from mltk.plugins.encoders.text import TextEncoder, arange
from mltk.plugins.encoders.text_config import TextConfig

_TOKEN_DROPOUT = 0.1
_LEVELS = 32  # Of int8, in a standard deviation.


@dataclass(frozen=True, kw_only=True)
class BagConfig(TextConfig):
    # The tokens whose vectors are tuned. One that moved would show that some text had it.
    tuned: tuple[int, ...]


class BagEncoder(TextEncoder):
    config_type = BagConfig
    config: BagConfig
    published: Tensor  # int8 [vocabulary, width], since it is most of the file.
    slots: Tensor  # Each token's row of `changes`, of which the first stays 0.

    def __init__(self, config: BagConfig) -> None:
        super().__init__(config)
        width, count = config.width, len(config.tuned)
        self.register_buffer("published", torch.ones(config.vocabulary, width, dtype=torch.int8))
        slots = torch.zeros(config.vocabulary, dtype=torch.int32)
        slots[list(config.tuned)] = torch.arange(1, count + 1, dtype=torch.int32)
        self.register_buffer("slots", slots, persistent=False)
        changes = torch.zeros(1 + count, width)
        self.changes = nn.Embedding.from_pretrained(changes, freeze=False, padding_idx=0)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> None:
        """No published model is one."""

    @classmethod
    def learning_rate(cls, config: TextConfig) -> float:
        return 3e-3

    @classmethod
    def tuning(cls, usual: Training, examples: int) -> Training:
        epochs = min(100, max(4, 300_000 // examples))
        return replace(usual, epochs=epochs, batch_size=64, warmup=0.02, clip=0.0, bf16=False)

    def rates(self) -> dict[nn.Module, float]:
        return {self.changes: 5.0}

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """Take the leading principal components of the model's token vectors."""
        config = self.config
        matrices = (value for value in checkpoint.tensors().values() if value.ndim == 2)
        if (tokens := next((m for m in matrices if len(m) == config.vocabulary), None)) is None:
            raise MltkError(f"The weights of {checkpoint.origin.name} have no vector for a token.")
        centred = tokens - tokens.mean(0)
        reduced = centred @ torch.linalg.eigh(centred.T @ centred)[1][:, -config.width :]
        rounded = (reduced * (_LEVELS / reduced.std())).round().clamp(-127, 127)
        padded = nn.functional.pad(rounded, (0, config.width - rounded.shape[1]))
        return self.state_dict() | {"published": padded.to(torch.int8)}

    def features(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:  # -> [B, L, width]
        return [self.published[steps] / _LEVELS + self.changes(self.slots[steps])]

    def forward(self, *inputs: Tensor) -> Tensor:
        """Sum before scaling or adding, which spares a pass over every token's vector for each."""
        steps, lengths = inputs
        real = (arange(steps.size(1), steps) < lengths.unsqueeze(1)).float().unsqueeze(1)
        if self.training:
            real[..., 1:] *= torch.rand_like(real[..., 1:]) > _TOKEN_DROPOUT
        slots = embedding(steps, self.slots.unsqueeze(1)).view_as(steps)
        total = (real * (1 / _LEVELS)) @ embedding(steps, self.published).float()
        total = total + real @ self.changes(slots)
        pooled = normalize(total.reshape(-1, self.width)) * self.width**0.5
        vectors: Tensor = pooled + self.contract(gelu(self.expand(pooled), approximate="none"))
        return vectors
