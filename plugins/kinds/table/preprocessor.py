"""The way from a table to the network's tensors, and from a sampler's back to a table."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    Invertible,
    MltkError,
    Origin,
    Preprocessor,
    Privacy,
    ReadOptions,
    Session,
    Supervision,
    Table,
    Task,
    evenly_spaced,
    featurizers,
    read_blocks,
    silenced,
    with_layout,
)
from mltk.plugins.kinds.table import TableOptions, inverse, smiles
from mltk.plugins.kinds.table.columns import TableColumns, warn_unknown
from mltk.plugins.kinds.table.fields import MAX_LEVELS, CategoryField, DateField, Field, NumberField
from mltk.plugins.kinds.table.inference import fit_beside_molecules, fit_fields
from mltk.plugins.kinds.table.inputs import FurtherBatching, InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset, GraphBuilder, Value

_SAMPLE = 256


@dataclass(frozen=True)
class TablePreprocessor(TableColumns, Preprocessor, Invertible):
    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TableOptions, task: Task) -> Self:
        table, supervised = examples.table, task.target is not None
        for flag in filter(None, (each.flag for each in featurizers(options).values())):
            named, spelt = getattr(options, flag), f"--{flag.replace('_', '-')}"
            if named and not supervised:
                raise MltkError(f"{spelt} needs a --target to learn from. Leave the column out.")
            if taken := [name for name in named if table[name].name in task.aside]:
                raise MltkError(
                    f"{spelt} {taken[0]} is also the target or the weight. Name another."
                )
        if table.source.reading.events is not None and not supervised:
            raise MltkError("--events needs a --target to learn from. Leave it out.")
        if options.smiles is None:
            codes = supervised and bool(options.codes)
            fields = fit_fields(table, rows, options, task, further=supervised, codes=codes)
        elif supervised:
            fields = fit_beside_molecules(table, rows, options, task, further=True)
            once = np.unique(rows)
            rule = Privacy.of(table, once, task)
            fields.append(MoleculeField.fit(table.take(once)[options.smiles], privacy=rule))
        else:
            raise MltkError("--smiles needs a --target to learn from. Leave the column out.")
        if options.pretrained and not any(isinstance(field, InputField) for field in fields):
            raise MltkError(
                "--pretrained reads a table's text or photos. Name a column with --text or "
                "--image-column."
            )
        exact = {table[name].name for name in options.categorical}
        many, privacy = options.many_levels or MAX_LEVELS, Privacy.of(table, rows, task)
        for place, field in enumerate(fields if supervised else ()):
            if isinstance(field, CategoryField):
                column = table[field.name].take(rows)
                field = field.with_rare(column, privacy, exact=field.name in exact, many=many)
                fields[place] = field.with_pools(column, privacy, many=many)
            elif isinstance(field, DateField):
                fields[place] = field.with_calendar(table[field.name].take(rows))
        if task.level == "density":
            fields = [_for_density(field, table, rows, privacy) for field in fields]
        fitted = cls.of_fields(fields, table.layout, task.target)
        return replace(fitted, markers=table.source.reading.missing)

    @property
    def further_kinds(self) -> list[str]:
        return [inputs.kind for inputs in self.further]

    @property
    def takes_events(self) -> bool:
        return any(inputs.featurizer.timeline for inputs in self.further)

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.table import onnx_graph

        return onnx_graph.build(self)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        unknown: dict[str, Counter[str]] = {}
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            table = with_layout(table, self.layout, self.target)
            feeds = self.decode_table(table, unknown)
            if (readable := self.readable(feeds, len(table))).all():
                yield Block(table, feeds)
                continue
            smiles.warn_invalid(table[self.molecules[0].name], readable)
            for rows in smiles.runs(readable):
                own = self.batching.take(feeds, rows) if readable[rows[0]] else {}
                yield Block(table.take(rows), own)
        warn_unknown(unknown)
        for inputs in self.further:
            inputs.featurizer.finish(table.source)

    def transform(self, examples: Examples, target: Array, options: TableOptions) -> Dataset:
        return self.transformer(options)(examples, target)

    def transformer(self, options: TableOptions) -> Callable[[Examples, Array], Dataset]:
        from mltk.plugins import Dataset

        session = self._session()

        def transform(examples: Examples, target: Array) -> Dataset:
            tensors = self.batching.run(self.decode_table(examples.table, {}), session.run)
            return Dataset(tensors, target)

        return transform

    def fit_transform(
        self, examples: Examples, supervision: Supervision, options: TableOptions
    ) -> tuple[Self, Dataset]:
        from mltk.plugins.kinds.table.cross_fitting import CrossFittedDataset, fit_encoders

        feeds = self.decode_table(examples.table, {})
        numbers = np.zeros((len(examples), 0), np.float32)
        categories = numbers.astype(np.int64)
        if len(self.input_fields) < len(self.fields):
            plain = replace(self, further=(), target_encoder=None)
            own = {name: feeds[self.input_names[c]] for c, name in plain.input_names.items()}
            own |= {self.matrix: feeds[self.matrix]} if self.wide else {}
            numbers, categories = plain.tensors(own).values()
        beside = np.hstack([numbers, categories], dtype=np.float32) if self.further else None
        supervision = replace(supervision, beside=beside)
        fitted, values, statistics = fit_encoders(self, feeds, options, supervision)
        inputs = {"numbers": np.hstack([numbers, *values]), "categories": categories}
        dataset = CrossFittedDataset(inputs, supervision.target)
        dataset.statistics = statistics
        return fitted, dataset

    def retransform(
        self, examples: Examples, supervision: Supervision, options: TableOptions
    ) -> Dataset:
        if self.encoders:
            with silenced():
                again, dataset = self.fit_transform(examples, supervision, options)
            old, new = ([(n.centre, n.scale) for n in p.shape.numbers] for p in (self, again))
            if len(old) == len(new) and np.allclose(old, new, rtol=0.02, atol=0.02):
                return dataset  # These are the rows that the encoders learnt from.
        return self.transform(examples, supervision.target, options)

    def for_metadata(self) -> Self:
        further = tuple(each.holding(each.featurizer.for_metadata()) for each in self.further)
        return replace(self, further=further, target_encoder=None)

    @property
    def origin(self) -> Origin | None:
        return next(filter(None, (each.featurizer.origin for each in self.further)), None)

    @functools.cached_property
    def batching(self) -> Batching:
        names = [{name: self.input_names[name] for name in each.columns} for each in self.further]
        return FurtherBatching(
            [*zip((each.featurizer for each in self.further), names, strict=True)]
        )

    def _session(self) -> Session:
        threads = 0 if self.origin else 1  # Only a pretrained encoder gains from more.
        return Session(self.to_onnx().SerializeToString(), threads)

    def tensors(self, feeds: Feeds) -> Feeds:
        return self.batching.run(feeds, self._session().run)

    def sample(self, examples: Examples) -> Feeds:
        rows = evenly_spaced(len(examples), min(_SAMPLE, self.batching.largest))
        with silenced():
            return self.batching.pack(self.decode_table(examples.table.take(rows), {}))

    def inverse_to_onnx(self, graph: GraphBuilder, drawn: Value) -> None:
        inverse.build(self, graph, drawn)

    def inverse_transform(self, drawn: Feeds) -> Feeds:
        return inverse.columns(self, drawn)

    def to_frame(self, columns: Feeds) -> pd.DataFrame:
        frame = pd.DataFrame(columns)
        for number in self.numbers:
            whole_numbers = number.decimals == 0 and frame[number.name].dtype == float
            if whole_numbers and not (frame[number.name].abs() >= 2**63).any():
                whole: Any = "Int64" if number.spread.gaps else int
                frame[number.name] = frame[number.name].astype(whole)
        for date in self.dates:
            if date.offset is not None:
                frame[date.name] = pd.to_datetime(frame[date.name], format="ISO8601")
        return frame.replace("", None)


def _for_density(field: Field, table: Table, rows: Array, privacy: Privacy) -> Field:
    """Add what samples need, to be written as the data was and to stay within it."""
    if not isinstance(field, NumberField | DateField):
        return field
    column = table[field.name]
    with silenced():
        spread = field.spread.for_density(field.decode(column)[rows], privacy)
    if isinstance(field, NumberField):
        return replace(field.with_decimals(column), spread=spread)
    return replace(field.with_offset(column), spread=spread)
