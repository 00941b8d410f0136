"""Series: sequences of numbers, from a table with a row for each step."""

from mltk.plugins import Components, Kind
from mltk.plugins.kinds.series.options import SeriesOptions

_PARTS = Components(
    f"{__name__}.reader:SeriesReader",
    f"{__name__}.preprocessor:SeriesPreprocessor",
    f"{__name__}.adapter:SeriesAdapter",
    f"{__name__}.inspector:SeriesInspector",
)
KIND = Kind(
    name="series",
    summary="Sequences of numbers, with a row for each step.",
    options=SeriesOptions,
    order=4,
    levels={"example": _PARTS, "position": _PARTS},
)
