"""Molecules written as SMILES. A node is an atom other than hydrogen, and an edge is a bond."""

import contextlib
from typing import Any

import numpy as np

from mltk.plugins import Array, Examples, Table
from mltk.plugins.kinds.graph.graphs import Graphs, Matrix
from mltk.plugins.kinds.table.smiles import RDKitRelease, parse_molecules, warn_invalid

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
CHIRALITY = ("chirality=R", "chirality=S")
_ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
BOND_FEATURES = (
    *(f"bond={name.lower()}" for name in _ORDERS),
    *("conjugated", "in_ring", "stereo=E", "stereo=Z"),
)
_CIP_STEPS = 100_000  # A symmetric cage can take exponentially many; other molecules, hundreds.


def read(
    table: Table, name: str, stereo: bool = False, release: RDKitRelease | None = None
) -> Examples:
    """Parse a column of SMILES. `items` has each row's graph, or -1 where there is none.

    With `stereo`, bonds have features and atoms have their chirality. `release` is training's.
    """
    column, names = table[name], FEATURES + CHIRALITY if stereo else FEATURES
    if release:
        release.check(column, measure)
    items, count, labels = np.full(len(table), -1), 0, "RS" if stereo else ""
    atoms: list[Array] = []
    ends, bonds = [np.zeros((0, 2), np.int64)], [np.zeros((0, len(BOND_FEATURES)), np.float32)]
    for row, molecule in enumerate(parse_molecules(column)):
        if molecule is None:
            continue
        if stereo and any(mark in column.cells[row].as_py() for mark in "@/\\"):
            _label_stereo(molecule)
        items[row], own = len(atoms), list(molecule.GetBonds())
        rows = [_features(atom) + _flags(atom, labels) for atom in molecule.GetAtoms()]
        atoms.append(np.array(rows, np.float32))
        if own:
            ends.append(count + np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in own]))
        if own and stereo:
            bonds.append(np.array(list(map(_bond_features, own)), np.float32))
        count += len(rows)
    warn_invalid(column, items >= 0)
    graphs = Graphs(
        Matrix(names, np.vstack([np.zeros((0, len(names)), np.float32), *atoms])),
        np.ascontiguousarray(np.vstack(ends).T),
        graph=np.repeat(np.arange(len(atoms)), [len(rows) for rows in atoms]).astype(np.int64),
        smiles=column.name,
        edge_features=Matrix(BOND_FEATURES, np.vstack(bonds)) if stereo else None,
    )
    return Examples(table, items, context=graphs)


def measure(molecule: Any) -> dict[str, float]:
    """Return the sum of each of the atoms' features."""
    sums = np.sum([_features(atom) for atom in molecule.GetAtoms()], 0)
    return dict(zip(FEATURES, sums.tolist(), strict=True))


def _label_stereo(molecule: Any) -> None:
    """Label by the CIP rules. A SMILES's own @ and @@ depend on the order of its atoms."""
    from rdkit.Chem import rdCIPLabeler

    with contextlib.suppress(RuntimeError):  # Out of steps. What is not labelled has no flag.
        rdCIPLabeler.AssignCIPLabels(molecule, maxRecursiveIterations=_CIP_STEPS)


def _flags(atom_or_bond: Any, labels: str) -> list[float]:
    labelled = labels and atom_or_bond.HasProp("_CIPCode")
    own = atom_or_bond.GetProp("_CIPCode").upper() if labelled else ""
    return [own == label for label in labels]


def _bond_features(bond: Any) -> list[float]:
    order = bond.GetBondType().name
    orders = (order == name for name in _ORDERS)
    return [*orders, bond.GetIsConjugated(), bond.IsInRing(), *_flags(bond, "EZ")]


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
