"""Finds a published model: in a folder, or on the Hugging Face Hub and so in its cache."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mltk.plugins import (
    KINDS,
    Checkpoint,
    EncoderSpec,
    MltkError,
    Origin,
    Preprocessor,
    Task,
    inform,
    is_informing,
    notice,
)

if TYPE_CHECKING:
    from torch import nn

DEFAULT_ENCODER = "auto"  # What `--pretrained` alone stands for.
INSTALL = 'pip install "mltk-onnx[pretrained]"'
# Never code, and never pickled weights.
_WANTED = ["*.json", "*.txt", "*.model", "README.md", "model*.safetensors", "*/model.safetensors"]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]
# The commits of the models that mltk chooses, so that a change on the hub changes no result.
PINNED = {
    "distilbert/distilroberta-base": "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_TIMEOUT = 10  # Seconds to wait for the hub's first answer.
# Keys of a config.json that name code, kernels or files to load, or a place on its maker's disk.
_UNHEEDED = ("auto_map", "quantization_config", "transformers_weights", "id2label", "label2id")


class PretrainedPreprocessor(Preprocessor):
    """Prepares a kind's data for a published encoder, which its `shape.encoder` describes."""

    @classmethod
    def prefetch(cls, task: Task) -> None:
        """The default model is chosen only once the data is read."""
        if task.pretrained == DEFAULT_ENCODER:
            _check_extra()
        else:
            fetch_checkpoint(str(task.pretrained))

    @property
    def origin(self) -> Origin:
        origin: Origin = self.shape.encoder.origin
        return origin

    def initialize(self, model: nn.Module, options: Any, task: Task) -> None:
        encoder: Any = model.encoder
        encoder.load(fetch_again(self.origin, str(task.pretrained)))


def fetch_encoder(
    source: str, kind: str, default: str, suits: str = ""
) -> tuple[Checkpoint, EncoderSpec]:
    """Fetch what `--pretrained` names, or else the `default`, and say which and what it `suits`."""
    from mltk.plugins import find_encoder

    checkpoint = fetch_checkpoint(default if source == DEFAULT_ENCODER else source)
    encoder = find_encoder(checkpoint, kind)
    if source == DEFAULT_ENCODER:
        reason = suits and f", for {suits}"
        notice(f"Chose {checkpoint.origin}{reason}; --pretrained NAME takes another.")
    else:
        inform(f"Starting from {checkpoint.origin}.")
    return checkpoint, encoder


def source_for(source: str | None, kind: str) -> str | None:
    """Return the encoder that a table's options name, unless it is meant for another kind."""
    from mltk.plugins import find_encoder

    if source is None or source == DEFAULT_ENCODER:
        return source
    checkpoint = fetch_checkpoint(source)
    for own in (kind, *(name for name, other in KINDS.items() if other.pretrained)):
        with contextlib.suppress(MltkError):
            find_encoder(checkpoint, own)
            if own != kind:
                notice(f"--pretrained names an encoder for {own} columns, and not {kind} ones.")
            return source if own == kind else None
    return source


def fetch_again(origin: Origin, source: str) -> Checkpoint:
    """Find the same files again. Only the user's `source` says where a folder is."""
    return fetch_checkpoint(f"{origin.name}@{origin.revision}" if origin.revision else source)


def fetch_checkpoint(source: str) -> Checkpoint:
    """Find a folder or a safetensors file, or download `NAME` or `NAME@REVISION`."""
    folder = Path(source).expanduser()
    if folder.suffix == ".safetensors" and folder.is_file():
        return Checkpoint(folder, Origin(folder.name))
    if folder.suffix in (".pt", ".pth", ".bin"):
        raise MltkError(
            f"Pickled weights, such as {source}, are not read. Save them as safetensors."
        )
    _check_extra()
    from huggingface_hub import metadata_load

    if folder.is_dir():
        name, revision = folder.resolve().name, None
    elif folder.exists() or folder.suffix == ".safetensors" or source.startswith(("/", ".", "~")):
        raise MltkError(
            f"--pretrained takes a model's folder or its name on Hugging Face, and {source} is "
            "neither. For the default model, put --pretrained after DATA."
        )
    else:
        name, _, pinned = source.partition("@")
        folder = _download(name, pinned or PINNED.get(name))
        revision = folder.name
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise MltkError(
            f"{source} needs a config.json and a model.safetensors. Pickled weights, such as "
            "pytorch_model.bin, are not read."
        )
    card = None
    with contextlib.suppress(Exception):  # A missing or malformed card states no licence.
        card = metadata_load(folder / "README.md")
    licence = (card or {}).get("license")
    return Checkpoint(folder, Origin(name, revision, licence and str(licence)))


def harmless(stated: dict[str, Any]) -> dict[str, Any]:
    """Return a config.json with only what describes the network."""

    def kept(part: dict[str, Any]) -> dict[str, Any]:
        keys = (key for key in part if key[:1] != "_" and not key.endswith("_implementation"))
        return {key: part[key] for key in keys if key not in _UNHEEDED}

    return dict(json.loads(json.dumps(stated), object_hook=kept))


def library_config(stated: dict[str, Any]) -> Any:
    """Return a config.json as `transformers` has it, or None if that lacks the model's code."""
    if "model_type" not in stated or stated.get("backbone"):  # It would be fetched by its name.
        return None
    _check_extra(f"A {stated['model_type']} encoder")
    from transformers import CONFIG_MAPPING, AutoConfig

    with quietly():
        known = stated["model_type"] in CONFIG_MAPPING
        return AutoConfig.for_model(**harmless(stated)) if known else None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Within the block, `transformers` prints no warnings and no progress bars."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer

    with checkpoint.loading(), quietly():
        return AutoTokenizer.from_pretrained(
            checkpoint.path, local_files_only=True, trust_remote_code=False
        )


def has_extra() -> bool:
    return all(map(importlib.util.find_spec, ("huggingface_hub", "transformers")))


def _check_extra(subject: str = "--pretrained") -> None:
    if not has_extra():
        raise MltkError(f"{subject} needs an extra: {INSTALL}")


@functools.cache
def _download(name: str, revision: str | None) -> Path:
    """Return the folder in the cache. A whole commit hash that is there needs no network."""
    import huggingface_hub as hub
    from huggingface_hub.errors import (
        CachedRepoTreeNotFoundError,
        HfHubHTTPError,
        HFValidationError,
    )
    from huggingface_hub.utils.tqdm import disable_progress_bars

    snapshot = functools.partial(
        hub.snapshot_download, name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED
    )
    cached = whole = None
    with contextlib.suppress(OSError, HFValidationError, CachedRepoTreeNotFoundError):
        cached = Path(snapshot(revision=revision, local_files_only=True))
        # The library checks a copy against the repository's listing, if it has that. Without one,
        # the copy holds only the files that some other program asked for.
        hub.get_cached_repo_tree(name, revision=revision)
        whole = cached
    if whole and whole.name == revision:
        return whole
    try:
        commit = hub.model_info(name, revision=revision, timeout=_TIMEOUT).sha
        if whole and whole.name == commit:
            return whole
        bars = contextlib.nullcontext() if is_informing() else disable_progress_bars()
        with bars:
            return Path(snapshot(revision=revision))
    except Exception as error:  # The hub's client and its HTTP library each have their own.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        refused = isinstance(error, HFValidationError) or status in (400, 401, 403, 404)
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        if refused:
            raise MltkError(
                f"Hugging Face does not give {name!r}: {cause} Check the name and the revision; "
                "a private or gated model needs a valid token, from `hf auth login` or HF_TOKEN."
            ) from error
        if cached is None or not any(cached.glob("model*.safetensors")):
            raise MltkError(
                f"Cannot reach Hugging Face for {name} ({type(error).__name__}: {cause}). "
                "Download the model elsewhere, and give its folder to --pretrained."
            ) from error
        doubt = "" if whole else " It may lack files, such as the model's pooling settings."
        notice(f"Cannot reach Hugging Face, so using the copy of {name} in its cache.{doubt}")
        return cached
