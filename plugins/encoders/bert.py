"""BERT's encoder (Devlin et al., 2019) and its relatives, with no dense work on padding.

A batch's real tokens are kept as one matrix `[T, D]`, and only attention lays them out in rows.
That makes a file more than twice as fast on a batch as a plain export is.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, pad

from mltk.plugins import Checkpoint, Dropout, MltkError
from mltk.plugins.encoders.attention import attend
from mltk.plugins.encoders.hub import library_config
from mltk.plugins.encoders.text import TextEncoder, arange
from mltk.plugins.encoders.text_config import TextConfig
from mltk.plugins.encoders.tracing import is_traced

_OFFSET = ("roberta", "xlm-roberta", "camembert", "mpnet")  # Positions count from the padding id.
_ACTIVATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
# Added to the attention score of padding. That repeats a real token, so it gets e^-40 of that
# token's weight, which float32 cannot tell from 0. With -1e4 the exponential would underflow, and
# onnxruntime's softmax then takes four times as long on processors with AVX-512.
_MASKED = -40.0
_PARTS = [1, 2, 3, 4, 6, 8]  # Chunks that the longest text's queries may be cut into.
_COPYING = 12  # A chunk's own copy of the keys and values costs about as much as so many queries.
_ROWS = 32
_DROPOUT = 0.1


@dataclass(frozen=True, kw_only=True)
class BertConfig(TextConfig):
    heads: int
    hidden: int  # The width of a feed-forward layer.
    epsilon: float
    gelu: str  # The approximation: "none" or "tanh".
    relative: bool  # Whether attention has a bias for each distance, as MPNet's has.


class Block(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.size, self.gelu = config.width // config.heads, config.gelu
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.project = nn.Linear(config.width, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.epsilon)
        self.expand = nn.Linear(config.width, config.hidden)
        self.contract = nn.Linear(config.hidden, config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.dropout = Dropout(_DROPOUT)

    def forward(self, x: Tensor, spread: list[Tensor], collect: Tensor, bias: Tensor) -> Tensor:
        # With a row for each head of each token, a look-up both pads and transposes.
        rows = self.qkv(x).reshape(-1, self.size)
        query, key, value = _look_up(rows, spread)  # [C, H, Q or L, d]
        mixed = attend(query, key, value, bias, self.size**-0.5).reshape(-1, self.size)
        mixed = embedding(collect, mixed).reshape(-1, self.project.in_features)
        x = self.attention_norm(x + self.dropout(self.project(mixed)))
        hidden = gelu(self.expand(x), approximate=self.gelu)
        states: Tensor = self.norm(x + self.dropout(self.contract(hidden)))
        return states


class BertEncoder(TextEncoder):
    config_type, traceable = BertConfig, True
    renames = (
        (r"^(bert|distilbert|roberta|mpnet)\.", ""),
        (r"gamma$", "weight"),
        (r"beta$", "bias"),
        (r"embeddings\.word_embeddings", "tokens"),
        (r"embeddings\.position_embeddings", "positions"),
        (r"(encoder|transformer)\.layer", "blocks"),
        (r"attention\.(?:self\.|attn\.)?([qkv])(uery|ey|alue|_lin)?", r"\1"),
        (r"attention\.(output\.dense|attn\.o|out_lin)", "project"),
        (r"attention\.(output\.)?LayerNorm|sa_layer_norm", "attention_norm"),
        (r"intermediate\.dense|ffn\.lin1", "expand"),
        (r"output\.dense|ffn\.lin2", "contract"),
        (r"(embeddings|output)\.LayerNorm|output_layer_norm", "norm"),
    )
    config: BertConfig
    distances: Tensor  # MPNet's bias [2 P - 1, heads], by how far after the query the key is.

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        # Token embeddings stay as published. They are most of the weights, and tuning would move
        # only those that the training texts have, away from their synonyms.
        self.tokens = nn.Embedding.from_pretrained(torch.zeros(config.vocabulary, config.width))
        self.positions = nn.Embedding(config.positions, config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.dropout = Dropout(_DROPOUT)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        if config.relative:
            self.register_buffer("distances", torch.zeros(2 * config.positions - 1, config.heads))

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> BertConfig | None:
        stated = checkpoint.config
        if stated.get("model_type") not in ("bert", "distilbert", *_OFFSET):
            return None
        config = library_config(stated)
        distilled = config.model_type == "distilbert"
        activation = config.activation if distilled else config.hidden_act
        if stated.get("position_embedding_type", "absolute") != "absolute":
            # Nor can the wrapper take it: the library's BERT would pass over this setting.
            raise MltkError(f"{checkpoint.origin.name} is a BERT without absolute positions.")
        if activation not in _ACTIVATIONS or stated.get("is_decoder"):
            return None
        return BertConfig(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings - _first_position(config),
            width=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            hidden=config.hidden_dim if distilled else config.intermediate_size,
            epsilon=1e-12 if distilled else config.layer_norm_eps,
            gelu=_ACTIVATIONS[activation],
            relative=config.model_type == "mpnet",
        )

    @classmethod
    def smaller(cls, config: BertConfig) -> dict[str, dict[str, Any]]:
        counts = sorted({config.layers // parts for parts in (2, 3, 6)} - {0, 1}, reverse=True)
        return {f"the encoder's first {count} layers": {"layers": count} for count in counts}

    def weights(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        weights, longest = super().weights(checkpoint), self.config.positions
        first = _first_position(library_config(checkpoint.config))
        segment = weights.get("embeddings.token_type_embeddings.weight", [0])[0]  # The only one.
        weights["positions.weight"] = weights["positions.weight"][first:][:longest] + segment
        for name in (name for name in self.state_dict() if ".qkv." in name):
            weights[name] = torch.cat([weights[name.replace("qkv", part)] for part in "qkv"])
        if self.config.relative:
            from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

            buckets = MPNetEncoder.relative_position_bucket(torch.arange(1 - longest, longest))
            weights["distances"] = weights["encoder.relative_attention_bias.weight"][buckets]
        return weights

    def features(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        """Queries go in C chunks of Q, so that a short text has not as many as the longest."""
        config, length = self.config, steps.size(1)
        places = arange(length, steps)
        mask = places < lengths.unsqueeze(1)
        real = mask.flatten().nonzero().flatten()
        if torch.is_autocast_enabled("cpu"):  # oneDNN makes and keeps a kernel for each shape.
            real = pad(real, (0, -len(real) % _ROWS), value=int(real[-1]))
        slots = (mask.flatten().cumsum(0) - 1).view_as(steps)  # Padding repeats the last token.
        position, chunk = real % length, _chunk_size(lengths, length)
        within = position % chunk
        opens = within == 0
        starts = opens.nonzero().flatten()
        owners = real[starts] // length
        # A text's last chunk runs on into the next text. What it gives there is not collected.
        asking = (starts.unsqueeze(1) + arange(chunk, steps)).clamp(max=real.size(0) - 1)  # [C, Q]
        bias = torch.where(mask, 0.0, _MASKED)[owners].unsqueeze(1).unsqueeze(1)
        if config.relative:
            offsets = places - position[asking].unsqueeze(2) + (config.positions - 1)
            bias = bias + embedding(offsets, self.distances).permute(0, 3, 1, 2)

        count, heads = config.heads, steps.new_tensor(list(range(config.heads)))
        queries, keys = (rows.unsqueeze(1) * (3 * count) for rows in (asking, slots[owners]))
        spread = [
            first + (heads.unsqueeze(1) + part * count)
            for part, first in enumerate([queries, keys, keys])
        ]
        collect = ((opens.cumsum(0).unsqueeze(1) - 1) * count + heads) * chunk + within.unsqueeze(1)

        x = self.dropout(self.norm(self.tokens(steps.flatten()[real]) + self.positions(position)))
        for block in self.blocks:
            x = block(x, spread, collect, bias)
        return [embedding(slots, x)]


def _look_up(rows: Tensor, indices: list[Tensor]) -> list[Tensor]:
    if is_traced(rows):
        return [embedding(index, rows) for index in indices]
    # The same in one look-up, whose gradient takes a third less time than those of three.
    found = rows.index_select(0, torch.cat([index.flatten() for index in indices]))
    parts = zip(found.split([index.numel() for index in indices]), indices, strict=True)
    return [part.view(*index.shape, -1) for part, index in parts]


def _chunk_size(lengths: Tensor, longest: int) -> Tensor:
    """Return the number of queries in a chunk that makes attention cheapest for this batch."""
    parts = lengths.new_tensor(_PARTS)
    sizes = (parts - 1 + longest) // parts
    chunks = (lengths.unsqueeze(1) + (sizes - 1)) // sizes
    return sizes[(chunks * (sizes + _COPYING)).float().sum(0).argmin()]


def _first_position(config: Any) -> int:
    """Return the row of a model's position embeddings that its first token gets."""
    return int(config.pad_token_id) + 1 if config.model_type in _OFFSET else 0
