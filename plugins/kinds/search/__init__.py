"""Search: a corpus of documents, in which a query finds the best."""

from dataclasses import dataclass
from pathlib import Path

from mltk.plugins import Components, Kind, Recipe, option


@dataclass(frozen=True)
class SearchOptions:
    id: str | None = option(None, "The column of the documents' ids. By default, it is found.")
    text: str | None = option(None, "The column to search in. By default, all that hold text.")
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    # In Python it may be data in memory, so like DATA it is never parsed.
    queries: Path | None = option(None, "A table of queries, each with a relevant document's id.")


_LEVELS = {
    "query": Components(
        f"{__name__}.reader:SearchReader",
        f"{__name__}.preprocessor:SearchPreprocessor",
        "mltk.plugins.kinds.text.adapter:PretrainedTextAdapter",
        f"{__name__}.preprocessor:SearchInspector",
    )
}
KIND = Kind(
    name="search",
    summary="Documents to search in, and perhaps queries with their right answers.",
    options=SearchOptions,
    batch_sizes=(1, 8, 32),
    order=8,
    requires="queries",
    levels=_LEVELS,
    pretrained=_LEVELS,
    pretrained_family="transformer",
    recipe=Recipe(
        f"{__name__}.network:build_network",
        f"{__name__}.training:default_training",
        f"{__name__}.training:fit_network",
        f"{__name__}.onnx_graph:export_network",
    ),
)
