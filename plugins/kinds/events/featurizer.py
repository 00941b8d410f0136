"""A row's events as a further input: its column of times stands for them in the table."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mltk.plugins import (
    Array,
    Column,
    DateInput,
    Features,
    Featurizer,
    Feeds,
    Json,
    MltkError,
    Port,
    Ragged,
    Source,
    Supervision,
    Table,
    Task,
    Timeline,
    hashed,
    listing,
    notice,
    quoted,
)
from mltk.plugins.kinds.events import finding
from mltk.plugins.kinds.events.fitting import PREFIX, Aggregation
from mltk.plugins.kinds.events.joining import History, Join, read_events
from mltk.plugins.kinds.events.sent import SentEvents
from mltk.plugins.kinds.hashing import chained
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.table.inputs import featurizer_runner

if TYPE_CHECKING:
    from mltk.plugins import Value

_FLAGS = ("id", "time", "event_id", "event_time", "event_drop", "event_categorical")
_PADDED = 2**18  # Events in a batch, padding included.


@dataclass(frozen=True)
class EventFeaturizer(Featurizer):
    sample_size = 64

    join: Join = field(default_factory=Join)
    aggregation: Aggregation = field(default_factory=Aggregation)
    name: str = "events"  # In a request and in an explanation. No column has it.

    @classmethod
    def claim(
        cls, table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
    ) -> Self | None:
        if table.source.reading.events is None:
            if given := [name for name in _FLAGS if getattr(options, name)]:
                flag = given[0].replace("_", "-")
                raise MltkError(
                    f"In a table, --{flag} is for its events. Name their file with --events."
                )
            finding.suggest_neighbour(table)
            return None
        named = [name for name in (options.event_id, options.event_time) if name]
        events = read_events(table.source, named)
        link = finding.find_link(table, names, events, options)
        if taken := [name for name in (link.id, link.time) if name in task.aside]:
            raise MltkError(
                f"{quoted(taken[0])} joins the events, and is the target or the weight."
            )
        join = Join.learn(table, rows, events, link)
        aggregation = Aggregation.learn(join, table, rows, options, task)
        name = "the events" if table.find("events") else "events"
        (claimed := cls(join, aggregation, name, columns=(link.time,))).finish(table.source)
        return claimed

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.join.id,)

    @classmethod
    def laid_out(cls, folder: Path) -> dict[str, Path]:
        return finding.laid_out(folder)

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.columns[0], self.join.id)

    def port(self, name: str) -> Port:
        return Port(name, "float64", ("batch",))

    @functools.cached_property
    def more_ports(self) -> list[Port]:
        own = [Port(self._times, "float64", ()), *self.aggregation.columns.inputs]
        return [replace(port, shape=("batch", "length")) for port in own]

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        join = self.join
        times = {self.columns[0]: join.time, self._times: join.event_time}
        return {
            name: DateInput(own.zone, join.hours_matter) for name, own in times.items() if own.dated
        }

    @property
    def units(self) -> dict[str, str]:
        return self.aggregation.columns.units

    @property
    def _times(self) -> str:
        """The name of the file's input for the events' times."""
        return PREFIX + self.join.event_time.name

    def _decoded(self, source: Source) -> Feeds:
        """Return the file's inputs for every event, in the order of the index."""
        if source.cache.get("decoded for") is not self:
            index, events = self.join.index(source), self.join.events(source)
            decode = self.aggregation.columns.decode_table
            decoded = decode(events, {}) if len(events) else self._sent.decode([])
            ordered = {name: values[index.order] for name, values in decoded.items()}
            source.cache |= {"decoded for": self, "decoded": {self._times: index.times} | ordered}
            source.cache["counted"] = np.zeros(len(index.times), bool)  # For any row so far.
        columns: Feeds = source.cache["decoded"]
        return columns

    def decode(self, column: Column) -> Array:
        table = column.table
        columns, spans = self._decoded(table.source), self.join.histories(table, column)
        if len(table):
            table.source.cache["counted"][spans.seen(np.arange(len(table)))] = True
        rows = zip(*(own.tolist() for own in spans), table[self.join.id].texts(), strict=True)
        return np.array([History(time, columns, *own) for time, *own in rows])

    def finish(self, source: Source) -> None:
        if sentence := self.join.index(source).unmatched():
            notice(f"{self.join.events(source).source}: {sentence}")
        if source.cache.get("decoded for") is self:
            decoded, counted = source.cache["decoded"], source.cache["counted"]
            self.aggregation.columns.warn_far({name: own[counted] for name, own in decoded.items()})

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        rows, packed = inputs[self.columns[0]], inputs.get(self._times)
        sizes = [row.size for row in rows] if packed is None else [packed.shape[1]] * len(rows)
        return consecutive(np.array(sizes), _PADDED, len(rows))

    def pack(self, inputs: Feeds) -> Feeds:
        rows = inputs[self.columns[0]]
        packed = {self.columns[0]: np.array([row.time for row in rows], float)}
        for port in self.more_ports:
            own = Ragged.of_rows([row.of(port.name) for row in rows])
            packed[port.name] = own.padded("" if port.type == "string" else np.nan)
        return packed

    def blank(self, name: str) -> Feeds:
        return self.pack({name: np.array([History(0, self._sent.decode([]), 0, 0)])})

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.events import aggregates  # It imports onnx.

        titles: list[str] = []

        def build(values: Mapping[str, Value]) -> list[Value]:
            matrix, titles[:] = aggregates.build(self.join, self.aggregation, values)
            return [matrix]

        # Rows with about as many events need little padding.
        order = np.argsort([row.size for row in inputs[self.columns[0]]], kind="stable")
        [values] = featurizer_runner(self, build)(
            {name: rows[order] for name, rows in inputs.items()}
        )
        return self, [Features(self.name, titles, values[np.argsort(order)])]

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.events import aggregates

        return aggregates.build(self.join, self.aggregation, inputs)[0]

    def for_metadata(self) -> Self:
        return self

    def stored_values(self) -> list[str]:
        return [f"of the events, {phrase}" for phrase in self.aggregation.columns.stored_values()]

    def fingerprints(self, inputs: Feeds) -> Array:
        rows = inputs[self.columns[0]]
        keys = hashed(np.array([row.key for row in rows], object))
        return chained(keys, hashed(np.array([row.time for row in rows])))

    def rough_features(self, inputs: Feeds) -> Array:
        return np.asarray(
            np.nan_to_num(np.column_stack([*self.profiled(inputs).values()]), nan=1e9)
        )

    def summary(self, kind: str) -> str:
        join, fields = self.join, self.aggregation.columns.fields
        key, theirs, own = map(quoted, (join.id, join.event_time.name, join.time.name))
        columns = f", with their {listing(field.name for field in fields)}" if fields else ""
        return (
            f"Events: those of each row's {key} whose {theirs} is before its {own}{columns}; "
            f"over the last {', '.join(self.aggregation.spans)}, and ever."
        )

    def describe(self, name: str) -> str:
        if name == self.columns[0]:
            return f"{self.join.time.description}; only earlier events count"
        own = {PREFIX + field.name: field.description for field in self.aggregation.columns.fields}
        return own.get(name, f"{self.join.event_time.description}; NaN pads")

    @functools.cached_property
    def effects(self) -> dict[str, tuple[str, ...]]:
        return {self.name: (self.columns[0], *(port.name for port in self.more_ports))}

    def profiled(self, inputs: Feeds) -> Feeds:
        rows, times = inputs[self.columns[0]], self._times
        ages = [row.time - row.columns[times][row.stop - 1] if row.size else np.nan for row in rows]
        values = {"count": [row.size for row in rows], "time since the last": ages}
        for number in self.aggregation.columns.numbers:
            own = PREFIX + number.name
            values[f"last {number.name}"] = [
                r.columns[own][r.stop - 1] if r.size else np.nan for r in rows
            ]
        return {f"{self.name}: {title}": np.array(own, float) for title, own in values.items()}

    @property
    def _sent(self) -> SentEvents:
        return SentEvents(self.join, self.aggregation, self.name)

    def controls(self, name: str) -> list[Json]:
        return self._sent.controls()

    def from_json(self, name: str, examples: list[Json]) -> Array:
        return self._sent.histories(examples)
