"""The schema of a table: its fields, and the way from cells to the network's tensors."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from mltk.core.contract import Example
from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.kinds.schema import Block, Examples, Schema, spaced, with_layout
from mltk.core.kinds.table import drawing
from mltk.core.kinds.table.fields import YEAR, CategoryField, DateField, Field, NumberField
from mltk.core.kinds.table.inference import learn_fields
from mltk.core.kinds.table.options import TableOptions
from mltk.core.kinds.table.shape import Category, Number, TableShape
from mltk.core.readers.table import Column, Table
from mltk.core.readers.tables import Data, read_blocks, read_table
from mltk.core.sessions import Session
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import INNER, Array, Feeds, Port

if TYPE_CHECKING:
    import onnx

    from mltk.core.graphs import GraphBuilder
    from mltk.core.training.data import Dataset

WIDE = 100  # More number columns than this travel as one matrix.
_SAMPLE = 256
_WAVE = tuple(np.linspace(-1, 1, 17).tolist())
_WEEK = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class TableSchema(Schema):
    matrix: ClassVar[str] = "numbers"  # The input for the numbers of a wide table.
    reserved: ClassVar[tuple[str, ...]] = ()  # Other names that a column's input cannot have.
    axis: ClassVar[str] = "batch"

    numbers: tuple[NumberField, ...]
    categories: tuple[CategoryField, ...]
    dates: tuple[DateField, ...]
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None

    @classmethod
    def example(cls, task: str) -> Example:
        """Palmer penguins (CC0): Gorman and Palmer Station LTER; Horst, Hill and Gorman, 2020."""
        with (resources.files(__package__) / "penguins.csv").open("rb") as file:
            frame = pd.read_csv(file)
        target = "body_mass_g" if task == "regress" else "species"
        return Example("penguins", frame, {} if task == "score" else {"target": target})

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: TableOptions, expected: Collection[str]
    ) -> Examples:
        return Examples(read_table(data, reading, expected))

    @classmethod
    def learn(
        cls, examples: Examples, rows: Array, options: TableOptions, problem: Problem
    ) -> Self:
        fields = learn_fields(examples.table, rows, options, problem)
        if problem.task == "score":  # Samples are to be written as the data was.
            fields = [
                f.with_decimals(examples.table[f.name]) if isinstance(f, NumberField) else f
                for f in fields
            ]
        return cls.of_fields(fields, tuple(examples.table.cells), problem.target)

    @classmethod
    def of_fields(
        cls, fields: Sequence[Field], layout: tuple[str, ...], target: str | None
    ) -> Self:
        schema = cls(
            tuple(field for field in fields if isinstance(field, NumberField)),
            tuple(field for field in fields if isinstance(field, CategoryField)),
            tuple(field for field in fields if isinstance(field, DateField)),
            layout,
            target,
        )
        for name, input_name in schema.input_names.items():
            if name != input_name:
                notice(
                    f"The exported file takes the column {quoted(name)} as {quoted(input_name)}."
                )
        return schema

    def review(self, train: Dataset) -> None:
        from mltk.core.kinds.table.leaks import giveaways

        types: dict[str, tuple[Field, ...]] = {
            "Numbers": self.numbers,
            "Categories": self.categories,
            "Dates": self.dates,
        }
        for title, fields in types.items():
            if fields:
                inform(f"{title}: {listing((field.name for field in fields), 20)}")
        if self.target is None:
            return
        names = [feature.name for feature in self.shape.numbers + self.shape.categories]
        batch = train.batch(spaced(len(train), 10_000).tolist())
        columns = np.hstack([tensor.numpy() for tensor in batch.inputs])
        with warnings.catch_warnings(action="ignore"):  # scikit-learn's, about many classes.
            leaks = [names[position] for position in giveaways(columns, batch.target.numpy())]
        if leaks:
            notice(
                f"Warning: the target follows almost exactly from {listing(leaks)}. If that is "
                "not known at the time of prediction, leave it out with --drop."
            )

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.numbers, *self.categories, *self.dates)

    @property
    def wide(self) -> bool:
        return len(self.numbers) > WIDE

    @functools.cached_property
    def input_names(self) -> dict[str, str]:
        """The input for each column that has one of its own, in the file's order."""
        own = {f.name for f in self.fields if not (self.wide and isinstance(f, NumberField))}
        reserved = {
            "prediction",
            "probabilities",
            *["percentile"] * (self.target is None),
            *self.reserved,
            *[self.matrix] * self.wide,
        }
        names = {}
        for column in filter(own.__contains__, self.layout):
            name = column
            while name in reserved or name.startswith(INNER) or (name != column and name in own):
                name = f"input_{name}"
            names[column] = name
            reserved.add(name)
        return names

    @property
    def inputs(self) -> list[Port]:
        types = {field.name: "string" for field in self.categories}
        types |= {field.name: "float64" for field in self.dates}
        ports = [
            Port(n, types.get(c, "float32"), (self.axis,)) for c, n in self.input_names.items()
        ]
        if self.wide:
            ports.insert(0, Port(self.matrix, "float32", (self.axis, len(self.numbers))))
        return ports

    @functools.cached_property
    def shape(self) -> TableShape:
        categories = [Category(field.name, field.levels, field.name) for field in self.categories]
        numbers = []
        measured: list[NumberField | DateField] = [*self.numbers, *self.dates]
        for field in measured:
            name, spread = field.name, field.spread
            flag = len(categories) if spread.gaps else None
            numbers.append(Number(name, spread.centre, spread.scale, spread.edges, name, flag))
            categories += [Category(f"{name} is missing", ("no", "yes"), name)] * spread.gaps
            if isinstance(field, DateField):
                for period, wave in itertools.product(field.periods, ("sine", "cosine")):
                    title = f"{name}: {wave} of the time of {'year' if period == YEAR else 'day'}"
                    numbers.append(Number(title, 0.0, 1.0, _WAVE, name, flag))
                categories += [Category(f"{name}: weekday", _WEEK, name)] * field.weekdays
        return TableShape(tuple(numbers), tuple(categories))

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.table import front

        return front.build(self)

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        unknown: dict[str, Counter[str]] = {}
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            table = with_layout(table, self.layout, self.target)
            yield Block(table, self._decode(table, unknown))
        say_unknown(unknown)

    def _columns(self, table: Table) -> dict[str, Column]:
        """Each field's column, which may also come under the name of the file's input."""
        found, known = {}, set(self.layout)
        for name in (field.name for field in self.fields):
            column = table.find(name) or table.find(self.input_names.get(name, name))
            found[name] = None if column != name and column in known else column  # Q1.1 is not Q11.
        if absent := [name for name, column in found.items() if column is None]:
            headless = len(absent) == len(found) and len(table.cells) >= len(self.layout) - 1
            mend = "If it has no header, pass --no-header." if headless else "Cells may be empty."
            raise MltkError(
                f"{table.source} lacks {counted(len(absent), 'column')} that the model needs: "
                f"{listing(absent)}. {mend}"
            )
        return {name: table[column] for name, column in found.items() if column}

    def _decode(self, table: Table, unknown: dict[str, Counter[str]]) -> Feeds:
        """`unknown` counts, for each column, the cells whose category has no level."""
        columns, values = self._columns(table), {}
        for field in self.fields:
            if not isinstance(field, CategoryField):
                values[field.name] = field.decode(columns[field.name])
                continue
            values[field.name], strange = field.decode(columns[field.name])
            if strange.any():
                counts = unknown.setdefault(field.name, Counter())
                for text in values[field.name][strange]:  # Three spellings are enough to show.
                    counts[text if len(counts) < 3 else next(iter(counts))] += 1
        feeds = {name: values[column] for column, name in self.input_names.items()}
        if self.wide:
            rows = np.array([values[field.name] for field in self.numbers], np.float32)
            feeds[self.matrix] = np.ascontiguousarray(rows.reshape(-1, len(table)).T)
        return feeds

    def dataset(self, examples: Examples, target: Array, options: TableOptions) -> Dataset:
        from mltk.core.training.data import Dataset

        front = Session(self.front().SerializeToString(), threads=1)
        return Dataset(list(front.run(self._decode(examples.table, {})).values()), target)

    def sample(self, examples: Examples) -> Feeds:
        return self._decode(examples.table.take(spaced(len(examples), _SAMPLE)), {})

    def explain(self) -> dict[str, str]:
        lines = {field.name: "a number; NaN if missing" for field in self.numbers}
        lines |= {
            f.name: "a fraction, 0.48 for 48%; NaN if missing" for f in self.numbers if f.percents
        }
        lines |= {field.name: "days since 1970-01-01; NaN if missing" for field in self.dates}
        for field in self.categories:
            lines[field.name] = f"{listing(filter(None, field.levels), 5)}; '' if missing"
        explained = {name: lines[column] for column, name in self.input_names.items()}
        if self.wide:
            columns = listing((field.name for field in self.numbers), 3)
            explained[self.matrix] = (
                f"{columns or 'no columns'}, in the metadata's order; NaN if missing"
            )
        return explained

    def drawn_back(self, graph: GraphBuilder, drawn: str) -> None:
        drawing.back(self, graph, drawn)

    def drawn_columns(self, drawn: Feeds) -> Feeds:
        return drawing.columns(self, drawn)

    def shown(self, examples: Examples) -> list[str | None]:
        used = {field.name for field in self.fields}
        return [name for name in self.layout if name in used]

    def typical(self) -> dict[str, object]:
        values = {
            f.name: f.levels[0] if isinstance(f, CategoryField) else float(f"{f.spread.centre:.7g}")
            for f in self.fields
        }
        return {name: values[column] for column, name in self.input_names.items()}


def say_unknown(unknown: dict[str, Counter[str]]) -> None:
    for name, counts in unknown.items():
        notice(
            f"{quoted(name)} has a category that was rare or unseen in training in "
            f"{counted(counts.total(), 'row')}, such as {listing(list(counts)[:3])}."
        )
