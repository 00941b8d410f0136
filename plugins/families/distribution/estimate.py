"""Fitting by EM (Dempster et al., 1977). Components and missing numbers are latent."""

import warnings
from collections.abc import Iterator

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from mltk.plugins import Job, MltkError, notice

from .model import Mixture

_MAX_ITERATIONS, _TOLERANCE = 200, 1e-5  # EM stops at this gain in a row's log-likelihood.
_PSEUDOCOUNT = 0.01  # Added to every count, so that a new category is unlikely, not impossible.
_FLOOR = {True: 1e-6, False: 1e-4}  # Added to variances, by whether there is one component.
_LEAST_ROWS, _NEVER = 4.5, -1e4  # Of a component, and the log weight of one that has fewer.
_BLOCK_VALUES = 2**22  # How many values a block of rows may take in memory.


def estimate(job: Job) -> None:
    model = job.model
    assert isinstance(model, Mixture)
    count, size = model.means.shape
    if count > len(job.train):
        raise MltkError(f"--components {count} is more than the {len(job.train)} training rows.")
    rows = max(2, _BLOCK_VALUES // (count * (size + len(model.gaps) ** 2 + 1) + model.levels.width))
    model.double()

    def blocks() -> Iterator[tuple[Tensor, ...]]:
        for numbers, categories in (batch.inputs for batch in job.train.batches(rows)):
            yield numbers.double(), *model.levels(numbers.double(), categories)

    clusters, previous = _clusters(job, model) if count > 1 else None, -torch.inf
    for iteration in range(_MAX_ITERATIONS):
        totals, likelihood = [torch.zeros((), dtype=torch.float64)] * 4, 0.0
        for numbers, one_hot, observed in blocks():
            log_joint = model.log_joint(numbers, one_hot, observed)
            posterior = log_joint.softmax(1)
            likelihood += float(log_joint.logsumexp(1).sum())
            if clusters is not None and not iteration:
                nearest = torch.cdist(torch.cat([numbers, one_hot], 1), clusters).argmin(1)
                posterior = torch.nn.functional.one_hot(nearest, count).double()
            sums = _e_step(model, posterior, numbers, one_hot, observed)
            totals = [total + part for total, part in zip(totals, sums, strict=True)]
        _m_step(model, *totals)
        if iteration > 1 and likelihood - previous < _TOLERANCE * len(job.train):
            break
        previous = likelihood
    else:
        notice(f"The fit was still improving a little after {_MAX_ITERATIONS} rounds.")
    # Such a component would be a copy of its rows, and would make outliers look usual.
    if (tiny := totals[0] < _LEAST_ROWS).any() and not tiny.all():
        model.means[tiny], model.log_weights[tiny] = 0, _NEVER
        model.roots[tiny] = model.whitening[tiny] = torch.eye(size).to(model.roots)
        model.log_shares[tiny] = model.levels.log_softmax(0 * totals[3][tiny])
        model.log_weights.copy_(model.log_weights.log_softmax(0))
    model.float()


def _clusters(job: Job, model: Mixture) -> Tensor:
    numbers, categories = job.train.batch(torch.randperm(len(job.train))[:10_000]).inputs
    points = torch.cat([numbers, model.levels(numbers.double(), categories)[0]], 1)
    with warnings.catch_warnings(action="ignore"):  # It warns if clusters outnumber distinct rows.
        means = KMeans(len(model.means), n_init=4, random_state=job.seed).fit(points.cpu().numpy())
    return points.new_tensor(means.cluster_centers_)


def _e_step(
    model: Mixture, posterior: Tensor, numbers: Tensor, one_hot: Tensor, observed: Tensor
) -> tuple[Tensor, ...]:
    """Return each component's weight, and its sums of r = x - mu, r r^T and the one-hot levels."""
    residuals, gaps = (numbers - model.means[:, None]) * observed, model.gaps  # [K, B, N]
    scatter = torch.zeros_like(model.roots)
    if len(gaps):  # A missing number has a mean and a covariance, given the rest of its row.
        missing, columns = 1 - observed[:, gaps], model.whitening[..., gaps]
        both = missing[:, :, None] * missing[:, None]
        precision = (columns.mT @ columns)[:, None] * both + (1 - missing).diag_embed()
        variance, slopes = precision.inverse() * both, residuals @ model.whitening.mT @ columns
        residuals[..., gaps] -= (variance @ slopes[..., None])[..., 0]
        scatter[:, gaps[:, None], gaps] = torch.einsum("bk,kbij->kij", posterior, variance)
    weighted = residuals * posterior.T[..., None]
    scatter = scatter + weighted.mT @ residuals
    return posterior.sum(0), weighted.sum(1), scatter, posterior.T @ one_hot


def _m_step(model: Mixture, weights: Tensor, first: Tensor, second: Tensor, counts: Tensor) -> None:
    weights = weights + 1e-9
    shift, identity = first / weights[:, None], torch.eye(first.shape[1]).to(first)
    covariances = second / weights[:, None, None] - shift[:, :, None] * shift[:, None]
    model.log_weights.copy_((weights / weights.sum()).log())
    model.means += shift
    model.roots.copy_(torch.linalg.cholesky(covariances + _FLOOR[len(weights) == 1] * identity))
    model.whitening.copy_(torch.linalg.solve_triangular(model.roots, identity, upper=False))
    model.log_shares.copy_(model.levels.log_softmax((counts + _PSEUDOCOUNT).log()))
