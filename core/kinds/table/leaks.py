"""Finds columns that all but give the target away."""

from collections.abc import Iterator

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mltk.core.tensors import Array

_ROWS = 4000
_ERROR_LEFT = 0.02  # Of the error of always giving the same answer.


def giveaways(columns: Array, target: Array) -> Iterator[int]:
    """The columns from which alone a tree predicts half the rows, having seen the other half."""
    rows = np.random.default_rng(0).permutation(len(target))[:_ROWS]
    if len(rows) < 30:
        return
    seen, held = rows[::2], rows[1::2]
    classes = target.dtype.kind == "i"

    def error(guess: Array) -> float:
        return float(np.mean(guess != target[held] if classes else (guess - target[held]) ** 2))

    trivial = error(np.asarray(np.bincount(target).argmax() if classes else target.mean()))
    if classes and trivial * len(held) < 5:
        return
    needed = min(3, len(np.unique(target)))
    tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(random_state=0)
    for position in range(columns.shape[1]):
        values = columns[:, [position]]
        if len(np.unique(values[rows])) < needed:  # Saves a tree for each column of a bag of words.
            continue
        guess = tree.fit(values[seen], target[seen]).predict(values[held])
        if error(guess) < _ERROR_LEFT * trivial:
            yield position
