"""Numbers that describe a whole molecule: RDKit's descriptors, and counts of its substructures."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mltk.plugins import Array, MltkError, Privacy, listing

MAX_ATOMS = 500  # A larger molecule's descriptors are missing: some take time in its cube.
_RADIUS = 2  # Bonds, as in ECFP4.
# The first two overflow. The others take a third of the time of all.
_LEFT_OUT = ("Ipc", "AvgIpc", "qed", "BCUT2D")


class Description(NamedTuple):
    descriptors: Array  # float32; NaN where RDKit has no value.
    substructures: Array  # The identifiers of Morgan's algorithm, not folded,
    counts: Array  # and how often each occurs.


@functools.cache
def _functions() -> dict[str, Callable[[Any], float]]:
    from rdkit.Chem import Descriptors

    return dict(Descriptors.descList)


@functools.cache
def _morgan() -> Any:
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    return GetMorganGenerator(radius=_RADIUS, includeChirality=True)


def descriptor_names() -> tuple[str, ...]:
    return tuple(name for name in _functions() if not name.startswith(_LEFT_OUT))


def describe(molecule: Any, names: Sequence[str]) -> Description:
    """Work out the descriptors with these names, and count all substructures."""
    functions = _functions()
    if absent := [name for name in names if name not in functions]:
        raise MltkError(f"The model needs {listing(absent)}, which this RDKit lacks. Upgrade it.")
    values = np.full(len(names), np.nan)
    if molecule.GetNumAtoms() <= MAX_ATOMS:
        values[:] = [_value(functions[name], molecule) for name in names]
    values[~(np.abs(values) < 1e30)] = np.nan
    counts = _morgan().GetSparseCountFingerprint(molecule).GetNonzeroElements()
    return Description(
        values.astype(np.float32),
        np.array(list(counts), np.int64),
        np.array(list(counts.values()), np.float32),
    )


def _value(function: Callable[[Any], float], molecule: Any) -> float:
    try:
        return function(molecule)
    except (ArithmeticError, ValueError, RuntimeError):  # As for a molecule of hydrogen alone.
        return math.nan


def commonest(descriptions: Sequence[Description], most: int, privacy: Privacy) -> tuple[int, ...]:
    """Return the substructures that the most molecules have (Dablander et al., 2024).

    Unlike the bits of a folded fingerprint, each column then stands for just one. A rare one
    could give a compound away.
    """
    every = np.concatenate([description.substructures for description in descriptions])
    identifiers, keys, molecules = np.unique(every, return_inverse=True, return_counts=True)
    owners = np.repeat(np.arange(len(descriptions)), [len(d.substructures) for d in descriptions])
    usable = (molecules > 2) & privacy.shared(keys, len(identifiers), owners)
    ranked = np.argsort(-molecules, kind="stable")
    return tuple(sorted(identifiers[ranked[usable[ranked]][:most]].tolist()))


def measure(molecule: Any, names: Sequence[str], fingerprint: bool) -> dict[str, float]:
    """Return the descriptors by name, and a checksum of the substructures."""
    values, substructures, counts = describe(molecule, names)
    checksum = {"the fingerprint": float(substructures % 101 @ counts)} if fingerprint else {}
    return dict(zip(names, values.tolist(), strict=True)) | checksum


def as_row(description: Description, substructures: Array) -> Array:
    """Return the descriptors, and then the count of each of the sorted `substructures`."""
    counts = np.zeros(len(substructures), np.float32)
    known = np.isin(description.substructures, substructures, kind="sort")
    places = np.searchsorted(substructures, description.substructures[known])
    counts[places] = description.counts[known]
    return np.concatenate([description.descriptors, counts])
