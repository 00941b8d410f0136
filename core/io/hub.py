"""Finds a published model: in a folder, or on the Hugging Face Hub and so in its cache."""

import contextlib
import functools
import importlib.util
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mltk.core.errors import MltkError, error_summary, is_informing, notice

DEFAULT_ENCODER = "auto"  # What `--pretrained` alone stands for.
# Never code, and never pickled weights.
_WANTED = ["*.json", "*.txt", "*.model", "README.md", "model*.safetensors", "*/model.safetensors"]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]
# The commits of the models that mltk chooses, so that a change on the hub changes no result.
PINNED = {
    "distilbert/distilroberta-base": "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_TIMEOUT = 10  # Seconds to wait for the hub's first answer.


@dataclass(frozen=True)
class Origin:
    """Which model a run started from. A folder has no revision, and only its own name is kept."""

    name: str
    revision: str | None
    licence: str | None

    def __str__(self) -> str:
        pinned = f"{self.name}@{self.revision[:12]}" if self.revision else self.name
        return f"{pinned} (licence: {self.licence or 'not stated'})"

    def fetch(self, source: str) -> "Checkpoint":
        """Find the same files again. Only the user's `source` says where a folder is."""
        return fetch_checkpoint(f"{self.name}@{self.revision}" if self.revision else source)


@dataclass(frozen=True)
class Checkpoint:
    """The files of a published model."""

    folder: Path  # Or a bare file of weights.
    origin: Origin

    @property
    def weight_files(self) -> list[Path]:
        bare = self.folder.is_file()
        return [self.folder] if bare else sorted(self.folder.glob("model*.safetensors"))

    def read_json(self, name: str) -> Any:
        """Return the content of one of the model's JSON files, or None if it has no such file."""
        if not (path := self.folder / name).is_file():
            return None
        with self.loading():
            return json.loads(path.read_bytes())

    def load(self, loader: Any, **options: Any) -> Any:
        """Call `from_pretrained` of a class of `transformers`, quietly and on these files alone."""
        from transformers.utils import logging

        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            with self.loading():
                return loader.from_pretrained(
                    self.folder, local_files_only=True, trust_remote_code=False, **options
                )
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Within the block, a damaged file of the model is reported as the user's to mend."""
        try:
            yield
        except MltkError:
            raise
        except Exception as error:  # transformers, tokenizers and safetensors each have their own.
            raise MltkError(f"Cannot load {self.origin.name} ({error_summary(error)}).") from error


def prefetch(source: str) -> None:
    """Fail now if the model cannot be had. The default one is chosen only once the data is read."""
    if source == DEFAULT_ENCODER:
        _check_extra()
    else:
        fetch_checkpoint(source)


def fetch_checkpoint(source: str) -> Checkpoint:
    """Find a folder or a safetensors file, or download `NAME` or `NAME@REVISION`."""
    folder = Path(source).expanduser()
    if folder.suffix == ".safetensors" and folder.is_file():
        return Checkpoint(folder, Origin(folder.name, None, None))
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


def _check_extra() -> None:
    if not all(map(importlib.util.find_spec, ("huggingface_hub", "transformers"))):
        raise MltkError('--pretrained needs an extra: pip install "mltk-onnx[pretrained]"')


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
