"""Hashes of examples' inputs, by which twins are found."""

import numpy as np
import pandas as pd

from mltk.core.onnx.ports import Array

NO_TWINS = 0  # The fingerprint of an example that is nobody's twin.


def first_equal(fingerprints: Array) -> Array:
    """Return the position of the first example that has each one's fingerprint."""
    _, first, places = np.unique(fingerprints, return_index=True, return_inverse=True)
    return np.where(fingerprints == NO_TWINS, np.arange(len(places)), first[places])


def connected(count: int, *links: Array) -> Array:
    """Return the first position in each one's component. A link gives each position a partner."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.tile(np.arange(count), len(links)), np.concatenate(links)
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return first_equal(1 + connected_components(graph, directed=False)[1])


def hashed(values: Array) -> Array:
    """Return a hash of each number or string, which is the same in every process."""
    if values.dtype.kind == "f":  # Adding 0 turns -0 into 0, and NaN has many bit patterns.
        values = np.where(np.isnan(values), np.inf, values.astype(float) + 0.0)
    return np.asarray(pd.util.hash_array(values, categorize=False))
