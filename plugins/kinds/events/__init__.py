"""Events: a second table of dated rows, of which each row of the first has its own earlier ones."""

from dataclasses import dataclass
from pathlib import Path

from mltk.plugins import Kind, option


@dataclass(frozen=True)
class EventOptions:
    # The engine takes this one as it takes DATA, and hands it on in the `ReadOptions`.
    events: Path | None = option(None, "A second table: the dated events of DATA's rows.")
    id: str | tuple[str, ...] | None = option(
        None, "The column that says which series, graph node or thing with events a row is of."
    )
    time: str | None = option(
        None, "The column that orders the steps; with --events, the one that dates each row."
    )
    event_id: str | None = option(None, "The events' column of ids, if it is named otherwise.")
    event_time: str | None = option(None, "The events' column of times, if they have several.")
    event_drop: tuple[str, ...] = option((), "Leave out this column of the events. Repeatable.")
    event_categorical: tuple[str, ...] = option(
        (), "Read this column of the events as categories. Repeatable."
    )


KIND = Kind(
    name="events",
    summary="The dated events of a table's rows, from a second table.",
    order=9,
    requires="events",
    featurizer=f"{__name__}.featurizer:EventFeaturizer",
    input_options=EventOptions,
)
