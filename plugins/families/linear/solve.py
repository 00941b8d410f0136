"""Finds a linear model's weights, in float64.

    regress:   minimise  sum_i (w.f_i + b - y_i)^2       + l2 |w|^2
    classify:  minimise  sum_i cross_entropy(W f_i + b)  + l2 |W|^2 / 2

These are the objectives of scikit-learn's Ridge(alpha=l2) and LogisticRegression(C=1/l2). Any other
head's losses take the place of the cross-entropy. With `--weight`, each term of a sum is weighted.
"""

import itertools

import torch
from torch import Tensor

from mltk.plugins import Classify, Head, Job, MltkError, Regress, as_counts, minimise, notice

from .model import Linear

MAX_CELLS = 500_000_000  # The limit on the matrix of features, which is then 4 GB.
_MAX_STEPS = 1000
# The least that a step must lower the mean loss. With so many rows times outputs, the further
# digits would take most of the time, and chance in the data is far larger than they are.
_EXACT, _CLOSE, _MANY_OUTPUTS = 1e-13, 1e-5, 200_000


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
    head, target, given = job.head.split_weights(job.train.target)
    counts = features.new_ones(len(features)) if given is None else as_counts(given.double())
    mean = counts @ features / counts.sum()
    features -= mean
    if model.products:  # Give each product a spread of one, so that the penalty is fair to all.
        products = features[:, -len(model.products) :]
        spreads = (counts @ products.square() / counts.sum()).sqrt()
        model.spreads.copy_(spreads.where(spreads > 1e-12, 1))
        products /= model.spreads
        mean[-len(model.products) :] /= model.spreads

    fit = _ridge if type(head) is Regress else _descend
    target = target.double() if target.is_floating_point() else target
    weight, bias = fit(features, target, counts, head, job.options.l2)
    model.layer.load_state_dict({"weight": weight, "bias": bias - weight @ mean})


def _whitening(gram: Tensor, l2: float) -> Tensor:
    """Return T with T' (gram + l2 I) T = I, without directions in which the data is constant."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > 1e-13 * values[-1]
    basis: Tensor = vectors[:, kept] / (values[kept] + l2).sqrt()
    return basis


def _gram(features: Tensor, counts: Tensor) -> Tensor:
    blocks = zip(features.split(4096), counts.split(4096), strict=True)
    return sum(((f.T * c) @ f for f, c in blocks), features.new_zeros(()))


def _ridge(
    features: Tensor, target: Tensor, counts: Tensor, head: Head, l2: float
) -> tuple[Tensor, Tensor]:
    basis = _whitening(_gram(features, counts), l2)
    weight = basis @ (basis.T @ (features.T @ (counts * target)))
    return weight[None], (counts @ target / counts.sum())[None]


def _descend(
    features: Tensor, target: Tensor, counts: Tensor, head: Head, l2: float
) -> tuple[Tensor, Tensor]:
    """Fit by L-BFGS in whitened coordinates, where it takes tens of steps and not thousands."""
    count = float(counts.sum())
    basis = _whitening(_gram(features, counts) / count, 10 * l2 / count)
    # Two classes have one free row of weights, as in the textbook and in scikit-learn.
    anchored = type(head) is Classify and head.outputs == 2
    rows = 1 if anchored else head.outputs
    counts = counts * head.layout.class_weights(target)

    def unpacked(parameters: Tensor) -> tuple[Tensor, Tensor]:
        full = parameters.view(rows, -1) * scales
        full = torch.cat([torch.zeros_like(full), full]) if anchored else full
        return full[:, :-1] @ basis.T, full[:, -1]

    evaluations = itertools.count()

    def objective(parameters: Tensor) -> Tensor:
        next(evaluations)
        weight, bias = unpacked(parameters)
        nll = counts @ head.losses(torch.addmm(bias, features, weight.T), target)
        loss: Tensor = (nll + l2 * weight.square().sum() / 2) / count
        return loss

    # A rare label's loss is flat, so its weights take longer steps.
    outputs = features.new_zeros(len(features), head.outputs, requires_grad=True)
    [slopes] = torch.autograd.grad(head.losses(outputs, target).sum(), outputs)
    scales = (((counts @ slopes.square())[-rows:, None] + l2) / count + 1e-6).rsqrt()
    tolerance = _EXACT if len(features) * rows < _MANY_OUTPUTS else _CLOSE
    start = features.new_zeros(rows * (basis.shape[1] + 1))
    solution = minimise(objective, start, tolerance=tolerance, steps=_MAX_STEPS)
    if next(evaluations) > _MAX_STEPS:
        notice(f"The weights had not settled after {_MAX_STEPS} steps. A larger --l2 would help.")
    return unpacked(solution)
