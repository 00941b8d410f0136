"""Maximum-likelihood priors, means and covariances, gathered a block of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mltk.plugins import Classify, Job

from .model import GaussianClassifier

# Added to every variance, so that a constant or a repeated column leaves no covariance singular.
_FLOOR = 1e-9
# A category that one class never has would otherwise outvote every other column.
_CATEGORY_FLOOR = {True: 1e-4, False: 0.1}  # By whether the classes share a covariance.


def estimate(job: Job) -> None:
    model, head = job.model, job.head
    assert isinstance(model, GaussianClassifier) and isinstance(head, Classify)
    density, width = model.density, model.encoder.width

    def blocks() -> Iterator[tuple[Tensor, Tensor]]:
        for batch in job.train.batches(8192):
            yield model.encoder(*batch.inputs).double(), batch.target

    counts = job.train.target.bincount(minlength=head.outputs).double()
    means = counts.new_zeros(head.outputs, width)
    for features, target in blocks():
        means.index_add_(0, target, features)
    means /= counts.clamp(min=1)[:, None]

    sizes = counts.sum()[None] if density.pooled else counts.clamp(min=1)
    scatter = counts.new_zeros((len(sizes), width, width) if density.full else (len(sizes), width))
    for features, target in blocks():
        residuals = features - means[target]
        groups = torch.zeros_like(target) if density.pooled else target
        for group in groups.unique():
            members = residuals[groups == group]
            squares = members.T @ members if density.full else members.square().sum(0)
            scatter[group] += squares / sizes[group]

    shrinkage = job.options.shrinkage
    added = counts.new_full((width,), shrinkage + _FLOOR)
    added[len(job.shape.numbers) :] += _CATEGORY_FLOOR[density.pooled]
    density.assign(means, (1 - shrinkage) * scatter + (added.diag() if density.full else added))
    priors = counts.clamp(min=1e-12) * counts.new_tensor(head.weights or 1.0)
    model.log_priors.copy_((priors / priors.sum()).log())
