"""A row's events as a further input: its column of times stands for them in the table."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    MAX_CELLS,
    Array,
    Column,
    Features,
    Featurizer,
    Feeds,
    Json,
    MltkError,
    Port,
    Ragged,
    ReadOptions,
    Source,
    Supervision,
    Table,
    Task,
    Timeline,
    check_limit,
    counted,
    hashed,
    listing,
    notice,
    quoted,
    read_table,
)
from mltk.plugins.kinds.events import finding
from mltk.plugins.kinds.events.fitting import PREFIX, EventColumns, choose_windows, fit_columns
from mltk.plugins.kinds.events.joining import History, Index, Log, TimeColumn, id_keys, read_events
from mltk.plugins.kinds.hashing import chained
from mltk.plugins.kinds.records import cells, member
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.table.adapter import control, typical
from mltk.plugins.kinds.table.inputs import runner
from mltk.plugins.kinds.table.zones import SEVERAL

if TYPE_CHECKING:
    from mltk.plugins import Value

MAX_JOINED = 2_000_000_000  # The events of each row, added up over the rows of a table.
_PADDED = 2**18  # Events in a batch, padding included.
_UNITS = {"day": 1, "hour": 1 / 24, "minute": 1 / 1440}
_NO_TIME, _NO_COLUMNS = TimeColumn(""), EventColumns((), (), (), (), None)


@dataclass(frozen=True)
class EventFeaturizer(Featurizer):
    sample_size = 64

    id: str = ""
    event_id: str = ""
    exact_ids: bool = False  # Whether some ids differ only in case or in zeros.
    time: TimeColumn = _NO_TIME
    event_time: TimeColumn = _NO_TIME
    # Whether events have no time of day. One may be late in its day, so it counts from the next.
    whole_days: bool = False
    fields: EventColumns = _NO_COLUMNS
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    windows: tuple[float, ...] = ()
    name: str = "events"  # In a request and in an explanation. No column has it.

    @classmethod
    def claim(
        cls, table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
    ) -> Self | None:
        if table.source.reading.events is None:
            if other := finding.beside(table):
                notice(
                    f"{other} looks like these rows' events. To learn from them too, pass --events."
                )
            return None
        named = [name for name in (options.event_id, options.event_time) if name]
        events = read_events(table.source, named)
        link = finding.find_link(table, names, events, options)
        if taken := [name for name in (link.id, link.time) if name in task.aside]:
            raise MltkError(
                f"{quoted(taken[0])} joins the events, and is the target or the weight."
            )
        ids = table[link.id]
        clocks = TimeColumn.learn(table[link.time]), TimeColumn.learn(events[link.event_time])
        exact = len(id_keys(ids, True)[0]) > len(id_keys(ids, False)[0])
        name = "the events" if table.find("events") else "events"
        joined = cls(link.id, link.event_id, exact, *clocks, name=name, columns=(link.time,))
        return joined._fitted(table, rows, events, options, task)

    def _fitted(self, table: Table, rows: Array, events: Table, options: Any, task: Task) -> Self:
        """Return it with all that follows from the events that the training `rows` can see."""
        if self.time.dated != self.event_time.dated:
            both = f"{quoted(self.time.name)} and the events' {quoted(self.event_time.name)}"
            raise MltkError(f"Of {both}, only one holds dates. Write them alike.")
        index, times = self._index(table.source, hours_matter=False)
        now = self.time.read(table[self.time.name], hours_matter=False)
        starts, stops = (ends[rows] for ends in index.find(table[self.id], now))
        if not (has := stops > starts).any():
            raise MltkError(
                f"No row of {table.source} has an earlier event in {events.source}. Do its "
                f"{quoted(self.id)} and their {quoted(self.event_id)} hold the same ids?"
            )
        check_limit(
            int((stops - starts).sum()), MAX_JOINED, "events, counted for each of their rows"
        )
        if sentence := index.unmatched():
            notice(f"{events.source}: {sentence}")
        edges = np.bincount(starts, minlength=len(times) + 1) - np.bincount(
            stops, minlength=len(times) + 1
        )
        seen = np.flatnonzero(edges.cumsum()[:-1] > 0)
        whole_days = self.time.dated and not (times[seen] % 1).any()
        time, event_time = self.time, self.event_time
        if bool(time.zone) != bool(
            event_time.zone
        ):  # Times that name none are on the others' clock.
            zone = time.zone or event_time.zone
            if whole_days or zone == SEVERAL:
                zone = ""
            time, event_time = replace(time, zone=zone), replace(event_time, zone=zone)
        ages = (now[rows][has] - times[ends[has]] for ends in (stops - 1, starts))
        windows = choose_windows(next(ages), next(ages), time.dated)
        fields, levels = fit_columns(
            events, np.sort(index.order[seen]), self.event_id, event_time.name, options, task
        )
        return replace(
            self,
            time=time,
            event_time=event_time,
            whole_days=whole_days,
            fields=fields,
            levels=levels,
            windows=windows,
        )

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.id,)

    @classmethod
    def laid_out(cls, folder: Path) -> dict[str, Path]:
        return finding.laid_out(folder)

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.time.name, self.id)

    def port(self, name: str) -> Port:
        return Port(name, "float64", ("batch",))

    @staticmethod
    def port_of(column: str) -> str:
        return PREFIX + column

    @functools.cached_property
    def more_ports(self) -> list[Port]:
        own = [Port(self.port_of(self.event_time.name), "float64", ()), *self.fields.inputs]
        return [replace(port, shape=("batch", "length")) for port in own]

    def _index(self, source: Source, hours_matter: bool) -> tuple[Index, Array]:
        """Return the index of the events, and their times in its order."""
        if (key := f"index {self.event_time} {self.exact_ids} {hours_matter}") not in source.linked:
            events = read_events(source, [self.event_id, self.event_time.name])
            times = self.event_time.read(events[self.event_time.name], hours_matter)
            index = Index(events[self.event_id], times, self.exact_ids)
            source.linked[key] = index, times[index.order]
        found: tuple[Index, Array] = source.linked[key]
        return found

    def _log(self, source: Source) -> Log:
        if source.linked.get("fields") != self.fields:
            index, times = self._index(source, not self.whole_days)
            decoded = self.fields.decode_table(source.linked["events"], {})
            columns = {name: values[index.order] for name, values in decoded.items()}
            log = Log(index, {self.more_ports[0].name: times} | columns)
            source.linked |= {"fields": self.fields, "log": log}
        found: Log = source.linked["log"]
        return found

    def decode(self, column: Column) -> Array:
        log, ids = self._log(column.table.source), column.table[self.id]
        now = self.time.read(column, not self.whole_days)
        starts, stops = log.index.find(ids, np.floor(now) if self.whole_days else now)
        rows = zip(now.tolist(), starts.tolist(), stops.tolist(), ids.texts(), strict=True)
        return np.array([History(time, log.columns, *own) for time, *own in rows])

    def finish(self, source: Source) -> None:
        if sentence := self._log(source).index.unmatched():
            notice(f"{source.linked['events'].source}: {sentence}")

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        rows, packed = inputs[self.time.name], inputs.get(self.more_ports[0].name)
        sizes = [row.size for row in rows] if packed is None else [packed.shape[1]] * len(rows)
        return consecutive(np.array(sizes), _PADDED, len(rows))

    def pack(self, inputs: Feeds) -> Feeds:
        rows = inputs[self.time.name]
        packed = {self.time.name: np.array([row.time for row in rows], float)}
        for port in self.more_ports:
            own = Ragged.of_rows([row.of(port.name) for row in rows])
            packed[port.name] = own.padded("" if port.type == "string" else np.nan)
        return packed

    def blank(self, name: str) -> Feeds:
        return self.pack({name: np.array([History(0, self._decode_sent([]), 0, 0)])})

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.events import aggregates  # It imports onnx.

        titles: list[str] = []

        def build(values: Mapping[str, Value]) -> list[Value]:
            matrix, titles[:] = aggregates.build(self, values)
            return [matrix]

        # Rows with about as many events need little padding.
        order = np.argsort([row.size for row in inputs[self.time.name]], kind="stable")
        [values] = runner(self, build)({name: rows[order] for name, rows in inputs.items()})
        return self, [Features(self.name, titles, values[np.argsort(order)])]

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.events import aggregates

        return aggregates.build(self, inputs)[0]

    def for_metadata(self) -> Self:
        return self

    def stored_values(self) -> list[str]:
        return [f"of the events, {phrase}" for phrase in self.fields.stored_values()]

    def fingerprints(self, inputs: Feeds) -> Array:
        rows = inputs[self.time.name]
        keys, times = (
            np.array([row.key for row in rows], object),
            np.array([row.time for row in rows]),
        )
        return chained(hashed(keys), hashed(times))

    def rough_features(self, inputs: Feeds) -> Array:
        return np.nan_to_num(np.column_stack([*self.profiled(inputs).values()]), nan=1e9)

    def in_words(self, window: float) -> str:
        if not self.time.dated:
            return f"{window:g}"
        unit = next(unit for unit, days in _UNITS.items() if window >= days)
        return counted(round(window / _UNITS[unit]), unit)

    def summary(self, kind: str) -> str:
        columns = listing(field.name for field in self.fields.fields)
        columns = f", with their {columns}" if self.fields.fields else ""
        return (
            f"Events: those of each row's {quoted(self.id)} whose {quoted(self.event_time.name)} is "
            f"before its {quoted(self.time.name)}{columns}; over the "
            f"last {', '.join(map(self.in_words, self.windows))}, and ever."
        )

    def describe(self, name: str) -> str:
        if name == self.time.name:
            return f"{self.time.description}; only earlier events count"
        own = {self.port_of(field.name): field.description for field in self.fields.fields}
        return own.get(name, f"{self.event_time.description}; NaN pads")

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        return {self.name: (self.time.name, *(port.name for port in self.more_ports))}

    def profiled(self, inputs: Feeds) -> Feeds:
        rows, times = inputs[self.time.name], self.more_ports[0].name
        ages = [row.time - row.columns[times][row.stop - 1] if row.size else np.nan for row in rows]
        values = {"count": [row.size for row in rows], "time since the last": ages}
        for number in self.fields.numbers:
            own = self.port_of(number.name)
            values[f"last {number.name}"] = [
                r.columns[own][r.stop - 1] if r.size else np.nan for r in rows
            ]
        return {f"{self.name}: {title}": np.array(own, float) for title, own in values.items()}

    def controls(self, name: str) -> list[Json]:
        about: Json = (
            {"type": "date", "has_time": not self.whole_days}
            if self.time.dated
            else {"type": "number"}
        )
        about = {"type": "code"} if self.time.zone else about
        day = "2024-01-{}" + ("" if self.whole_days else "T12:00") + ("Z" if self.time.zone else "")
        now, then = (day.format(31), day.format(24)) if self.time.dated else (self.windows[0], 0)
        columns = [{"name": self.event_time.name, **about}, *map(control, self.fields.fields)]
        event = {self.event_time.name: then} | {f.name: typical(f) for f in self.fields.fields}
        return [
            {"name": name, **about, "example": now},
            {
                "name": self.name,
                "type": "grid",
                "columns": columns,
                "noun": "event",
                "example": [event],
            },
        ]

    def from_json(self, name: str, examples: list[Json]) -> Array:
        """An example has its events as a list of objects, which need no id."""
        sent = [member(example, [self.name]) or [] for example in examples]
        if any(type(own) is not list for own in sent):
            raise MltkError(
                f"The field {quoted(self.name)} takes a list of events, which may be empty."
            )
        table = read_table(cells(examples, [name], "Example"), ReadOptions())
        now = self.time.read(table[name], not self.whole_days)
        columns = self._decode_sent([event for own in sent for event in own])
        stops = np.cumsum(list(map(len, sent))).tolist()
        rows = zip(now.tolist(), [0, *stops], stops, strict=False)
        return np.array([History(time, columns, start, stop) for time, start, stop in rows])

    def _decode_sent(self, events: list[Any]) -> Feeds:
        if not events:
            return {p.name: np.zeros(0, p.type.replace("string", "O")) for p in self.more_ports}
        names = [self.event_time.name, *(field.name for field in self.fields.fields)]
        check_limit(len(events) * len(names), MAX_CELLS, "cells of events")
        table = read_table(cells(events, names, "Event"), ReadOptions(), name=f"The {self.name}")
        times = self.event_time.read(table[names[0]], not self.whole_days)
        return {self.more_ports[0].name: times} | self.fields.decode_table(table, {})
