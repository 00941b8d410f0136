"""A table's fitted columns: the inputs that they make, and the way from cells to those."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mltk.plugins import (
    PREFIX,
    Array,
    DateInput,
    Feeds,
    InputError,
    Port,
    Table,
    counted,
    is_address,
    listing,
    native_numbers,
    notice,
    quoted,
)
from mltk.plugins.kinds.table.encoders import TargetEncoder
from mltk.plugins.kinds.table.fields import (
    YEAR,
    CategoryField,
    DateField,
    Field,
    NumberField,
    matrix_type,
    units_of,
)
from mltk.plugins.kinds.table.inputs import FurtherInputs, InputField
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.shape import Category, Number, TableShape

WIDE = 100  # More number columns than this travel as one matrix.
_WAVE = tuple(np.linspace(-1, 1, 17).tolist())
CALENDAR = {"month": 12, "day": 31}  # Each is scaled to run from -1 to 1.
_WEEK = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class TableColumns:
    matrix: ClassVar[str] = "numbers"  # The input for the numbers of a wide table.
    reserved: ClassVar[tuple[str, ...]] = ()  # Other names that a column's input cannot have.
    axis: ClassVar[str] = "batch"

    numbers: tuple[NumberField, ...]
    categories: tuple[CategoryField, ...]
    dates: tuple[DateField, ...]
    layout: tuple[str, ...]  # Every column of the training file, to read files with no header by.
    target: str | None
    outputs: tuple[str, ...] = ()  # Further names that the head has taken.
    further: tuple[FurtherInputs, ...] = ()
    target_encoder: TargetEncoder | None = None
    molecules: tuple[MoleculeField, ...] = ()
    markers: tuple[str, ...] = ()  # The spellings that `--missing` named, for further inputs.

    @classmethod
    def of_fields(
        cls, fields: Sequence[Field], layout: tuple[str, ...], target: str | None
    ) -> Self:
        numbers = [field for field in fields if isinstance(field, NumberField)]
        if len(numbers) > WIDE:  # They share one input.
            dtype = matrix_type(numbers)
            numbers = [replace(field, dtype=dtype) for field in numbers]
        return cls(
            tuple(numbers),
            tuple(field for field in fields if isinstance(field, CategoryField)),
            tuple(field for field in fields if isinstance(field, DateField)),
            layout,
            target,
            further=FurtherInputs.of_fields(fields),
            molecules=tuple(field for field in fields if isinstance(field, MoleculeField)),
        )

    def reserve(self, outputs: Collection[str]) -> Self:
        taken = set(self.input_names.values()).intersection(outputs)
        return replace(self, outputs=(*self.outputs, *sorted(taken)))

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.numbers, *self.categories, *self.dates, *self.input_fields, *self.molecules)

    @property
    def measured(self) -> tuple[NumberField | DateField, ...]:
        return (*self.numbers, *self.dates)

    @property
    def input_fields(self) -> list[InputField]:
        return [field for inputs in self.further for field in inputs.fields]

    @property
    def encoders(self) -> list[FurtherInputs | TargetEncoder]:
        """The encoders, in the order of their columns at the end of the tensor `numbers`."""
        fitted = [inputs for inputs in self.further if inputs.numbers]
        return [*fitted, self.target_encoder] if self.target_encoder else [*fitted]

    def stored_values(self) -> list[str]:
        categories = sum(len(field.known) for field in self.categories)
        phrases = [counted(categories, "category name")] if categories else []
        for field in self.categories:
            if count := sum(map(is_address, field.known)):
                phrases.append(f"{count:,} addresses or long numbers from {quoted(field.name)}")
        if encoder := self.target_encoder:
            phrases.append(f"mean targets by {listing([*encoder.levels, *encoder.codes], 3)}")
        phrases += [words for each in self.further for words in each.featurizer.stored_values()]
        if self.measured:
            phrases.append("quantiles of numbers")
        return phrases

    @property
    def wide(self) -> bool:
        return len(self.numbers) > WIDE

    @functools.cached_property
    def input_names(self) -> dict[str, str]:
        """The input for each column that has one of its own, in the file's order."""
        own = {f.name for f in self.fields if not (self.wide and isinstance(f, NumberField))}
        reserved = {"prediction", "probabilities", *self.outputs, *self.reserved}
        if self.target is None:
            reserved.add("percentile")
        if self.wide:
            reserved.add(self.matrix)
        reserved.update(port.name for port in self.more_ports)
        names = {}
        for column in filter(own.__contains__, self.layout):
            name = self.usual_input_name(column)
            while name in reserved or name.startswith(PREFIX) or (name != column and name in own):
                name = f"input_{name}"
            names[column] = name
            reserved.add(name)
        return names

    @property
    def more_ports(self) -> list[Port]:
        return [port for inputs in self.further for port in inputs.featurizer.more_ports]

    def usual_input_name(self, column: str) -> str:
        return "descriptors" if any(field.name == column for field in self.molecules) else column

    @property
    def inputs(self) -> list[Port]:
        types: dict[str, str] = {field.name: field.dtype for field in self.numbers}
        types |= {field.name: "string" for field in self.categories}
        types |= {field.name: "float64" for field in self.dates}
        own = {name: Port(name, dtype, (self.axis,)) for name, dtype in types.items()}
        own |= {
            f.name: Port(f.name, "float32", (self.axis, len(f.spreads))) for f in self.molecules
        }
        own |= {field.name: field.featurizer.port(field.name) for field in self.input_fields}
        ports = [replace(own[column], name=name) for column, name in self.input_names.items()]
        ports += self.more_ports
        matrix = Port(self.matrix, matrix_type(self.numbers), (self.axis, len(self.numbers)))
        return [matrix, *ports] if self.wide else ports

    @property
    def date_inputs(self) -> dict[str, DateInput]:
        dates = {field.name: field.date_input for field in self.dates}
        dates |= {n: own for each in self.further for n, own in each.featurizer.date_inputs.items()}
        return {self.input_names.get(name, name): own for name, own in dates.items()}

    @property
    def units(self) -> dict[str, str]:
        units = {n: unit for each in self.further for n, unit in each.featurizer.units.items()}
        named = (units_of(self.numbers) | units).items()
        return {self.input_names.get(name, name): unit for name, unit in named}

    @functools.cached_property
    def shape(self) -> TableShape:
        categories = [Category(field.name, field.with_ids, field.name) for field in self.categories]
        numbers = []
        for field in self.measured:
            name, spread = field.name, field.spread
            flag = len(categories) if spread.gaps else None
            numbers.append(Number(name, spread.centre, spread.scale, spread.edges, name, flag))
            if spread.gaps:
                categories.append(Category(f"{name} is missing", ("no", "yes"), name))
            if isinstance(field, DateField):
                for period, wave in itertools.product(field.periods, ("sine", "cosine")):
                    title = f"{name}: {wave} of the time of {'year' if period == YEAR else 'day'}"
                    numbers.append(Number(title, 0.0, 1.0, _WAVE, name, flag))
                for unit, count in CALENDAR.items() if field.calendar is not None else ():
                    edges = tuple(np.linspace(-1, 1, count).tolist())
                    middle, half = (count + 1) / 2, (count - 1) / 2
                    numbers.append(Number(f"{name}: {unit}", middle, half, edges, name, flag))
                if field.weekdays:
                    categories.append(Category(f"{name}: weekday", _WEEK, name))
        numbers += [number for molecule in self.molecules for number in molecule.numbers]
        numbers += [number for encoder in self.encoders for number in encoder.numbers]
        return TableShape(tuple(numbers), tuple(categories))

    def _columns(self, table: Table) -> dict[str, str]:
        """Name each field's column, which may also come under the name of the file's input."""
        matches, known = {}, set(self.layout)
        for name in (field.name for field in self.fields):
            column = table.find(name) or table.find(self.input_names.get(name, name))
            if column and (column == name or column not in known):  # Q1.1 is not Q11.
                matches[name] = column
        if absent := [field.name for field in self.fields if field.name not in matches]:
            headless = not matches and len(table.cells) >= len(self.layout) - 1
            raise InputError(
                f"{table.source} lacks {counted(len(absent), 'column')} that the model needs: "
                f"{listing(absent)}.{'' if headless else ' Cells may be empty.'}",
                "If it has no header, pass --no-header." if headless else "",
            )
        return matches

    def own_inputs(self, inputs: FurtherInputs, feeds: Feeds) -> Feeds:
        """Return those of the decoded `feeds` that are one kind's, by column."""
        return {name: feeds[self.input_names[name]] for name in inputs.columns}

    def readable(self, feeds: Feeds, rows: int) -> Array:
        """Return which of the decoded rows have all their molecules."""
        lacking = [np.isinf(feeds[self.input_names[f.name]][:, 0]) for f in self.molecules]
        return np.asarray(~np.any([np.zeros(rows, bool), *lacking], axis=0))

    def decode_table(self, table: Table, unknown: dict[str, Counter[str]]) -> Feeds:
        """Return the file's inputs. `unknown` counts each column's unseen categories."""
        columns, values = self._columns(table), {}
        for field in self.fields:
            name = columns[field.name]
            if not isinstance(field, CategoryField):
                typed = None
                if isinstance(field, NumberField) and not (field.unit or field.percents):
                    typed = native_numbers(table, name, field.dtype)
                values[field.name] = field.decode(table[name]) if typed is None else typed
                continue
            values[field.name], unseen = field.decode(table[name])
            if unseen.any():
                counts = unknown.setdefault(field.name, Counter())
                for text in values[field.name][unseen]:  # Three spellings are enough to show.
                    counts[text if len(counts) < 3 else next(iter(counts))] += 1
        feeds = {name: values[column] for column, name in self.input_names.items()}
        if self.wide:
            rows = np.array([values[f.name] for f in self.numbers], matrix_type(self.numbers))
            feeds[self.matrix] = np.ascontiguousarray(rows.reshape(-1, len(table)).T)
        return feeds


def warn_unknown(unknown: dict[str, Counter[str]]) -> None:
    for name, counts in unknown.items():
        notice(
            f"{quoted(name)} has a category that was rare or unseen in training in "
            f"{counted(counts.total(), 'row')}, such as {listing(list(counts)[:3])}."
        )
