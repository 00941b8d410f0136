"""Grows extremely randomised trees (Geurts et al., 2006) on each fold, under any head's loss.

The trees learn the residuals of the best constant answer: the target, less its mean. A link of a
few weights, fitted on the out-of-fold means, then turns their mean into the head's outputs.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from mltk.plugins import Dataset, Job, as_counts, inform, minimise, notice

from ..trees.model import matrix_of
from ..trees.objectives import best_constant
from .model import Forest, Link

_TREES_A_STEP = 8  # Between looks at the clock.
_MOST_VALUES = 2**22  # In all the leaves. With many outputs, a tree has fewer of those.
_ROWS_A_LEAF = 50  # Of a larger table, each tree draws so many rows for each leaf that it may have.


@dataclass(frozen=True)
class _Fold:
    estimator: Any
    matrix: Any
    residuals: Tensor
    counts: Any

    def grow(self, trees: int) -> None:
        target = self.residuals.squeeze(1).numpy()
        self.estimator.set_params(n_estimators=trees).fit(self.matrix, target, self.counts)


def grow(job: Job) -> None:
    """Fit `job.model`, and log the outputs for the validation rows."""
    model, began = job.model, time.monotonic()
    assert isinstance(model, Forest)
    if job.warm_start:
        notice("Of the run given to --from, only the preprocessor is kept. The trees are new.")
    constant, pairs = best_constant(job.head, job.train.target.cpu()), job.folds()
    folds = [_fold(job, train, constant, len(pairs), n) for n, (train, _) in enumerate(pairs)]
    for grown in range(0, job.options.trees, _TREES_A_STEP):
        if grown and time.monotonic() - began > job.max_time:
            job.out_of_time(f"Stopped at --max-time, after {grown:,} trees for each fold.")
            break
        for fold in folds:
            fold.grow(min(job.options.trees, grown + _TREES_A_STEP))
    _store(model.cpu(), [fold.estimator.estimators_ for fold in folds])
    predicted = (f.estimator.predict(matrix_of(v)) for f, (_, v) in zip(folds, pairs, strict=True))
    means = torch.cat([torch.tensor(each).float().view(len(each), -1) for each in predicted])
    used = model.link.cover(_residuals(job, job.train, constant))
    if not job.refitting:
        job.choices["weights"] = _link_weights(model.link, used, job, means, constant)
    model.link.set(job.choices["weights"] * used, constant)
    with torch.no_grad():
        job.valid_outputs(outputs := model.link(means))
        loss = float(job.head.loss(outputs, job.valid.target.cpu()))
    model.to(job.device)
    job.log({"valid_loss": loss, "seconds": time.monotonic() - began})
    inform(f"Grew {model.roots.numel():,} trees, with validation loss {loss:.4f}.")


def _residuals(job: Job, rows: Dataset, constant: Tensor) -> Tensor:  # -> [rows, outputs]
    head, target, _ = job.head.split_weights(rows.target.cpu())
    outputs = constant.repeat(len(target), 1).requires_grad_()
    return -torch.autograd.grad(head.loss(outputs, target) * len(target), outputs)[0]


def _fold(job: Job, train: Dataset, constant: Tensor, among: int, number: int) -> _Fold:
    options, weights = job.options, job.head.split_weights(train.target.cpu())[2]
    leaves = min(options.leaves, max(2, _MOST_VALUES // (among * options.trees * len(constant))))
    estimator = ExtraTreesRegressor(
        max_leaf_nodes=leaves,
        min_samples_leaf=options.min_leaf,
        max_features=options.column_fraction,
        warm_start=True,
        n_jobs=torch.get_num_threads(),
        random_state=(job.seed + number) % 2**32,
    )
    if len(train) > (drawn := _ROWS_A_LEAF * options.leaves):
        estimator.set_params(bootstrap=True, max_samples=drawn)
    counts = None if weights is None else as_counts(weights).numpy()
    return _Fold(estimator, matrix_of(train), _residuals(job, train, constant), counts)


def _store(model: Forest, folds: list[list[Any]]) -> None:
    """Put scikit-learn's trees end to end, with the splits and the leaves numbered apart."""
    roots, columns, thresholds, children, values = [], [], [], [], []
    splits = leaves = 0
    for tree in (estimator.tree_ for fold in folds for estimator in fold):
        is_leaf = tree.children_left < 0
        numbers = np.where(
            is_leaf, ~(is_leaf.cumsum() - 1 + leaves), (~is_leaf).cumsum() - 1 + splits
        )
        # A tree that is one leaf gets a split, both of whose children are that leaf.
        inner = np.flatnonzero(~is_leaf) if tree.node_count > 1 else np.zeros(1, int)
        roots.append(splits)
        columns.append(tree.feature[inner].clip(0))
        thresholds.append(tree.threshold[inner])
        children.append(numbers[np.column_stack([tree.children_left, tree.children_right])[inner]])
        values.append(tree.value[is_leaf, :, 0])
        splits, leaves = splits + len(inner), leaves + int(is_leaf.sum())
    model.roots = torch.tensor(roots).int().view(len(folds), -1)
    model.columns, model.branches = (
        torch.tensor(np.concatenate(v)).int() for v in (columns, children)
    )
    model.thresholds, model.values = (
        torch.tensor(np.concatenate(v)).float() for v in (thresholds, values)
    )


def _link_weights(link: Link, used: Tensor, job: Job, means: Tensor, constant: Tensor) -> Tensor:
    """Fit three weights, for each output or, if the target is one column, for all.

    There is no intercept, which on the latest rows would learn a trend and flatter the score.
    """
    target, terms = job.valid.target.cpu(), (link.terms(means) - link.terms(0 * means[:1])) * used
    shape = (3, 1 if job.head.split_weights(target)[1].ndim == 1 else len(constant))
    spreads = terms.square().mean((0, 2))[:, None].sqrt() + 1e-3

    def loss(values: Tensor) -> Tensor:
        outputs = constant + (terms * values.view(shape) / spreads).sum(1)
        penalty = values.square().sum() / (20 * len(target))  # Classes may be told apart wholly.
        return job.head.loss(outputs, target) + penalty

    return minimise(loss, torch.zeros(shape[0] * shape[1])).view(shape) / spreads
