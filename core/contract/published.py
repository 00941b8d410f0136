"""A published model: its files, and what a run keeps of it. None of this needs torch."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from mltk.core.errors import MltkError, error_summary

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Renames = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]  # For `re.sub`, in order.


@dataclass(frozen=True)
class Origin:
    """Which model a run started from. A folder has no revision, and only its own name is kept."""

    name: str
    revision: str | None = None
    licence: str | None = None

    def __str__(self) -> str:
        pinned = f"{self.name}@{self.revision[:12]}" if self.revision else self.name
        return f"{pinned} (licence: {self.licence or 'not stated'})"


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """All of an encoder but its weights. A file that holds one runs without the plugin."""

    origin: Origin
    plugin: str  # The name of its entry point.
    config: dict[str, Any]  # The fields of that plugin's `config_type`.

    def view(self, config_type: type[T]) -> T:
        """Return the config as the plugin's dataclass, or as the kind's that it extends."""
        return msgspec.convert(self.config, config_type)

    def changed(self, **fields: Any) -> Self:
        return replace(self, config=self.config | fields)


@dataclass(frozen=True)
class Checkpoint:
    """The files of a published model."""

    path: Path  # Their folder, or a bare file of weights.
    origin: Origin

    @property
    def config(self) -> dict[str, Any]:
        """The content of its config.json."""
        return self.read_json("config.json") or {}

    def read_json(self, name: str) -> Any:
        """Return the content of one of the model's JSON files, or None if it has no such file."""
        if not (path := self.path / name).is_file():
            return None
        with self.loading():
            return json.loads(path.read_bytes())

    def tensors(self, renames: Renames = (), folder: str = "") -> dict[str, Tensor]:
        """Return the weights, in float32 and under new names."""
        from safetensors.torch import load_file

        files = sorted((self.path / folder).glob("model*.safetensors")) or [self.path / folder]
        weights = {}
        for file in files:
            for name, value in load_file(file).items():
                for pattern, replacement in renames:
                    name = re.sub(pattern, replacement, name)
                weights[name] = value.float() if value.is_floating_point() else value
        return weights

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Within the block, a damaged file of the model is reported as the user's to mend."""
        try:
            yield
        except MltkError:
            raise
        except Exception as error:  # Each library that reads such files has its own.
            raise MltkError(f"Cannot load {self.origin.name} ({error_summary(error)}).") from error
