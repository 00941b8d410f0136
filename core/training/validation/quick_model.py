"""A quick model, scored under one split after another, to see which of them differ."""

from dataclasses import dataclass

import numpy as np

from mltk.core.contract.task import Task
from mltk.core.data.kinds.base import Examples
from mltk.core.data.readers.numbers import read_numbers
from mltk.core.onnx.ports import Array
from mltk.core.training.split import identities

ROWS = 4000
_FOLDS, _TREES, _CLASSES = 4, 16, 12
_CLEARLY = 0.1  # The share by which a stricter split must raise the squared error,
_LEAST = 0.01  # the share of the target's variance that this must come to,
_SURE = 2.5  # and the standard errors.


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
            tried = int(np.clip(self.features.shape[1] // 2 + 1, 1, 16))
            trees = ExtraTreesRegressor(
                _TREES, min_samples_leaf=2, max_features=tried, random_state=0
            )
            trees.fit(self.features[train], self.target[train].squeeze())
            predicted[valid] = trees.predict(self.features[valid]).reshape(valid.sum(), -1)
        return predicted

    def is_clearly_worse(self, strict: Array, loose: Array, units: Array) -> bool:
        """Compare on the rows that both scored. The rows of one of the `units` err together."""
        rows = ~np.isnan(strict + loose)[:, 0]
        if rows.sum() < 10:
            return False
        before, after = (np.square(p - self.target)[rows].sum(1) for p in (loose, strict))
        rises, codes = after - before, np.unique(units[rows], return_inverse=True)[1]
        error = np.sqrt(np.square(np.bincount(codes, rises - rises.mean())).sum()) / len(rises)
        # With a weak signal, the error need hardly rise for most of what was learnt to be lost.
        learnt = np.square(self.target[rows]).sum(1).mean() - before.mean()
        margin = _CLEARLY * (min(before.mean(), 3 * learnt) if learnt > 0.05 else before.mean())
        return bool(rises.mean() > max(margin, _LEAST, _SURE * error))

    def scores(self, loose: Array, strict: Array) -> tuple[str, float, float]:
        """Return a metric's name, and its value for each on the rows that both scored."""
        from sklearn.metrics import r2_score, roc_auc_score

        rows = ~np.isnan(strict + loose)[:, 0]
        target, both = self.target[rows], (loose[rows], strict[rows])
        if not self.classes:
            name, values = (
                "R²",
                [r2_score(target, p, multioutput="variance_weighted") for p in both],
            )
        elif target.shape[1] == 2 and np.ptp(target[:, 0]):
            name, values = "AUC", [roc_auc_score(target[:, 0] > 0, p[:, 0]) for p in both]
        else:  # Each column is an indicator less its mean, so its least value stands for 0.
            zero = self.target.min(0)
            truth = np.where((target > zero).any(1), (target - zero).argmax(1), -1)
            name, values = "accuracy", [np.mean((p - zero).argmax(1) == truth) for p in both]
        return name, round(float(values[0]), 3), round(float(values[1]), 3)
