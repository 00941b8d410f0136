"""The schema and the head together: all that stands around a network, as one JSON value."""

from dataclasses import dataclass
from typing import Any

import msgspec

from mltk.core.heads import HEADS, Head
from mltk.core.kinds import KINDS
from mltk.core.kinds.schema import Schema


@dataclass(frozen=True)
class Blueprint:
    """Stored as a run's `schema.json`, and inside an exported file's metadata."""

    kind: str
    schema: Schema
    head: Head
    missing: tuple[
        str, ...
    ]  # The user's own spellings of a missing value, which hold for new data.

    def to_json(self) -> dict[str, Any]:
        parts = {"schema": msgspec.to_builtins(self.schema), "head": msgspec.to_builtins(self.head)}
        return {"kind": self.kind, "task": self.head.task, **parts, "missing": self.missing}

    @staticmethod
    def from_json(value: dict[str, Any]) -> "Blueprint":
        schema = msgspec.convert(value["schema"], KINDS[value["kind"]].schema)
        head = msgspec.convert(value["head"], HEADS[value["task"]])
        return Blueprint(value["kind"], schema, head, tuple(value["missing"]))
