"""A quick model, scored under one split after another, to see which of them differ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.io.categories import identities
from mltk.core.io.numbers import read_numbers
from mltk.core.onnx.ports import Array
from mltk.core.scoring.uncertainty import clustered_error
from mltk.core.training.split import dealt

ROWS = 4000
_FOLDS, _TREES, _TRIED, _CLASSES = 4, 16, 16, 12
# A stricter split is worse if the squared error rises by one of these shares of itself and of the
# target's variance, or if a weak correlation with the target falls by so much.
_MARGINS, _CORRELATION = ((0.1, 0.02), (0.3, 0.005)), 0.1
_SURE = 2.0  # Standard errors. To miss a leak is worse than to be needlessly strict.


def target_matrix(examples: Examples, task: Task) -> Array:
    """Return `[examples, columns]`: each target that is a number, and indicators of classes."""
    blocks = []
    for part in task.parts or [task]:
        column = examples.table[str(part.target)]
        if part.target_type == "continuous":
            values = read_numbers(column).values
            known = values[~np.isnan(values)]  # If there are none, the head will say why.
            low, middle, high = np.quantile(known if len(known) else 0, [0.005, 0.5, 0.995])
            block = np.nan_to_num(values, nan=middle).clip(low, high)[:, None]
        else:
            codes = identities(column)
            block = codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_CLASSES]
        blocks.append(_standardised(block))
    return np.hstack(blocks)


@dataclass(frozen=True)
class QuickModel:
    """Extremely randomised trees, which learn by heart whatever a split lets them.

    Each method gives predictions of the `target`, with NaN in the rows that it did not score.
    """

    features: Array
    target: Array
    twins: Array
    keys: Mapping[str, Array]  # The codes of some columns, whose target means are features too.
    times: Array | None  # With them, so is the target of a key's row that is nearest in time.
    classes: bool  # Whether the target is one column of classes.

    def out_of_fold(self, groups: Array) -> Array:
        folds = dealt(groups, _FOLDS, np.random.default_rng(0))
        predicted = np.full(self.target.shape, np.nan)
        for fold in np.unique(folds):
            predicted[folds == fold] = self.held_out(folds != fold, folds == fold)[folds == fold]
        return predicted

    def held_out(self, train: Array, valid: Array) -> Array:
        from sklearn.ensemble import ExtraTreesRegressor

        predicted = np.full(self.target.shape, np.nan)
        train = train & ~np.isin(self.twins, self.twins[valid])
        if train.sum() >= 10 and valid.any():
            means = (self._target_means(codes, train) for codes in self.keys.values())
            nearest = (self._nearest_targets(codes, train) for codes in self.keys.values())
            features = np.hstack([self.features, *means, *nearest])
            tried = min(features.shape[1], _TRIED)
            trees = ExtraTreesRegressor(
                _TREES, min_samples_leaf=3, max_features=tried, random_state=0
            )
            trees.fit(features[train], self.target[train].squeeze())
            predicted[valid] = trees.predict(features[valid]).reshape(valid.sum(), -1)
        return predicted

    def _target_means(self, codes: Array, train: Array) -> Array:
        """Return, for each row, the mean target of training rows with its code, but its twins."""
        known = np.column_stack([self.target, np.ones(len(train))]) * train[:, None]
        own = np.unique(codes * (1 + self.twins.max()) + self.twins, return_inverse=True)[1]
        sums = np.array([np.bincount(codes, y)[codes] - np.bincount(own, y)[own] for y in known.T])
        return np.asarray(sums[:-1] / (sums[-1] + 1)).T

    def _nearest_targets(self, codes: Array, train: Array) -> Array:
        """Return the target of the training row with each row's code that is nearest in time."""
        if self.times is None:
            return self.target[:, :0]
        order, places = np.lexsort((self.times, codes)), np.arange(len(codes))
        known = np.flatnonzero(train[order])
        sides = np.searchsorted(known, places) - 1, np.searchsorted(known, places, "right")
        others = order[known[np.clip(sides, 0, len(known) - 1)]]  # [2, rows]: before, and after.
        usable = (codes[others] == codes[order]) & (self.twins[others] != self.twins[order])
        lags = np.where(usable, np.abs(self.times[others] - self.times[order]), np.inf)
        nearest = self.target[others[lags.argmin(0), places]] * usable.any(0)[:, None]
        return np.take(nearest, np.argsort(order), axis=0)

    def is_clearly_worse(self, strict: Array, loose: Array, units: Array | None) -> bool:
        """Compare on the rows that both scored. The rows of one of the `units` err together.

        With no `units`, other evidence has ruled chance out, and only the size counts.
        """
        rows = ~np.isnan(strict + loose)[:, 0]
        if rows.sum() < 10:
            return False

        def is_above(changes: Array, margin: float) -> bool:
            error = 0 if units is None else clustered_error(changes, units[rows])
            return bool(changes.mean() > max(margin, _SURE * error))

        before, after = (np.square(p - self.target)[rows].sum(1) for p in (loose, strict))
        margin = min(max(share * before.mean(), least) for share, least in _MARGINS)
        if is_above(after - before, margin):
            return True
        # With a weak signal, the error need hardly rise for all that was learnt to be lost.
        truth, old, new = (_standardised(each[rows]) for each in (self.target, loose, strict))
        weak = 0 < (old * truth).sum(1).mean() < 0.5
        return bool(weak) and is_above(((old - new) * truth).sum(1), _CORRELATION)

    def scores(self, loose: Array, strict: Array) -> tuple[str, list[float]]:
        """Return a metric's name, and its value for each on the rows that both scored."""
        from sklearn.metrics import roc_auc_score

        rows = ~np.isnan(strict + loose)[:, 0]
        target, both = self.target[rows], (loose[rows], strict[rows])
        if not self.classes:  # Against the variance of all the rows, which is 1 for each target.
            total = np.square(self.target).sum(1).mean() or 1
            return "R²", [1 - np.square(p - target).sum(1).mean() / total for p in both]
        if target.shape[1] == 2 and np.ptp(target[:, 0]):
            return "AUC", [roc_auc_score(target[:, 0] > 0, p[:, 0]) for p in both]
        zero = self.target.min(0)  # Each column is an indicator less its mean.
        truth = np.where((target > zero).any(1), (target - zero).argmax(1), -1)
        return "accuracy", [np.mean((p - zero).argmax(1) == truth) for p in both]


def _standardised(values: Array) -> Array:
    centred = values - values.mean(0)
    return np.asarray(centred / (np.sqrt(np.square(centred).sum(1).mean()) or 1))
