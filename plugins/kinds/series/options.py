"""What a user can say about series."""

from dataclasses import dataclass

from mltk.plugins import option
from mltk.plugins.kinds.sequences.options import SequenceOptions


@dataclass(frozen=True)
class SeriesOptions(SequenceOptions):
    id: str | None = option(None, "The column that says which sequence a row is a step of.")
    time: str | None = option(None, "The column that orders the steps. By default, the file does.")
