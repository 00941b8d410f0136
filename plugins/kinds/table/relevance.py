"""Whether some features help: a quick model is cross-validated with them, and without."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from mltk.plugins import Array, Supervision, evenly_spaced

_ROWS, _COLUMNS, _OUTPUTS = 6000, 200, 16
_TREES = 60


class Gain(NamedTuple):
    share: float  # Of the squared error, which the features take away.
    sureness: float  # That, in standard errors.


class Judge:
    """Judges features that would stand beside `supervision.beside`, and any that are `known`."""

    def __init__(self, supervision: Supervision, *known: Array) -> None:
        self._rows = rows = evenly_spaced(len(supervision.target), _ROWS)
        target = supervision.unskewed.residuals[rows]
        self._target = target[:, np.argsort(-target.std(0), kind="stable")[:_OUTPUTS]]
        self._folds = supervision.folds[rows]
        beside = () if supervision.beside is None else (supervision.beside,)
        base = np.hstack([np.zeros((len(rows), 1)), *(part[rows] for part in (*beside, *known))])
        self._base = base[:, evenly_spaced(base.shape[1], _COLUMNS)]
        self._errors = self._errors_of(self._base)

    def gain(self, features: Array) -> Gain:
        falls = self._errors - self._errors_of(np.hstack([self._base, features[self._rows]]))
        error = falls.std() / np.sqrt(len(falls))
        return Gain(falls.mean() / (self._errors.mean() or 1), falls.mean() / (error or 1))

    def _errors_of(self, features: Array) -> Array:
        predicted = np.zeros_like(self._target)
        for fold in np.unique(self._folds):
            if (held := self._folds == fold).all():
                continue
            trees = ExtraTreesRegressor(
                _TREES, min_samples_leaf=3, max_features=0.5, random_state=0
            )
            target = self._target[~held]
            trees.fit(features[~held], target[:, 0] if target.shape[1] == 1 else target)
            predicted[held] = trees.predict(features[held]).reshape(held.sum(), -1)
        errors: Array = np.square(predicted - self._target).sum(1)
        return errors
