"""Reduces the long vector of a text or a photo to a few numbers: scores and topics.

The scores are those of an L2-regularised linear model of the target, under any head's loss. The
topics are the leading singular vectors (latent semantic analysis), through which what a text is
about can interact with other columns.
"""

import math

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from mltk.plugins import Array, Supervision, distinct_columns
from mltk.plugins.kinds.table.penalised import Matrix, PenalisedModel

_TOPICS, _MOST_SCORES = 12, 256
_PATH = tuple(4.0**power for power in range(-1, 7))  # Values of scikit-learn's C.
_JUDGES = 2000  # Held-out rows that are enough to choose the penalty.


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

    Scores have no intercept. The penalty is the one with the least loss on the first folds.
    """
    rows, target = features.shape[0], torch.from_numpy(supervision.target)
    held = [supervision.folds == fold for fold in np.unique(supervision.folds)]

    def without(own: Array) -> PenalisedModel:
        learnt = target[torch.from_numpy(~own)]
        return PenalisedModel(
            features[~own], lambda y: rows * supervision.loss(y, learnt), supervision.outputs
        )

    def solved(model: PenalisedModel, own: Array, c: float) -> tuple[Tensor, Tensor]:
        model.fit(1 / c)
        return model.weights.clone(), model.predict(features[own])

    first = held[: 1 + np.searchsorted(np.cumsum([own.sum() for own in held]), _JUDGES)]
    places = np.concatenate([np.flatnonzero(own) for own in held])
    models, least, chosen, best = list(map(without, first)), math.inf, _PATH[0], []
    for c in _PATH:
        tried = [solved(model, own, c) for model, own in zip(models, first, strict=True)]
        outputs = torch.cat([own for _, own in tried])
        if (loss := float(supervision.loss(outputs, target[places[: len(outputs)]]))) >= least:
            break
        least, chosen, best = loss, c, tried
    del models
    best += [solved(without(own), own, chosen) for own in held[len(best) :]]
    coefficients = torch.stack([weights for weights, _ in best]).mean(0).numpy()
    scores = torch.cat([own for _, own in best]).numpy()[np.argsort(places)]
    scores = scores - scores.mean(0) + np.asarray(features.mean(0)).ravel() @ coefficients
    kept = distinct_columns(scores)
    return coefficients[:, kept], scores[:, kept]
