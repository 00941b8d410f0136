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
    missing: tuple[str, ...]  # The user's own spellings of a missing value; they hold for new data.

    def to_json(self) -> dict[str, Any]:
        parts = {"schema": msgspec.to_builtins(self.schema), "head": msgspec.to_builtins(self.head)}
        [name] = (name for name, head in HEADS.items() if type(self.head) is head)
        task = dict(zip(("task", "each"), name.split("/"), strict=False))
        return {"kind": self.kind, **task, **parts, "missing": self.missing}

    @staticmethod
    def from_json(value: dict[str, Any]) -> "Blueprint":
        schema = msgspec.convert(value["schema"], KINDS[value["kind"]].schema_for(value["task"]))
        name = "/".join(value[key] for key in ("task", "each") if key in value)
        head = msgspec.convert(value["head"], HEADS[name])
        return Blueprint(value["kind"], schema, head, tuple(value["missing"]))
