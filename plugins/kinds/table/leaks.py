"""Finds columns that all but give the target away."""

from collections.abc import Iterator

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mltk.plugins import Array

_ROWS = 4000
_MAX_ERROR = 0.02  # As a share of a constant prediction's error.


def find_leaks(columns: Array, target: Array) -> Iterator[int]:
    """Yield the columns from which alone a decision tree predicts held-out rows."""
    rows = np.random.default_rng(0).permutation(len(target))[:_ROWS]
    if len(rows) < 30:
        return
    train, test = rows[::2], rows[1::2]
    classes = target.dtype.kind == "i"

    def error(output: Array) -> float:
        return float(np.mean(output != target[test] if classes else (output - target[test]) ** 2))

    baseline = error(np.asarray(np.bincount(target).argmax() if classes else target.mean()))
    if classes and baseline * len(test) < 5:
        return
    min_distinct = min(3, len(np.unique(target)))
    tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(random_state=0)
    for position in range(columns.shape[1]):
        # A tree takes milliseconds. It fails anyway unless neighbours in this column agree.
        ranked = target[rows[np.argsort(columns[rows, position])]]
        steps = ranked[1:] != ranked[:-1] if classes else np.diff(ranked) ** 2
        if steps.mean() > baseline / 2:
            continue
        values = columns[:, [position]]
        if len(np.unique(values[rows])) < min_distinct:  # Saves a tree a word, in a bag of words.
            continue
        predicted = tree.fit(values[train], target[train]).predict(values[test])
        if error(predicted) < _MAX_ERROR * baseline:
            yield position
