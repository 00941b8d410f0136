"""Events as a client sends them: a list of objects in each example, which need no id."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    Array,
    Feeds,
    Json,
    MltkError,
    ReadOptions,
    array_schema,
    check_limit,
    counted,
    listing,
    notice,
    object_schema,
    quoted,
    read_table,
)
from mltk.plugins.kinds.events.fitting import PREFIX, Aggregation
from mltk.plugins.kinds.events.joining import History, Join
from mltk.plugins.kinds.records import cells, member
from mltk.plugins.kinds.table.adapter import control, typical

MAX_SENT = 50_000  # Events in a request. Explaining one goes through them many times.


@dataclass(frozen=True)
class SentEvents:
    join: Join
    aggregation: Aggregation
    field: str  # That of the list.

    def controls(self) -> list[Json]:
        """Return the page's controls for the row's time, and for its events."""
        join, fields = self.join, self.aggregation.columns.fields
        about: Json = {"type": "number"}
        times: tuple[object, object] = self.aggregation.windows[0], 0
        if join.time.dated:  # A picker of dates gives no offset.
            about = {"type": "code" if join.time.zone else "date", "has_time": join.hours_matter}
            clock = f"T12:00{'Z' if join.time.zone else ''}" if join.hours_matter else ""
            times = f"2024-01-31{clock}", f"2024-01-24{clock}"
        event = {join.event_time.name: times[1]} | {field.name: typical(field) for field in fields}
        grid = {
            "name": self.field,
            "type": "grid",
            "noun": "event",
            "columns": [{"name": join.event_time.name, **about}, *map(control, fields)],
            "example": [event],
            "schema": array_schema(object_schema(dict.fromkeys(event, CELL_SCHEMA))),
        }
        return [{"name": join.time.name, **about, "example": times[0], "schema": CELL_SCHEMA}, grid]

    def histories(self, examples: list[Json]) -> Array:
        sent, name = [member(each, [self.field]) or [] for each in examples], self.join.time.name
        if any(type(own) is not list for own in sent):
            raise MltkError(f"{quoted(self.field)} takes a list of events, which may be empty.")
        check_limit(sum(map(len, sent)), MAX_SENT, "events")
        times = cells([{name: member(each, [name])} for each in examples], [name], "Example")
        now = self.join.time.read(read_table(times, ReadOptions())[name], self.join.hours_matter)
        try:
            columns = self.decode([event for own in sent for event in own])
        except MltkError:
            for number, own in enumerate(sent if len(sent) > 1 else ()):  # To say whose it is.
                self.decode(own, f"The events of example {number}")
            raise
        earlier = columns[PREFIX + self.join.event_time.name] < now.repeat(list(map(len, sent)))
        self.aggregation.columns.warn_far({key: own[earlier] for key, own in columns.items()})
        if late := int((~earlier).sum()):
            notice(f"Left out {counted(late, 'event')} from {quoted(name)} on. Earlier ones count.")
        stops = np.cumsum(list(map(len, sent))).tolist()
        rows = zip(now.tolist(), [0, *stops], stops, strict=False)
        return np.array([History(time, columns, start, stop) for time, start, stop in rows])

    def decode(self, events: list[Any], title: str = "The events") -> Feeds:
        """Return the file's inputs for some events, end to end."""
        time, columns = self.join.event_time.name, self.aggregation.columns
        if not events:
            none = {
                port.name: np.zeros(0, port.type.replace("string", "O")) for port in columns.inputs
            }
            return {PREFIX + time: np.zeros(0)} | none
        names = [time, *(field.name for field in columns.fields)]
        records = cells(events, names, "Event")
        if short := [row for row, own in enumerate(records) if len(own) < len(names)]:
            lacking = listing(name for name in names if name not in records[short[0]])
            raise MltkError(
                f"{title}: event {short[0]} lacks {lacking}. Send null if it is missing."
            )
        table = read_table(records, ReadOptions(), name=title)
        times = self.join.read_event_times(table[time])
        return {PREFIX + time: times} | columns.decode_table(table, {})
