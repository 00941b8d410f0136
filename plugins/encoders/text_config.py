"""What a published text encoder is: its sizes, its pooling, its prefix and its tokeniser."""

import re
from dataclasses import dataclass
from typing import Any

from mltk.plugins import Checkpoint, MltkError, listing

# All are the post-norm Transformer of BERT. These count their positions from after the padding id.
_OFFSET = ("roberta", "xlm-roberta", "camembert", "mpnet")
ARCHITECTURES = ("bert", "distilbert", *_OFFSET)
_ACTIVATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
# E5's cards ask for this prefix in classification, but their files do not record it.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$")


@dataclass(frozen=True)
class EncoderConfig:
    """All that is needed to build a text encoder again, with no network and no `transformers`."""

    vocabulary: int
    positions: int  # The most tokens that it reads at once, the two special ones included.
    width: int
    layers: int
    heads: int
    hidden: int  # The width of a feed-forward layer.
    epsilon: float
    gelu: str  # The approximation: "none" or "tanh".
    relative: bool  # Whether attention has a bias for each distance, as MPNet's has.
    pooling: str = "mean"  # Or "cls" or "max".
    dense: int = 0  # The width of a layer after the pooling, if there is one,
    tanh: bool = False  # and whether it has an activation.
    normalize: bool = False
    skipped: int = 0  # Tokens at the start that are not pooled: the first one and the prompt's.

    @property
    def vector_size(self) -> int:
        return self.dense or self.width


def read_config(checkpoint: Checkpoint, max_length: int | None = None) -> EncoderConfig:
    """Read a text encoder's configuration. By default it reads as much as it was trained to."""
    name, model_type = (
        checkpoint.origin.name,
        (checkpoint.read_json("config.json") or {}).get("model_type"),
    )
    if model_type not in ARCHITECTURES:
        raise MltkError(
            f"{name} is a {model_type!r} model. "
            f"For text, --pretrained takes {listing(ARCHITECTURES)}."
        )
    from transformers import AutoConfig

    config = checkpoint.load(AutoConfig)
    activation = config.activation if model_type == "distilbert" else config.hidden_act
    positions = getattr(config, "position_embedding_type", "absolute")
    if (
        activation not in _ACTIVATIONS
        or positions != "absolute"
        or getattr(config, "is_decoder", 0)
    ):
        raise MltkError(f"{name} is not an encoder with GELU and absolute positions, as BERT is.")
    longest = config.max_position_embeddings - position_offset(config)
    if max_length and not 4 <= max_length <= longest:
        raise MltkError(f"{name} takes a --max-length from 4 to {longest}, not {max_length}.")
    trained_length = (checkpoint.read_json("sentence_bert_config.json") or {}).get("max_seq_length")
    with checkpoint.loading():
        return EncoderConfig(
            vocabulary=config.vocab_size,
            positions=max_length or min(longest, trained_length or longest),
            width=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            hidden=config.hidden_dim if model_type == "distilbert" else config.intermediate_size,
            epsilon=getattr(config, "layer_norm_eps", 1e-12),
            gelu=_ACTIVATIONS[activation],
            relative=model_type == "mpnet",
            **_sentence_modules(checkpoint),
        )


def position_offset(config: Any) -> int:
    """Return the row of a model's position embeddings that its first token gets."""
    return int(config.pad_token_id) + 1 if config.model_type in _OFFSET else 0


def module_folders(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Return the class and the folder of each module of a sentence-transformers model."""
    modules = checkpoint.read_json("modules.json") or []
    return [(module["type"].rpartition(".")[2], module["path"]) for module in modules]


def read_prefix(checkpoint: Checkpoint) -> str:
    """Return what the model expects before a text that is to be classified."""
    config = checkpoint.read_json("config_sentence_transformers.json") or {}
    prompts = {name.lower(): prompt for name, prompt in (config.get("prompts") or {}).items()}
    default = prompts.get(str(config.get("default_prompt_name")).lower())
    known = "query: " if _E5.search(checkpoint.origin.name.lower()) else ""
    return str(prompts.get("classification") or default or known)


def _prompt_size(checkpoint: Checkpoint) -> int:
    """Count the prompt's tokens as sentence-transformers does: alone, less the closing one."""
    from transformers import AutoTokenizer

    if not (prompt := read_prefix(checkpoint)):
        return 0
    lower = (checkpoint.read_json("sentence_bert_config.json") or {}).get("do_lower_case")
    return len(checkpoint.load(AutoTokenizer).encode(prompt.lower() if lower else prompt)) - 1


def _sentence_modules(checkpoint: Checkpoint) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for module, folder in module_folders(checkpoint):
        config = checkpoint.read_json(f"{folder}/config.json") if folder else None
        if module == "Pooling" and config:
            flags = (key.removeprefix("pooling_mode_") for key, on in config.items() if on is True)
            modes = [_POOLINGS.get(flag, flag) for flag in flags if flag != "include_prompt"]
            values["pooling"] = config.get("pooling_mode") or "+".join(modes)
            values["skipped"] = (
                0 if config.get("include_prompt", True) else _prompt_size(checkpoint)
            )
            supported = values["pooling"] in _POOLINGS.values()
        elif module == "Dense" and config:
            activation = config["activation_function"].rpartition(".")[2]
            supported = activation in ("Tanh", "Identity") and values.keys() == {
                "pooling",
                "skipped",
            }
            values |= {"dense": config["out_features"], "tanh": activation == "Tanh"}
        else:
            supported = module in ("Transformer", "Normalize")
            values |= {"normalize": True} if module == "Normalize" else {}
        if not supported:
            raise MltkError(
                f"{checkpoint.origin.name} has a {module} module that --pretrained cannot repeat. "
                "It takes cls, mean or max pooling, then one dense layer, then normalising."
            )
    return values
