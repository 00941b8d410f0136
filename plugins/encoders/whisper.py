"""The encoder of Whisper (Radford et al., 2022), on clips of their own length.

It was trained on pieces that were padded to 30 s, but only its table of positions says so.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, pad

from mltk.plugins import AudioConfig, Checkpoint, Encoder, FeatureInfo, attend, real_positions

_LOUDNESS = 0.375  # Whisper's scale is absolute, and on it speech peaks this much above 1.
_MARGIN = 30  # Frames of silence at each end. It never heard a word with nothing around it.


@dataclass(frozen=True, kw_only=True)
class WhisperConfig(AudioConfig):
    width: int
    layers: int
    heads: int
    hidden: int
    positions: int


class Block(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width, self.size = config.width, config.width // config.heads
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.value, self.project = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)
        self.expand, self.contract = (
            nn.Linear(width, config.hidden),
            nn.Linear(config.hidden, width),
        )

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:  # [B, L, D] -> the same
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, self.size)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        x = x + self.project(
            attend(query, key, value, bias, self.size**-0.5).transpose(1, 2).flatten(2)
        )
        states: Tensor = x + self.contract(gelu(self.expand(self.norm(x))))
        return states


class Whisper(Encoder):
    kind = "audio"
    config_type = WhisperConfig
    renames = (
        (r"^(model\.)?encoder\.", ""),
        (r"embed_positions\.weight", "positions"),
        (r"^layers", "blocks"),
        (r"self_attn_layer_norm", "attention_norm"),
        (r"self_attn\.q_proj", "query"),
        (r"self_attn\.k_proj", "key"),
        (r"self_attn\.v_proj", "value"),
        (r"self_attn\.out_proj", "project"),
        (r"final_layer_norm", "norm"),
        (r"fc1", "expand"),
        (r"fc2", "contract"),
    )

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__(config)
        self.width = config.width
        self.feature_info = [FeatureInfo(config.width, 2)] * (1 + config.layers)
        self.conv1 = nn.Conv1d(config.mels, config.width, 3, padding=1)
        self.conv2 = nn.Conv1d(config.width, config.width, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.zeros(config.positions, config.width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> WhisperConfig | None:
        stated = checkpoint.config
        if stated.get("model_type") != "whisper" or stated.get("activation_function") != "gelu":
            return None
        return WhisperConfig(
            mels=stated["num_mel_bins"],
            width=stated["d_model"],
            layers=stated["encoder_layers"],
            heads=stated["encoder_attention_heads"],
            hidden=stated["encoder_ffn_dim"],
            positions=stated["max_source_positions"],
        )

    def features(self, spectrogram: Tensor, lengths: Tensor) -> list[Tensor]:
        """Return the states `[B, frames / 2, D]` after the convolutions, and after each block."""
        silent = torch.where(
            real_positions(lengths, spectrogram.shape[1])[..., None], spectrogram, -1
        )
        x, lengths = pad(silent.mT, (_MARGIN, _MARGIN), value=-1), lengths + 2 * _MARGIN
        real = real_positions(lengths, x.shape[2])[:, None].float()
        x = gelu(self.conv2(gelu(self.conv1((x + _LOUDNESS) * real)) * real)).mT
        bias = (real_positions((lengths + 1) // 2, x.shape[1]).float()[:, None, None] - 1) * 1e9
        layers = [x]
        x = x + embedding(torch.arange(x.shape[1], device=x.device), self.positions)
        layers += [x := block(x, bias) for block in self.blocks]
        return [states[:, _MARGIN // 2 : -_MARGIN // 2] for states in layers]

    def forward(self, spectrogram: Tensor, lengths: Tensor) -> Tensor:  # -> [B, D]
        """Return the mean of the last states."""
        states, counts = self.features(spectrogram, lengths)[-1], (lengths + 1) // 2
        return (states * real_positions(counts, states.shape[1])[..., None]).sum(1) / counts[
            :, None
        ]
