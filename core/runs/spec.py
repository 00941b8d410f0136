"""The preprocessor and the head: all that stands around a network, as one JSON value.

Stored JSON comes in through `migrate`, so that all other code knows only the present format.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from mltk.core import registry
from mltk.core.contract.adapter import Adapter
from mltk.core.contract.head import Head
from mltk.core.contract.inspector import Inspector
from mltk.core.contract.kind import KINDS
from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.contract.tasks import load_head
from mltk.core.data.profile import Histogram
from mltk.core.data.task import Level
from mltk.core.errors import MltkError, quoted
from mltk.core.settings import ReadOptions


@dataclass(frozen=True)
class InputSpec:
    """All that is needed to feed a model. It can be read without the head's plugin."""

    kind: str
    level: Level
    preprocessor: Preprocessor
    missing: tuple[str, ...]  # The user's own spellings of a missing value; they hold for new data.

    @property
    def inspector(self) -> Inspector:
        make = KINDS[self.kind].load("inspector", self.level, bool(self.preprocessor.origin))
        inspector: Inspector = make(self.preprocessor)
        return inspector

    def make_adapter(self) -> Adapter:
        make = KINDS[self.kind].load("adapter", self.level, bool(self.preprocessor.origin))
        adapter: Adapter = make(self.preprocessor, ReadOptions(missing=self.missing))
        return adapter


@dataclass(frozen=True)
class ModelSpec(InputSpec):
    """Stored as a run's `schema.json`, and inside an exported file's metadata."""

    head: Head
    profile: dict[str, Histogram] = field(default_factory=dict)  # Of the inputs and the answers.
    keep_rare: bool = True  # Whether it may hold values of a few rows.

    def to_json(self) -> dict[str, Any]:
        kinds = (self.kind, *self.preprocessor.further_kinds)
        return {
            "kind": self.kind,
            "packages": {kind: registry.entries(registry.KINDS)[kind].package for kind in kinds},
            "task": self.head.task,
            **({"each": self.head.each} if self.head.each else {}),
            "level": self.level,
            **({"pretrained": asdict(origin)} if (origin := self.preprocessor.origin) else {}),
            "schema": msgspec.to_builtins(self.preprocessor),
            "head": msgspec.to_builtins(self.head),
            "answers": msgspec.to_builtins(self.head.describe()),
            "missing": self.missing,
            "keep_rare": self.keep_rare,
            "profile": msgspec.to_builtins(self.profile),
        }


def missing_kind(stored: Mapping[str, Any]) -> str:
    """Return what to tell the user if a kind of the model's is not installed, or else nothing."""
    if (kind := next((name for name in stored["packages"] if name not in KINDS), None)) is None:
        return ""
    return (
        f"To read data of the kind {quoted(kind)}, install the package "
        f"{quoted(stored['packages'][kind])}. Without it, the file takes only its own tensors."
    )


def read_inputs(stored: Mapping[str, Any]) -> InputSpec:
    if advice := missing_kind(stored):
        raise MltkError(advice)
    preprocessor = KINDS[stored["kind"]].load(
        "preprocessor", stored["level"], "pretrained" in stored
    )
    fitted = msgspec.convert(stored["schema"], preprocessor)
    return InputSpec(stored["kind"], stored["level"], fitted, tuple(stored["missing"]))


def read_head(stored: Mapping[str, Any], own: Head | None = None) -> Head:
    """Read the head. `own` is one that the family makes, whose class need not be registered."""
    if own and own.task == stored["task"]:
        return msgspec.convert(stored["head"], type(own)) if stored["head"] else own
    return msgspec.convert(stored["head"], load_head(stored["task"], stored.get("each")))


def read_spec(stored: Mapping[str, Any], own: Head | None = None) -> ModelSpec:
    profile = msgspec.convert(stored["profile"], dict[str, Histogram])
    head, keep_rare = read_head(stored, own), stored["keep_rare"]
    return ModelSpec(**vars(read_inputs(stored)), head=head, profile=profile, keep_rare=keep_rare)


def migrate(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Bring a run's specification, or a file's metadata, of any format to the present one."""
    current = dict(stored)
    if "level" not in current:  # Format 1. It could store built-in heads only, so they are at hand.
        head = read_head(current)
        current |= {"level": head.level, "answers": msgspec.to_builtins(head.describe())}
    current.setdefault("packages", {})  # Formats 1 and 2 had only built-in kinds.
    current.setdefault("profile", {})
    current.setdefault("keep_rare", True)  # Formats 1 and 2 pooled nothing.
    if current["kind"] in KINDS and (step := KINDS[current["kind"]].migrate):
        current = KINDS[current["kind"]].resolve(step)(current)
    return current
