"""Tables: one example a row, with numbers, categories and dates in its columns."""

from typing import Any

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.table.options import TableOptions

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
        state = {"ngrams": ngrams, "vectors": vectors}
        schema["further"] = [
            {"kind": "text", "columns": columns, "state": state, "numbers": numbers}
        ]
    return stored | {"schema": schema}


KIND = Kind(
    name="table",
    summary="Rows of numbers, categories, dates and text.",
    options=TableOptions,
    batch_sizes=(1, 32, 1024),
    order=1,
    joins_inputs=True,
    migrate=_migrate,
    levels={"example": _PARTS, "density": _PARTS},
)
