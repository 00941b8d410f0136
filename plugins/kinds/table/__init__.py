"""Tables: one example a row, with numbers, categories and dates in its columns."""

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.table.options import TableOptions

_PARTS = Components(
    f"{__name__}.reader:TableReader",
    f"{__name__}.preprocessor:TablePreprocessor",
    f"{__name__}.adapter:TableAdapter",
    f"{__name__}.inspector:TableInspector",
)
KIND = Kind(
    name="table",
    summary="Rows of numbers, categories, dates and text.",
    options=TableOptions,
    batch_sizes=(1, 32, 1024),
    order=1,
    levels={"example": _PARTS, "density": _PARTS},
)
