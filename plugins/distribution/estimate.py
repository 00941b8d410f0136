"""Expectation maximisation (Dempster et al., 1977). What is hidden: the component, and the gaps."""

import warnings
from collections.abc import Iterator

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from mltk.plugins import Job, MltkError, notice

from .model import Mixture

_ROUNDS, _SETTLED = 200, 1e-5  # The gain in a row's log-likelihood that ends the rounds.
_UNSEEN = 0.01  # Added to every count, so that a new category is strange and not impossible.
_FLOOR = {True: 1e-6, False: 1e-4}  # Added to variances, by whether there is one component.
_NUMBERS = 2**22  # In a block of rows.


def estimate(job: Job) -> None:
    model = job.model
    assert isinstance(model, Mixture)
    count, size = model.means.shape
    if count > len(job.train):
        raise MltkError(f"--components {count} is more than the {len(job.train)} training rows.")
    rows = max(2, _NUMBERS // (count * (size + len(model.gaps) ** 2 + 1) + model.levels.width))
    model.double()

    def blocks() -> Iterator[tuple[Tensor, ...]]:
        for numbers, categories in (batch.inputs for batch in job.train.batches(rows)):
            yield numbers.double(), *model.levels(numbers.double(), categories)

    clusters, before = _clusters(job, model) if count > 1 else None, -torch.inf
    for number in range(_ROUNDS):
        totals, likelihood = [torch.zeros((), dtype=torch.float64)] * 4, 0.0
        for numbers, hot, there in blocks():
            joint = model.joint(numbers, hot, there)
            shares, likelihood = joint.softmax(1), likelihood + float(joint.logsumexp(1).sum())
            if clusters is not None and not number:
                nearest = torch.cdist(torch.cat([numbers, hot], 1), clusters).argmin(1)
                shares = torch.nn.functional.one_hot(nearest, count).double()
            sums = _expected(model, shares, numbers, hot, there)
            totals = [total + part for total, part in zip(totals, sums, strict=True)]
        _maximise(model, *totals)
        if number > 1 and likelihood - before < _SETTLED * len(job.train):
            break
        before = likelihood
    else:
        notice(f"The fit was still improving a little after {_ROUNDS} rounds.")
    model.float()


def _clusters(job: Job, model: Mixture) -> Tensor:
    numbers, categories = job.train.batch(torch.randperm(len(job.train))[:10_000]).inputs
    points = torch.cat([numbers, model.levels(numbers.double(), categories)[0]], 1)
    with warnings.catch_warnings(action="ignore"):  # About fewer different rows than clusters.
        means = KMeans(len(model.means), n_init=4, random_state=job.seed).fit(points.cpu().numpy())
    return points.new_tensor(means.cluster_centers_)


def _expected(
    model: Mixture, shares: Tensor, numbers: Tensor, hot: Tensor, there: Tensor
) -> tuple[Tensor, ...]:
    """For each component: the rows' weight, and the sums of r, r r^T and the levels; r = x - mu."""
    residuals, gaps = (numbers - model.means[:, None]) * there, model.gaps  # [K, B, N]
    scatter = torch.zeros_like(model.roots)
    if len(gaps):  # A missing number has a mean and a covariance, given the rest of its row.
        missing, columns = 1 - there[:, gaps], model.whitening[..., gaps]
        both = missing[:, :, None] * missing[:, None]
        unsure = (
            (columns.mT @ columns)[:, None] * both + (1 - missing).diag_embed()
        ).inverse() * both
        residuals[..., gaps] -= (unsure @ (residuals @ model.whitening.mT @ columns)[..., None])[
            ..., 0
        ]
        scatter[:, gaps[:, None], gaps] = torch.einsum("bk,kbij->kij", shares, unsure)
    weighted = residuals * shares.T[..., None]
    return shares.sum(0), weighted.sum(1), scatter + weighted.mT @ residuals, shares.T @ hot


def _maximise(
    model: Mixture, weights: Tensor, first: Tensor, second: Tensor, counts: Tensor
) -> None:
    weights = weights + 1e-9
    shift, identity = first / weights[:, None], torch.eye(first.shape[1]).to(first)
    covariances = second / weights[:, None, None] - shift[:, :, None] * shift[:, None]
    model.log_weights.copy_((weights / weights.sum()).log())
    model.means += shift
    model.roots.copy_(torch.linalg.cholesky(covariances + _FLOOR[len(weights) == 1] * identity))
    model.whitening.copy_(torch.linalg.solve_triangular(model.roots, identity, upper=False))
    model.log_shares.copy_(model.levels.log_softmax((counts + _UNSEEN).log()))
