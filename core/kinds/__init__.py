"""The kinds of data. Each has options, which are light to import, and a schema, which is not."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from mltk.core.kinds.image.options import ImageOptions
from mltk.core.kinds.table.options import TableOptions

if TYPE_CHECKING:
    from mltk.core.kinds.schema import Schema


@dataclass(frozen=True)
class Kind:
    name: str
    options: type
    batch_sizes: tuple[int, ...]  # That `mltk bench` times.
    tasks: tuple[str, ...] = ("classify", "regress")

    @property
    def schema(self) -> "type[Schema]":
        module = import_module(f"mltk.core.kinds.{self.name}.schema")
        schema: type[Schema] = getattr(module, f"{self.name.title()}Schema")
        return schema


KINDS = {
    kind.name: kind
    for kind in [
        Kind("table", TableOptions, (1, 32, 1024)),
        Kind("image", ImageOptions, (1, 32, 128)),
    ]
}
