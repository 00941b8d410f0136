"""Finds a linear model's weights, in float64.

    regress:   minimise  sum_i (w.f_i + b - y_i)^2       + l2 |w|^2
    classify:  minimise  sum_i cross_entropy(W f_i + b)  + l2 |W|^2 / 2

These are the objectives of scikit-learn's Ridge(alpha=l2) and LogisticRegression(C=1/l2).
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mltk.plugins import Classify, Job, MltkError, notice

from .model import Linear

MAX_CELLS = 500_000_000  # Of the matrix of features: 4 GB.
_MOST_STEPS = 1000


def solve(job: Job) -> None:
    model = job.model
    assert isinstance(model, Linear)
    width = model.layer.in_features
    if len(job.train) * width > MAX_CELLS:
        raise MltkError(
            f"{len(job.train):,} rows of {width:,} terms are over the limit of {MAX_CELLS:,} "
            "values. Lower --degree, drop columns, or train an mlp."
        )
    features = torch.empty(len(job.train), width, dtype=torch.float64, device=job.device)
    blocks = features.tensor_split(job.train.steps(4096))
    for block, batch in zip(blocks, job.train.batches(4096), strict=True):
        block.copy_(model.features(*batch.inputs))
    if model.products:  # Give each product a spread of one, so that the penalty is fair to all.
        products = features[:, -len(model.products) :]
        spreads = products.std(0, correction=0)
        model.spreads.copy_(spreads.where(spreads > 0, 1))
        products /= model.spreads
    mean = features.mean(0)
    features -= mean

    if isinstance(job.head, Classify):
        weight, bias = _logistic(features, job.train.target, job.head, job.options.l2)
    else:
        weight, bias = _ridge(features, job.train.target.double(), job.options.l2)
    model.layer.load_state_dict({"weight": weight, "bias": bias - weight @ mean})


def _whitening(gram: Tensor, l2: float) -> Tensor:
    """T with T' (gram + l2 I) T = I. Directions in which the data does not vary are left out."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > 1e-13 * values[-1]
    basis: Tensor = vectors[:, kept] / (values[kept] + l2).sqrt()
    return basis


def _ridge(features: Tensor, target: Tensor, l2: float) -> tuple[Tensor, Tensor]:
    basis = _whitening(features.T @ features, l2)
    weight = basis @ (basis.T @ (features.T @ target))
    return weight[None], target.mean()[None]


def _logistic(features: Tensor, target: Tensor, head: Classify, l2: float) -> tuple[Tensor, Tensor]:
    """L-BFGS, in whitened coordinates: it then takes tens of steps and not thousands."""
    count = len(features)
    basis = _whitening(features.T @ features / count, 10 * l2 / count)
    # Two classes have one free row of weights, as in the textbook and in scikit-learn.
    rows = 1 if head.outputs == 2 else head.outputs
    free = features.new_zeros(rows, basis.shape[1] + 1, requires_grad=True)
    class_weights = None if head.weights is None else features.new_tensor(head.weights)

    def unpacked() -> tuple[Tensor, Tensor]:
        full = torch.cat([torch.zeros_like(free), free]) if rows == 1 else free
        return full[:, :-1] @ basis.T, full[:, -1]

    def objective() -> Tensor:
        free.grad = None
        weight, bias = unpacked()
        misfit = cross_entropy(features @ weight.T + bias, target, class_weights, reduction="sum")
        loss = (misfit + l2 * weight.square().sum() / 2) / count
        loss.backward()
        return loss

    optimiser = torch.optim.LBFGS(
        [free],
        max_iter=_MOST_STEPS,
        tolerance_change=1e-13,
        history_size=30,
        line_search_fn="strong_wolfe",
    )
    optimiser.step(objective)
    if optimiser.state[free]["n_iter"] >= _MOST_STEPS:
        notice(f"The weights had not settled after {_MOST_STEPS} steps. A larger --l2 would help.")
    weight, bias = unpacked()
    return weight.detach(), bias.detach()
