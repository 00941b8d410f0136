"""What every text encoder says of itself, and what sentence-transformers adds to one."""

import re
from dataclasses import dataclass
from typing import Any

from mltk.plugins import Checkpoint, MltkError
from mltk.plugins.encoders.hub import load_tokenizer

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
# E5's cards ask for this prefix in classification, but their files do not record it.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$")


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    """An encoder gives the first four. The text kind lowers `positions`, and fills in the rest."""

    vocabulary: int
    positions: int  # The most tokens that it reads at once, the two special ones included.
    width: int
    layers: int
    by_word: bool = False  # Whether it gives a vector for each word, and so does no pooling.
    pooling: str = "mean"  # Or "cls" or "max".
    dense: int = 0  # The width of a layer after the pooling, if there is one,
    tanh: bool = False  # and whether it has an activation.
    normalize: bool = False
    skipped: int = 0  # Tokens at the start that are not pooled: the first one and the prompt's.


def module_folders(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Return the class and the folder of each module of a sentence-transformers model."""
    modules = checkpoint.read_json("modules.json") or []
    return [(module["type"].rpartition(".")[2], module["path"]) for module in modules]


def read_prefix(checkpoint: Checkpoint, role: str = "classification") -> str:
    """Return what the model expects before a text: to be classified, a "query" or a "document"."""
    config = checkpoint.read_json("config_sentence_transformers.json") or {}
    prompts = {name.lower(): prompt for name, prompt in (config.get("prompts") or {}).items()}
    own = prompts.get(role) or (prompts.get("passage") if role == "document" else None)
    default = prompts.get(str(config.get("default_prompt_name")).lower())
    e5 = "passage: " if role == "document" else "query: "
    return str(own or default or (e5 if _E5.search(checkpoint.origin.name.lower()) else ""))


def _prompt_size(checkpoint: Checkpoint) -> int:
    """Count the prompt's tokens as sentence-transformers does: alone, less the closing one."""
    if not (prompt := read_prefix(checkpoint)):
        return 0
    lower = (checkpoint.read_json("sentence_bert_config.json") or {}).get("do_lower_case")
    return len(load_tokenizer(checkpoint).encode(prompt.lower() if lower else prompt)) - 1


def read_pooling(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the fields of a `TextConfig` that a sentence-transformers model sets."""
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
            follows_pooling = values.keys() == {"pooling", "skipped"}
            supported = activation in ("Tanh", "Identity") and follows_pooling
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
