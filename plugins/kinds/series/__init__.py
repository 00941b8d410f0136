"""Series: sequences of numbers, from a table with a row for each step."""

from dataclasses import dataclass

from mltk.plugins import Components, Kind, option
from mltk.plugins.kinds.sequences import SequenceOptions


@dataclass(frozen=True)
class SeriesOptions(SequenceOptions):
    id: str | None = option(None, "The column that says which sequence a row is a step of.")
    time: str | None = option(None, "The column that orders the steps. By default, the file does.")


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
