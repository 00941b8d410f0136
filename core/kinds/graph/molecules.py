"""Molecules written as SMILES. A node is an atom other than hydrogen, and an edge is a bond."""

import importlib.util
from typing import Any

import numpy as np

from mltk.core.errors import MltkError, counted, notice, quoted
from mltk.core.kinds.graph.graphs import Graphs, Matrix
from mltk.core.kinds.schema import Examples
from mltk.core.readers.table import Table
from mltk.core.tensors import Array

MAX_SMILES = 5000  # Characters.
_ELEMENTS = ("C", "N", "O", "S", "F", "Cl", "Br", "I", "P", "B", "Si")
_HYBRIDS = ("SP", "SP2", "SP3")
# Exported files take these columns, so none may ever change its meaning.
FEATURES = (
    *(f"element={name}" for name in (*_ELEMENTS, "other")),
    *(f"neighbours={count}" for count in range(5)),
    *(f"hydrogens={count}" for count in range(4)),
    *(f"hybridisation={name}" for name in _HYBRIDS),
    *(f"ring={size}" for size in range(3, 8)),
    *("in_ring", "aromatic", "conjugated", "double_bonds", "triple_bonds", "charge", "mass"),
)


def require_rdkit() -> None:
    if importlib.util.find_spec("rdkit") is None:
        raise MltkError("SMILES needs RDKit. Install it: pip install rdkit")


def read(table: Table, name: str) -> Examples:
    """`items` has each row's graph, or -1 where it holds no molecule."""
    require_rdkit()
    from rdkit import Chem, rdBase

    column = table[name]
    items, bonds, count = np.full(len(table), -1), [], 0
    atoms: list[Array] = []
    with rdBase.BlockLogs():
        for row, text in enumerate(column.texts()):
            usable = len(text) <= MAX_SMILES and text.isascii() and not column.is_missing(text)
            molecule = Chem.MolFromSmiles(text) if usable else None
            if molecule is not None and molecule.GetNumAtoms():
                if molecule.HasProp("_Name"):
                    table.source._notice(
                        f"in {quoted(column.name)}, what follows a space is taken for a name, "
                        "and not read."
                    )
                items[row] = len(atoms)
                atoms.append(np.array([_features(a) for a in molecule.GetAtoms()], np.float32))
                bonds.append(count + _bonds(molecule))
                count += len(atoms[-1])
    bad = np.flatnonzero(items < 0)
    for position in bad[:5]:
        long = f" of up to {MAX_SMILES:,} characters" * (len(column.texts()[position]) > MAX_SMILES)
        notice(str(column.fault(position, f"is not a SMILES{long} that RDKit reads.")))
    if len(bad) > 5:
        rows = ", ".join(map(str, table.rows[bad[5:25]]))
        notice(f"Nor are {counted(len(bad) - 5, 'other')}: rows {rows}{', ...' * (len(bad) > 25)}")
    graphs = Graphs(
        Matrix(FEATURES, np.vstack([np.zeros((0, len(FEATURES)), np.float32), *atoms])),
        np.hstack([np.zeros((2, 0), np.int64), *bonds]),
        graph=np.repeat(np.arange(len(atoms)), [len(rows) for rows in atoms]).astype(np.int64),
        smiles=column.name,
    )
    return Examples(table, items, context=graphs)


def _bonds(molecule: Any) -> Array:
    pairs = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _features(atom: Any) -> list[float]:
    element, hybrid, bonds = atom.GetSymbol(), atom.GetHybridization().name, atom.GetBonds()
    orders = [bond.GetBondTypeAsDouble() for bond in bonds]
    neighbours, hydrogens = min(len(bonds), 4), min(atom.GetTotalNumHs(), 3)
    return [
        *(element == name for name in _ELEMENTS),
        element not in _ELEMENTS,
        *(neighbours == count for count in range(5)),
        *(hydrogens == count for count in range(4)),
        *(hybrid == name for name in _HYBRIDS),
        *(atom.IsInRingSize(size) for size in range(3, 8)),
        atom.IsInRing(),
        atom.GetIsAromatic(),
        any(bond.GetIsConjugated() for bond in bonds),
        orders.count(2),
        orders.count(3),
        atom.GetFormalCharge(),
        atom.GetMass(),
    ]
