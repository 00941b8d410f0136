"""Reduces the long vector of a text or a photo to a few numbers: scores and topics.

The scores are those of an L2-regularised linear model of the target, under any head's loss. The
topics are the leading singular vectors (latent semantic analysis), through which what a text is
about can interact with other columns.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from mltk.plugins import Array, Supervision, distinct_columns

Matrix = Any  # Of float32: numpy's, or scipy's sparse.

_TOPICS, _MOST_SCORES = 12, 256
_PATH = tuple(4.0**power for power in range(-1, 7))  # Values of scikit-learn's C.
_STEPS = 15  # Of L-BFGS for each, from where the one before ended.
_BIAS = 0.2  # The intercept's feature: about as large as the others' leading direction.


def projection_size(outputs: int) -> tuple[int, int]:
    """Return the most scores and topics for a head. With very many outputs, it has topics alone."""
    return (outputs, _TOPICS) if outputs <= _MOST_SCORES else (0, 8 * _TOPICS)


def fit_projection(
    features: Matrix, supervision: Supervision, rows_a_topic: int = 0
) -> tuple[Array, Array, list[str]]:
    """Return the projection, the rows' values with their scores out of fold, and column titles.

    Beside scores, there is at most one topic for each `rows_a_topic`.
    """
    scored, topics = projection_size(supervision.outputs)
    if scored and rows_a_topic:
        topics = min(topics, features.shape[0] // rows_a_topic)
    count = min(max(topics, 1), *features.shape)
    basis = randomized_svd(features, count, n_iter=2, random_state=0)[2][:topics].T
    values, titles = features @ basis, [f"topic {n + 1}" for n in range(basis.shape[1])]
    if not scored:
        return basis, values, titles
    coefficients, scores = _cross_fit(features, supervision)
    titles = [*(f"score {n + 1}" for n in range(scores.shape[1])), *titles]
    return np.hstack([coefficients, basis]), np.hstack([scores, values]), titles


def _cross_fit(features: Matrix, supervision: Supervision) -> tuple[Array, Array]:
    """Return the mean of the folds' coefficients, and each row's score from the fold without it.

    The folds are solved as one problem, so that a step reads the matrix once for all of them.
    Scores have no intercept; the penalty is the one with the least out-of-fold loss.
    """
    (rows, width), target = features.shape, torch.from_numpy(supervision.target)
    folds = torch.from_numpy(np.unique(supervision.folds, return_inverse=True)[1])
    count = int(folds.max()) + 1
    parameters = torch.zeros(width + 1, count * supervision.outputs)
    weights, bias = parameters[:-1], parameters[-1]
    mean = torch.from_numpy(np.asarray(features.mean(0), np.float32).ravel())

    def predict() -> Tensor:  # -> [rows, folds, outputs]
        # Centred features take L-BFGS far fewer steps, and this keeps the matrix sparse.
        centred = torch.from_numpy(features @ weights.numpy()) - mean @ weights
        return (centred + _BIAS * bias).view(rows, count, -1)

    def objective(penalty: float) -> Tensor:
        outputs = predict().requires_grad_()
        losses = [
            supervision.loss(outputs[folds != n, n], target[folds != n]) for n in range(count)
        ]
        loss = torch.stack(losses).sum() * rows
        slope = torch.autograd.grad(loss, outputs)[0].flatten(1)
        gradient = torch.from_numpy(features.T @ slope.numpy()) - mean[:, None] * slope.sum(0)
        parameters.grad = torch.cat(
            [gradient + penalty * weights, _BIAS * slope.sum(0, keepdim=True)]
        )
        total: Tensor = loss.detach() + penalty * weights.square().sum() / 2
        return total

    least, best = math.inf, (weights, torch.zeros(0))
    for c in _PATH:
        optimizer = torch.optim.LBFGS(
            [parameters], max_iter=_STEPS, history_size=5, line_search_fn="strong_wolfe"
        )
        optimizer.step(functools.partial(objective, 1 / c))
        held = predict()[torch.arange(rows), folds]
        if (loss := float(supervision.loss(held, target))) >= least:
            break
        least, best = loss, (weights.view(width, count, -1).mean(1), held)
    coefficients, scores = (values.numpy() for values in best)
    scores = scores - scores.mean(0) + mean.numpy() @ coefficients
    kept = distinct_columns(scores)
    return coefficients[:, kept], scores[:, kept]
