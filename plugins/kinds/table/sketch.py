"""Twins and quick features of a table's rows, and of molecules."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltk.plugins import (
    NO_TWINS,
    Array,
    Examples,
    Feeds,
    Grouping,
    Preprocessor,
    Sketch,
    Table,
    Task,
    Timeline,
    evenly_spaced,
    fold_text,
    hashed,
)
from mltk.plugins.kinds.hashing import chained
from mltk.plugins.kinds.table import TableOptions, smiles
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, Field
from mltk.plugins.kinds.table.inference import fit_fields
from mltk.plugins.kinds.table.inputs import FurtherInputs, InputField

_COLUMNS = 128  # That a quick model reads, and that are hashed if they tell all the rows apart.
_COMMON = 2  # Equal rows that chance alone gives a row, from which one will be in new data too.
_OFTEN = 10  # Equal rows that are separate observations, if their targets differ.

Part = Field | FurtherInputs


@dataclass(frozen=True)
class TableSketch(Sketch):
    """Rows with equal inputs are twins, unless such rows will come in new data too."""

    table: Table  # Of the training data.
    task: Task
    parts: Sequence[Part]
    _hashed: dict[tuple[object, ...], Array]  # The columns of `table`, each as one type of part.

    @staticmethod
    def of(table: Table, options: TableOptions, task: Task) -> TableSketch:
        some = set(evenly_spaced(len(table.cells), _COLUMNS).tolist())
        others = [name for place, name in enumerate(table.cells) if place not in some]
        sketch = TableSketch(table, task, _fit(table, options, task, others), {})
        if others and len(np.unique(sketch._hash_rows(table))) < len(table):
            return replace(sketch, parts=_fit(table, options, task, []))
        return sketch

    def for_model(self, preprocessor: Preprocessor) -> TableSketch:
        assert isinstance(preprocessor, TableColumns)
        return replace(self, parts=_parts(preprocessor.fields, preprocessor.further))

    @property
    def timeline(self) -> Timeline | None:
        lines = (p.featurizer.timeline for p in self.parts if isinstance(p, FurtherInputs))
        return next(filter(None, lines), None)

    def grouping(self, examples: Examples) -> Grouping | None:
        further = (part.featurizer for part in self.parts if isinstance(part, FurtherInputs))
        return next(
            filter(None, (own.grouping(examples.table, self.task) for own in further)), None
        )

    def fingerprints(self, examples: Examples) -> Array:
        if self._common is None:
            return np.full(len(examples), NO_TWINS, np.uint64)
        prints = self._hash_rows(examples.table)
        return np.where(np.isin(prints, self._common), np.uint64(NO_TWINS), prints)

    @functools.cached_property
    def _common(self) -> Array | None:
        """The hashes of rows that will come again. None if chance explains all the equal rows."""
        table = self.table
        keys, first, places, sizes = np.unique(self._hash_rows(table), True, True, True)
        if sizes.max() == 1:
            return keys[:0]
        # How many others would equal each row, if the columns were independent.
        expected = np.full(len(table), len(table) - 1.0)
        for part in self.parts:
            codes = pd.factorize(self._hash_part(table, part))[0]
            expected *= (np.bincount(codes)[codes] - 1) / (len(table) - 1)
        common = expected[first] >= _COMMON
        for name in self.task.targets:
            target = table[name].distinct[1]
            differing = np.bincount(places, target != target[first][places])
            common |= (sizes >= _OFTEN) & (differing > 0)
        rare = ~common[places]
        repeated, chances = (sizes[places][rare] > 1).sum(), -np.expm1(-expected[rare])
        by_chance = repeated <= chances.sum() + 3 * np.sqrt(2 * chances @ (1 - chances))
        return None if by_chance else keys[common]

    def _hash_rows(self, table: Table) -> Array:
        columns = (self._hash_part(table, part) for part in sorted(self.parts, key=_names))
        return functools.reduce(chained, columns, np.ones(len(table), np.uint64))

    def _hash_part(self, table: Table, part: Part) -> Array:
        known = self._hashed if table is self.table else {}
        if (key := (*_names(part), type(part))) in known:
            return known[key]
        if not isinstance(part, FurtherInputs):
            known[key] = hashed(_values(table, part))
        elif all(map(table.find, part.columns)):
            known[key] = part.featurizer.fingerprints(_inputs(table, part))
        else:  # Decoding it for the model says so.
            known[key] = np.zeros(len(table), np.uint64)
        return known[key]

    def features(self, examples: Examples) -> Array:
        columns: list[Array] = [np.zeros(len(examples))]
        for part in (self.parts[n] for n in evenly_spaced(len(self.parts), _COLUMNS)):
            if isinstance(part, FurtherInputs):
                columns.append(part.featurizer.rough_features(_inputs(examples.table, part)))
            else:  # Ranks, since float32 would blur a date, and a hash is too large for it.
                columns.append(np.unique(_values(examples.table, part), return_inverse=True)[1])
        return np.column_stack(columns).astype(np.float32)


def _fit(table: Table, options: TableOptions, task: Task, left_out: list[str]) -> list[Part]:
    given = (value for value in vars(options).values() if isinstance(value, tuple))
    named = {table.find(str(name)) for names in given for name in np.ravel(names)}
    if table.source.reading.events is not None:  # Their columns may be found, and not named.
        left_out = []
    options = replace(options, drop=(*options.drop, *(n for n in left_out if n not in named)))
    supervised = task.target is not None
    codes = supervised and bool(options.codes)
    rows, task = np.arange(len(table)), replace(task, keep_rare=True)  # A sketch is not stored.
    fields = fit_fields(table, rows, options, task, optional=True, further=supervised, codes=codes)
    return _parts(fields, FurtherInputs.of_fields(fields))


def _parts(fields: Sequence[Field], further: Sequence[FurtherInputs]) -> list[Part]:
    return [*(field for field in fields if not isinstance(field, InputField)), *further]


def _names(part: Part) -> tuple[str, ...]:
    return part.columns if isinstance(part, FurtherInputs) else (part.name,)


def _inputs(table: Table, inputs: FurtherInputs) -> Feeds:
    return {field.name: field.decode(table[field.name]) for field in inputs.fields}


def _values(table: Table, field: Field) -> Array:
    """Return a column's numbers, or a hash of each category."""
    if table.find(field.name) is None:  # Decoding it for the model says so.
        return np.full(len(table), "", object)
    if not isinstance(field, CategoryField):
        return field.decode(table[field.name])
    codes, levels = pd.factorize(field.decode(table[field.name])[0])
    return np.take(hashed(np.array(list(map(fold_text, levels)), object)), codes)


@dataclass(frozen=True)
class MoleculeSketch(Sketch):
    """A molecule is its own twin however its SMILES is written, and whatever stands beside it."""

    column: str

    def fingerprints(self, examples: Examples) -> Array:
        from rdkit.Chem import MolToSmiles

        molecules = smiles.parse_molecules(examples.table[self.column])
        return hashed(np.array([MolToSmiles(molecule) for molecule in molecules], object))

    def features(self, examples: Examples) -> Array:
        from rdkit.Chem import Descriptors, rdFingerprintGenerator

        morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=128)
        functions = dict(Descriptors.descList)
        measures = [functions[name] for name in ("MolWt", "MolLogP", "TPSA", "FractionCSP3")]
        rows = [
            [*(measure(each) for measure in measures), *morgan.GetCountFingerprintAsNumPy(each)]
            for each in smiles.parse_molecules(examples.table[self.column])
        ]
        return np.array(rows, np.float32)

    def with_keys(self, examples: Examples) -> Examples:
        table = smiles.with_scaffolds(examples.table, self.column, smiles.SCAFFOLD)
        return replace(examples, table=table)
