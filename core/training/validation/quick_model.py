"""A quick model, scored under one split after another, to see which of them differ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mltk.core.contract.task import Task
from mltk.core.data.kinds.base import Examples
from mltk.core.data.readers.numbers import read_numbers
from mltk.core.onnx.ports import Array
from mltk.core.training.split import identities

ROWS = 4000
_FOLDS, _TREES, _TRIED, _CLASSES = 4, 16, 16, 12
_CLEARLY = 0.1  # The share by which a stricter split must raise the squared error,
_LEAST = 0.01  # the share of the target's variance that this must come to,
_SURE = 2.0  # and the standard errors. To miss a leak is worse than to be needlessly strict.


def target_matrix(examples: Examples, task: Task) -> Array:
    """Return `[examples, columns]`: each target that is a number, and indicators of classes."""
    blocks = []
    for part in task.parts or [task]:
        column = examples.table[str(part.target)]
        if part.target_type == "continuous":
            values = read_numbers(column).values
            low, middle, high = np.nanquantile(values, [0.005, 0.5, 0.995])
            block = np.nan_to_num(values, nan=middle).clip(low, high)[:, None]
        else:
            codes = identities(column)
            block = codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_CLASSES]
        centred = block - block.mean(0)
        blocks.append(centred / (np.sqrt(np.square(centred).sum(1).mean()) or 1))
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
    classes: bool  # Whether the target is one column of classes.

    def out_of_fold(self, groups: Array) -> Array:
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        ranks = np.argsort(np.lexsort((np.random.default_rng(0).random(len(sizes)), -sizes)))
        folds, predicted = (ranks % _FOLDS)[codes], np.full(self.target.shape, np.nan)
        for fold in np.unique(folds):
            predicted[folds == fold] = self.held_out(folds != fold, folds == fold)[folds == fold]
        return predicted

    def held_out(self, train: Array, valid: Array) -> Array:
        from sklearn.ensemble import ExtraTreesRegressor

        predicted = np.full(self.target.shape, np.nan)
        train = train & ~np.isin(self.twins, self.twins[valid])
        if train.sum() >= 10 and valid.any():
            means = (self._target_means(codes, train) for codes in self.keys.values())
            features = np.hstack([self.features, *means])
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
        own = np.unique(np.column_stack([codes, self.twins]), axis=0, return_inverse=True)[
            1
        ].ravel()
        sums = np.array([np.bincount(codes, y)[codes] - np.bincount(own, y)[own] for y in known.T])
        return np.asarray(sums[:-1] / (sums[-1] + 1)).T

    def is_clearly_worse(self, strict: Array, loose: Array, units: Array | None) -> bool:
        """Compare on the rows that both scored. The rows of one of the `units` err together.

        With no `units`, other evidence has ruled chance out, and only the size counts.
        """
        rows = ~np.isnan(strict + loose)[:, 0]
        if rows.sum() < 10:
            return False
        before, after = (np.square(p - self.target)[rows].sum(1) for p in (loose, strict))
        rises, error = after - before, 0.0
        if units is not None:
            sums = np.bincount(units[rows], rises - rises.mean())
            error = np.sqrt(np.square(sums).sum()) / len(rises)
        # With a weak signal, the error need hardly rise for most of what was learnt to be lost.
        learnt = np.square(self.target[rows]).sum(1).mean() - before.mean()
        margin = _CLEARLY * (min(before.mean(), 3 * learnt) if learnt > 0.05 else before.mean())
        return bool(rises.mean() > max(margin, _LEAST, _SURE * error))

    def score(self, predicted: Array) -> tuple[str, float]:
        """Return a metric's name, and its value on the rows that were scored."""
        from sklearn.metrics import r2_score, roc_auc_score

        rows = ~np.isnan(predicted[:, 0])
        target, given = self.target[rows], predicted[rows]
        if not self.classes:
            return "R²", float(r2_score(target, given, multioutput="variance_weighted"))
        if target.shape[1] == 2:
            both = np.ptp(target[:, 0])
            return "AUC", float(roc_auc_score(target[:, 0] > 0, given[:, 0])) if both else 0.5
        zero = self.target.min(0)  # Each column is an indicator less its mean.
        truth = np.where((target > zero).any(1), (target - zero).argmax(1), -1)
        return "accuracy", float(np.mean((given - zero).argmax(1) == truth))
