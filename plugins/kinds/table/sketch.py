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
    Preprocessor,
    Sketch,
    Table,
    Task,
    evenly_spaced,
    featurizers,
    fold_text,
    hashed,
)
from mltk.plugins.kinds.hashing import chained
from mltk.plugins.kinds.table import TableOptions, smiles
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.fields import CategoryField, Field
from mltk.plugins.kinds.table.inference import fit_fields
from mltk.plugins.kinds.table.inputs import InputField

_COLUMNS = 128  # That a quick model reads, and that are hashed if they tell all the rows apart.
_COMMON = 2  # Equal rows that chance alone gives a row, from which one will be in new data too.
_OFTEN = 10  # Equal rows that are separate observations, if their targets differ.


@dataclass(frozen=True)
class TableSketch(Sketch):
    """Rows with equal inputs are twins, unless such rows will come in new data too."""

    table: Table  # Of the training data.
    targets: tuple[str, ...]
    fields: Sequence[Field]
    _hashed: dict[tuple[str, type], Array]  # The columns of `table`, each as one type of field.

    @staticmethod
    def of(table: Table, options: TableOptions, task: Task) -> TableSketch:
        some = set(evenly_spaced(len(table.cells), _COLUMNS).tolist())
        others = [name for place, name in enumerate(table.cells) if place not in some]
        sketch = TableSketch(table, task.targets, _fit(table, options, task, others), {})
        if others and len(np.unique(sketch._hash_rows(table))) < len(table):
            return replace(sketch, fields=_fit(table, options, task, []))
        return sketch

    def for_model(self, preprocessor: Preprocessor) -> TableSketch:
        assert isinstance(preprocessor, TableColumns)
        return replace(self, fields=preprocessor.fields)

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
        for field in self.fields:
            codes = pd.factorize(self._hash_column(table, field))[0]
            expected *= (np.bincount(codes)[codes] - 1) / (len(table) - 1)
        common = expected[first] >= _COMMON
        for name in self.targets:
            target = table[name].distinct[1]
            differing = np.bincount(places, target != target[first][places])
            common |= (sizes >= _OFTEN) & (differing > 0)
        rare = ~common[places]
        repeated, chances = (sizes[places][rare] > 1).sum(), -np.expm1(-expected[rare])
        by_chance = repeated <= chances.sum() + 3 * np.sqrt(2 * chances @ (1 - chances))
        return None if by_chance else keys[common]

    def _hash_rows(self, table: Table) -> Array:
        ordered = sorted(self.fields, key=lambda field: field.name)
        columns = (self._hash_column(table, field) for field in ordered)
        return functools.reduce(chained, columns, np.ones(len(table), np.uint64))

    def _hash_column(self, table: Table, field: Field) -> Array:
        known = self._hashed if table is self.table else {}
        if (key := (field.name, type(field))) not in known:
            digest = field.featurizer.fingerprints if isinstance(field, InputField) else hashed
            known[key] = digest(_values(table, field))
        return known[key]

    def features(self, examples: Examples) -> Array:
        columns: list[Array] = [np.zeros(len(examples))]
        for field in (self.fields[n] for n in evenly_spaced(len(self.fields), _COLUMNS)):
            values = _values(examples.table, field)
            if isinstance(field, InputField):
                columns.append(field.featurizer.rough_features(values))
            else:  # Ranks, since float32 would blur a date, and a hash is too large for it.
                columns.append(np.unique(values, return_inverse=True)[1])
        return np.column_stack(columns).astype(np.float32)


def _fit(table: Table, options: TableOptions, task: Task, left_out: list[str]) -> list[Field]:
    flags = ("numeric", "categorical", "date", *(each.flag for each in featurizers().values()))
    named = {table[name].name for flag in flags for name in getattr(options, flag)}
    options = replace(options, drop=(*options.drop, *(n for n in left_out if n not in named)))
    supervised = task.target is not None
    codes = supervised and bool(options.codes)
    rows, task = np.arange(len(table)), replace(task, keep_rare=True)  # A sketch is not stored.
    return fit_fields(table, rows, options, task, optional=True, further=supervised, codes=codes)


def _values(table: Table, field: Field) -> Array:
    """Return a column's numbers or texts, or a hash of each category."""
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
