"""A table's further inputs: its columns that hold another kind of data, such as text."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec

from mltk.plugins import (
    KINDS,
    PREFIX,
    Array,
    Batching,
    Column,
    Featurizer,
    Feeds,
    Runner,
    Session,
    concatenate,
)
from mltk.plugins.kinds.table.shape import Number

if TYPE_CHECKING:
    from mltk.plugins import Value


@dataclass(frozen=True)
class InputField:
    """One such column."""

    name: str
    kind: str
    featurizer: Featurizer

    def decode(self, column: Column) -> Array:
        renamed = column.name != self.name  # The featurizer knows it by training's spelling.
        return self.featurizer.decode(replace(column, name=self.name) if renamed else column)

    @property
    def description(self) -> str:
        return self.featurizer.describe(self.name)

    @functools.cached_property
    def missing(self) -> Any:
        """What the file takes for an empty cell."""
        return self.featurizer.blank(self.name)[self.name][0]


@dataclass(frozen=True)
class FurtherInputs:
    """All the columns of one kind, as they are stored. They have no `numbers` until fitted."""

    kind: str
    columns: tuple[str, ...]
    state: dict[str, Any] = field(default_factory=dict)  # The fields of the kind's featurizer.
    numbers: tuple[Number, ...] = ()
    # In a run, if they are slow to make again: the training rows' hashes and numbers, out of fold.
    seen: bytes = b""

    @staticmethod
    def of_fields(fields: Sequence[object]) -> tuple[FurtherInputs, ...]:
        """Gather the fields of each kind."""
        by_kind: dict[str, list[InputField]] = {}
        for each in fields:
            if isinstance(each, InputField):
                by_kind.setdefault(each.kind, []).append(each)
        groups = []
        for kind, own in by_kind.items():
            featurizer = own[0].featurizer
            names = featurizer.columns or tuple(each.name for each in own)
            groups.append(FurtherInputs(kind, ()).holding(replace(featurizer, columns=names)))
        return tuple(sorted(groups, key=lambda group: group.featurizer.order))

    @functools.cached_property
    def featurizer(self) -> Featurizer:
        kind, state = KINDS[self.kind], self.state | {"columns": self.columns}
        fitted: Featurizer = msgspec.convert(state, kind.resolve(kind.featurizer or ""))
        return fitted

    @functools.cached_property
    def fields(self) -> tuple[InputField, ...]:
        return tuple(InputField(name, self.kind, self.featurizer) for name in self.columns)

    def holding(
        self, featurizer: Featurizer, numbers: tuple[Number, ...] = (), seen: bytes = b""
    ) -> Self:
        state = msgspec.to_builtins(featurizer)
        del state["columns"]
        changed = replace(self, columns=featurizer.columns, state=state, numbers=numbers, seen=seen)
        vars(changed)["featurizer"] = featurizer
        return changed


@dataclass(frozen=True)
class FurtherBatching(Batching):
    """Cuts batches as small as each further input needs them, and packs its objects."""

    # Each featurizer, with the file's name for each of its columns.
    further: Sequence[tuple[Featurizer, Mapping[str, str]]]

    def __post_init__(self) -> None:
        sizes = (featurizer.sample_size for featurizer, _ in self.further)
        object.__setattr__(self, "largest", min(sizes, default=self.largest))

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        for featurizer, names in self.further:
            run = functools.partial(_in_batches, featurizer, names, run)
        return super().run(feeds, run)

    def pack(self, feeds: Feeds) -> Feeds:
        for featurizer, names in self.further:
            feeds = _packed(featurizer, names, feeds)
        return feeds


def _own(featurizer: Featurizer, names: Mapping[str, str], feeds: Feeds) -> Feeds:
    others = (port.name for port in featurizer.more_ports if port.name in feeds)
    return {column: feeds[name] for column, name in names.items()} | {n: feeds[n] for n in others}


def _packed(featurizer: Featurizer, names: Mapping[str, str], feeds: Feeds) -> Feeds:
    column, name = next(iter(names.items()))
    if feeds[name].dtype != object or featurizer.port(column).type == "string":
        return feeds
    packed = featurizer.pack(_own(featurizer, names, feeds))
    return feeds | {names.get(own, own): values for own, values in packed.items()}


def _in_batches(
    featurizer: Featurizer, names: Mapping[str, str], run: Runner, feeds: Feeds
) -> Feeds:
    parts = list(featurizer.batches(_own(featurizer, names, feeds)))
    if len(parts) < 2:
        return run(_packed(featurizer, names, feeds))
    batches = ({name: values[part] for name, values in feeds.items()} for part in parts)
    return concatenate([run(_packed(featurizer, names, batch)) for batch in batches])


def featurizer_runner(
    featurizer: Featurizer,
    build: Callable[[Mapping[str, Value]], Sequence[Value]],
    threads: int = 1,
) -> Callable[[Feeds], list[Array]]:
    """Return a function that runs some nodes on a featurizer's decoded inputs, in its batches."""
    from mltk.plugins import GraphBuilder

    graph = GraphBuilder("featurizer")
    ports = [*map(featurizer.port, featurizer.columns), *featurizer.more_ports]
    for number, value in enumerate(build({port.name: graph.input(port) for port in ports})):
        graph.native.outputs.append(graph.name(value, f"{PREFIX}{number}").native)
    session = Session(graph.model(pruned=True).SerializeToString(), threads)
    batching = FurtherBatching([(featurizer, {name: name for name in featurizer.columns})])
    return lambda inputs: list(batching.run(inputs, session.run).values())
