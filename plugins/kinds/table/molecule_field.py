"""A column of molecules, which stands for their descriptors and their fingerprint."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.plugins import BY_ROWS, Array, Column, MltkError, Privacy, counted, inform, quoted
from mltk.plugins.kinds.table import descriptors as rdkit
from mltk.plugins.kinds.table.shape import Number
from mltk.plugins.kinds.table.smiles import RDKitRelease, parse_molecules
from mltk.plugins.kinds.table.statistics import ColumnStats

_SUBSTRUCTURES = 512


@dataclass(frozen=True)
class MoleculeField:
    """Its input is a matrix: the `descriptors`, then a count of each of the `substructures`."""

    name: str
    descriptors: tuple[str, ...]  # RDKit's names.
    substructures: tuple[int, ...]  # Morgan identifiers, rising.
    spreads: tuple[ColumnStats, ...] = ()
    release: RDKitRelease | None = None  # Files of format 2 or earlier do not record it.

    @staticmethod
    def fit(
        column: Column,
        *,
        descriptors: bool = True,
        fingerprint: bool = True,
        privacy: Privacy = BY_ROWS,
    ) -> MoleculeField:
        """Keep the descriptors, and the commonest substructures, that vary in these cells."""
        names = rdkit.descriptor_names() if descriptors else ()
        inform(f"Describing {counted(len(column.cells), 'molecule')} with RDKit.")
        described = [rdkit.describe(molecule, names) for molecule in parse_molecules(column)]
        most = _SUBSTRUCTURES if fingerprint else 0
        common = np.array(rdkit.commonest(described, most, privacy), np.int64)
        values = np.array([rdkit.as_row(description, common) for description in described])
        varies = np.fmin.reduce(values) < np.fmax.reduce(values)
        if not varies.any():
            raise MltkError(f"The molecules of {quoted(column.name)} are too alike to learn from.")
        values = values[:, varies]
        field = MoleculeField(
            column.name,
            tuple(name for name, kept in zip(names, varies, strict=False) if kept),
            tuple(common[varies[len(names) :]].tolist()),
            tuple(replace(ColumnStats.of(own.astype(float)), gaps=False) for own in values.T),
        )
        field = replace(field, release=RDKitRelease.installed(field._measure))
        field._training_rows.update(zip(column.texts(), values, strict=True))
        return field

    def _measure(self, molecule: Any) -> dict[str, float]:
        return rdkit.measure(molecule, self.descriptors, bool(self.substructures))

    @functools.cached_property
    def _training_rows(self) -> dict[str, Array]:
        """What `fit` worked out, by SMILES. It takes milliseconds a molecule, and is not stored."""
        return {}

    @property
    def numbers(self) -> list[Number]:
        columns = [(name, "descriptor") for name in self.descriptors]
        columns += [(f"substructure {number}", "fingerprint") for number in self.substructures]
        return [
            Number(f"{self.name}: {name}", s.centre, s.scale, s.edges, self.name, derived=derived)
            for (name, derived), s in zip(columns, self.spreads, strict=True)
        ]

    @property
    def description(self) -> str:
        return (
            f"of {quoted(self.name)}: RDKit's descriptors, then counts of Morgan substructures, "
            "both in the metadata's order"
        )

    def decode(self, column: Column) -> Array:
        """Return a row for each cell, which is infinite if the cell holds no molecule."""
        if self.release:
            self.release.check(column, self._measure)
        values = np.full((len(column.cells), len(self.spreads)), np.inf, np.float32)
        substructures = np.array(self.substructures, np.int64)
        texts = column.texts()
        for row, molecule in enumerate(parse_molecules(column)):
            if texts[row] in self._training_rows:
                values[row] = self._training_rows[texts[row]]
            elif molecule is not None:
                description = rdkit.describe(molecule, self.descriptors)
                values[row] = rdkit.as_row(description, substructures)
        if self.descriptors and np.isnan(values[:, : len(self.descriptors)]).all(axis=1).any():
            column.table.source.notice(
                f"a molecule of over {rdkit.MAX_ATOMS} atoms takes the usual descriptors."
            )
        return values
