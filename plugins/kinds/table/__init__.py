"""Tables: one example a row, with numbers, categories and dates in its columns."""

from dataclasses import dataclass
from typing import Any

from mltk.plugins import Components, Kind, option


@dataclass(frozen=True)
class ColumnOptions:
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    numeric: tuple[str, ...] = option((), "Read this column as numbers. Repeatable.")
    categorical: tuple[str, ...] = option((), "Read this column as categories. Repeatable.")
    date: tuple[str, ...] = option((), "Read this column as dates. Repeatable.")
    smiles: str | None = option(None, "DATA is a table of molecules, written in this column.")


@dataclass(frozen=True)
class TableOptions(ColumnOptions):
    pretrained: str | None = option(
        None,
        "Read text or photos with this encoder: NAME[@REVISION] on Hugging Face, or a folder. "
        "With no name, a small one that suits them.",
        const="auto",
    )
    freeze: bool = option(False, "Leave a text encoder as it was published, and do not tune it.")
    try_pretrained: bool | None = option(
        None, "Read text with an encoder if there is time, and it helps. By default, auto does."
    )
    codes: bool | None = option(
        None, "Add target statistics for numbers that act as codes. By default, trees and auto do."
    )
    many_levels: int | None = option(
        None,
        "Add target statistics for a category with more levels. By default 1,000; 16 for trees "
        "and auto.",
        min=1,
    )


_PARTS = Components(
    f"{__name__}.reader:TableReader",
    f"{__name__}.preprocessor:TablePreprocessor",
    f"{__name__}.adapter:TableAdapter",
    f"{__name__}.inspector:TableInspector",
)


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Make further inputs of the columns of text, which format 2 kept among the table's own."""
    schema = dict(stored["schema"])
    if columns := [field["name"] for field in schema.pop("texts", ())]:
        ngrams, vectors = schema.pop("text_encoders"), schema.pop("vector_encoder", None)
        numbers = [n for encoder in filter(None, [*ngrams, vectors]) for n in encoder["numbers"]]
        origin = vectors and vectors["published"]["origin"]
        state = {"ngrams": ngrams, "vectors": vectors, "origin": origin}
        schema["further"] = [
            {"kind": "text", "columns": columns, "state": state, "numbers": numbers}
        ]
    return stored | {"schema": schema}


KIND = Kind(
    name="table",
    summary="Rows of numbers, categories and dates, and any further inputs.",
    options=TableOptions,
    batch_sizes=(1, 32, 1024),
    order=1,
    joins_inputs=True,
    migrate=_migrate,
    levels={"example": _PARTS, "density": _PARTS},
)
