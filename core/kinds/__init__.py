"""The kinds of data. Each has options, which are light to import, and a schema, which is not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mltk.core.kinds.graph.options import GraphOptions
from mltk.core.kinds.image.options import ImageOptions
from mltk.core.kinds.series.options import SeriesOptions
from mltk.core.kinds.table.options import TableOptions
from mltk.core.kinds.text.options import TextOptions

if TYPE_CHECKING:
    from mltk.core.kinds.schema import Schema


@dataclass(frozen=True)
class Kind:
    name: str
    options: type
    batch_sizes: tuple[int, ...]  # That `mltk bench` times.
    tasks: tuple[str, ...] = ("classify", "regress")
    special: Mapping[str | None, str] = field(default_factory=dict)  # Tasks with their own schema.

    @property
    def schema(self) -> "type[Schema]":
        return self.schema_for(None)

    def schema_for(self, task: str | None) -> "type[Schema]":
        place = self.special.get(task, f"schema:{self.name.title()}Schema")
        schema: type[Schema] = resolve_name(f"mltk.core.kinds.{self.name}.{place}")
        return schema


KINDS = {
    kind.name: kind
    for kind in [
        Kind("table", TableOptions, (1, 32, 1024), ("classify", "regress", "score")),
        Kind("image", ImageOptions, (1, 32, 128)),
        Kind(
            "text",
            TextOptions,
            (1, 32, 128),
            ("classify", "regress", "tag", "generate", "embed", "language"),
            {
                "tag": "tagging:WordsSchema",
                "generate": "pairs:PairsSchema",
                "language": "lines:LinesSchema",
                "embed": "corpus:CorpusSchema",
            },
        ),
        Kind("series", SeriesOptions, (1, 32, 128), ("classify", "regress", "tag")),
        Kind("graph", GraphOptions, (1, 32, 128)),
    ]
}
