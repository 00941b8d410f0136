"""Cells that hold molecules, written as SMILES and parsed by RDKit."""

import functools
import importlib.util
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mltk.plugins import (
    Array,
    Column,
    MltkError,
    Table,
    counted,
    inform,
    listing,
    name_key,
    notice,
    text_array,
)

MAX_SMILES = 5000  # Characters.
SCAFFOLD = "scaffold"
INVALID = "is not a SMILES that RDKit reads."
# RDKit takes what follows a space for a name, so NO DATA would be hydroxylamine. CXSMILES may stay.
_WRITTEN = re.compile(r"(?=\S*[A-Za-z])[!-~]+( \|[ -~]*\|)?")
_PROBES = (
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC1(C)S[C@@H]2[C@H](NC(=O)Cc3ccccc3)C(=O)N2[C@H]1C(=O)[O-].[Na+]",
    "C[C@]12CC[C@H]3[C@@H](CCC4=CC(=O)CC[C@]34C)[C@@H]1CC[C@@H]2O",
    "NS(=O)(=O)c1cc(C(F)(F)F)c(Cl)cc1[N+](=O)[O-]",
    "N#C/C=C/c1c[nH]c2ccc(Br)nc12",
    "COP(=S)(OC)OCC[N+](C)(C)CC=O",
    "NC(=N)NCc1nnc(s1)C1CC12CCOCC2",
    "OB(O)c1ccc(o1)[Si](C)(C)CI",
)
Measure = Callable[[Any], dict[str, float]]  # The numbers that a model takes of a molecule.


@dataclass(frozen=True)
class RDKitRelease:
    """The RDKit that trained a model, and what it gave for some well-known molecules."""

    version: str
    sums: dict[str, float]

    @classmethod
    def installed(cls, measure: Measure) -> Self:
        from rdkit import Chem, rdBase

        each = [measure(Chem.MolFromSmiles(smiles)) for smiles in _PROBES]
        sums = {name: sum(float(np.nan_to_num(one[name])) for one in each) for name in each[0]}
        return cls(rdBase.rdkitVersion, {name: float(f"{sum_:.7g}") for name, sum_ in sums.items()})

    def check(self, column: Column, measure: Measure) -> None:
        """Refuse another release if it gives those molecules other numbers."""
        require_rdkit()
        from rdkit import rdBase

        if rdBase.rdkitVersion == self.version:
            return
        if (now := self._others.get(rdBase.rdkitVersion)) is None:
            now = self._others[rdBase.rdkitVersion] = self.installed(measure)
        both = f"was trained with RDKit {self.version}, and {now.version}"
        mend = f"pip install rdkit=={self.version}"
        if changed := [
            name
            for name, value in self.sums.items()
            if not math.isclose(value, now.sums[name], rel_tol=1e-5, abs_tol=1e-5)
        ]:
            raise MltkError(
                f"The model {both} gives other values for {listing(changed, 3)}. "
                f"Train again, or install that release: {mend}"
            )
        column.table.source.notice(
            f"the model {both} agrees with it on {len(_PROBES)} test molecules. "
            f"To be sure of all: {mend}"
        )

    @functools.cached_property
    def _others(self) -> dict[str, Self]:
        return {}


def require_rdkit() -> None:
    if importlib.util.find_spec("rdkit") is None:
        raise MltkError("SMILES needs RDKit. Install it: pip install rdkit")


def parse_molecules(column: Column) -> Iterator[Any]:
    """Yield each cell's molecule, or None. They are large, so they come one at a time."""
    require_rdkit()
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        for text in column.texts():
            usable = len(text) <= MAX_SMILES and _WRITTEN.fullmatch(text)
            molecule = Chem.MolFromSmiles(text) if usable and not column.is_missing(text) else None
            yield molecule if molecule is not None and molecule.GetNumAtoms() else None


def warn_invalid(column: Column, valid: Array) -> None:
    """Name the cells that hold no molecule."""
    bad = np.flatnonzero(~valid)
    for position in bad[:5]:
        text, problem = column.cells[position].as_py(), INVALID
        if len(text) > MAX_SMILES:
            problem = f"is not a SMILES of up to {MAX_SMILES:,} characters that RDKit reads."
        elif " " in text:
            problem += " A SMILES has no spaces, so a name needs a column of its own."
        notice(str(column.fault(position, problem)))
    if len(bad) > 5:
        rows = ", ".join(map(str, column.table.rows[bad[5:25]]))
        notice(f"Nor are {counted(len(bad) - 5, 'other')}: rows {rows}{', ...' * (len(bad) > 25)}")


def rows_to_train_on(table: Table, valid: Array) -> Array:
    """Return the positions of the rows that hold a molecule, and say how many do not."""
    if not valid.any():
        raise MltkError(f"No row of {table.source} holds a molecule.")
    if not valid.all():
        notice(f"Skipped {counted(int((~valid).sum()), 'row')} with no molecule.")
    return np.flatnonzero(valid)


def runs(valid: Array) -> list[Array]:
    """Split the positions into runs that all hold molecules, or that all do not."""
    return np.split(np.arange(len(valid)), np.flatnonzero(np.diff(valid)) + 1)


def with_scaffolds(table: Table, smiles: str, group: str | None) -> Table:
    """Add the column that `--group scaffold` names, unless the table has its own.

    A scaffold is a molecule's rings and the chains between them (Bemis and Murcko, 1996).
    """
    if name_key(group or "") != SCAFFOLD or table.find(SCAFFOLD):
        return table
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    numbers: dict[str, int] = {}  # Groups ignore letter case, and SMILES does not.
    scaffold_of: Any = MurckoScaffoldSmiles
    scaffolds = (scaffold_of(mol=each) for each in parse_molecules(table[smiles]))
    cells = [str(numbers.setdefault(scaffold, len(numbers))) for scaffold in scaffolds]
    inform(f"{counted(len(table), 'molecule')} have {counted(len(numbers), 'scaffold')}.")
    table.source.derived = (SCAFFOLD,)
    return Table(table.source, table.cells | {SCAFFOLD: text_array(cells)}, table.rows)
