"""Brings the weights of BERT and its relatives to the one layout of `TextEncoder`."""

from typing import Any

import numpy as np
import safetensors.numpy

from mltk.plugins import Array, Checkpoint, MltkError
from mltk.plugins.encoders.text_config import EncoderConfig, module_folders, position_offset

_PARTS = ("query", "key", "value", "project", "attention_norm", "expand", "contract", "norm")
_FEED_FORWARD = ("intermediate.dense", "output.dense", "output.LayerNorm")
_BERT = (
    *(f"attention.self.{part}" for part in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm", *_FEED_FORWARD),
)
_NAMES = {
    "mpnet": (
        *(f"attention.attn.{part}" for part in "qkvo"),
        "attention.LayerNorm",
        *_FEED_FORWARD,
    ),
    "distilbert": (
        *(f"attention.{part}_lin" for part in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}


def read_weights(checkpoint: Checkpoint, config: EncoderConfig) -> dict[str, Array]:
    """Return the published weights, under the names of `TextEncoder.state_dict()`."""
    model = _load_model(checkpoint)
    published = {name: value.numpy() for name, value in model.state_dict().items()}
    model_type, first = model.config.model_type, position_offset(model.config)
    positions = published["embeddings.position_embeddings.weight"][first:][: config.positions]
    if (types := published.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = positions + types[0]  # There is only ever one segment.
    weights = {
        "tokens.weight": published["embeddings.word_embeddings.weight"],
        "positions.weight": positions,
    }
    if config.relative:
        weights["distances"] = _distances(model, config.positions)
    stack = "transformer" if model_type == "distilbert" else "encoder"
    for leaf in ("weight", "bias"):
        weights[f"norm.{leaf}"] = published[f"embeddings.LayerNorm.{leaf}"]
        for layer in range(config.layers):
            parts = {
                part: published[f"{stack}.layer.{layer}.{name}.{leaf}"]
                for part, name in zip(_PARTS, _NAMES.get(model_type, _BERT), strict=True)
            }
            parts["qkv"] = np.concatenate([parts.pop(part) for part in _PARTS[:3]])
            weights |= {f"blocks.{layer}.{part}.{leaf}": value for part, value in parts.items()}
    if config.dense:
        folder = checkpoint.folder / dict(module_folders(checkpoint))["Dense"]
        with checkpoint.loading():
            dense = safetensors.numpy.load_file(folder / "model.safetensors")
        weights["dense.weight"] = dense["linear.weight"].astype(np.float32)
        weights["dense.bias"] = dense.get("linear.bias", np.zeros(config.dense)).astype(np.float32)
    return weights


def _load_model(checkpoint: Checkpoint) -> Any:
    from transformers import AutoModel

    options = {"use_safetensors": True, "dtype": "float32", "output_loading_info": True}
    model, report = checkpoint.load(AutoModel, **options)
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise MltkError(f"The weights of {checkpoint.origin.name} lack {min(missing)}.")
    return model.requires_grad_(False)


def _distances(model: Any, positions: int) -> Array:
    """Return MPNet's bias `[2 P - 1, heads]`, by how far after the query the key is, from 1 - P."""
    states = model.embeddings.position_embeddings.weight[None, :positions]
    bias = model.encoder.compute_position_bias(states)[0].numpy()  # [heads, query, key]
    return np.ascontiguousarray(np.concatenate([bias[:, :0:-1, 0], bias[:, 0, :]], axis=1).T)
