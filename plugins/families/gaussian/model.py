"""The network of the `gaussian` family: log p(x | class) + log p(class), in three forms.

All work in float64. Near a singular covariance the terms are huge and only their differences
count, which float32 would lose.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from mltk.plugins import Classify, Job, MltkError, TableEncoder, TableShape

MAX_VALUES = 100_000_000  # The limit on the entries of all covariances together.
# Added to every variance, so that a constant or a repeated column leaves no covariance singular.
_FLOOR = 1e-9
# A category that one class never has would otherwise outvote every other column.
_CATEGORY_FLOOR = {True: 1e-4, False: 0.1}  # By whether the classes share a covariance.


def _zeros(*sizes: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(sizes, dtype=torch.float64), requires_grad=False)


class Density(nn.Module):
    """Gives log N(x; mean_k, covariance_k) for each class k, but for a term common to all."""

    pooled = False  # Whether the classes have one covariance,
    full = True  # and whether it is a matrix or only its diagonal.

    def assign(self, means: Tensor, covariances: Tensor) -> None:
        raise NotImplementedError


class Shared(Density):
    """The quadratic term is the same for all classes, which leaves x' S⁻¹ m - m' S⁻¹ m / 2."""

    pooled = True

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = _zeros(width, classes), _zeros(classes)

    def assign(self, means: Tensor, covariances: Tensor) -> None:  # [K, D], [1, D, D]
        self.weight.copy_(torch.linalg.solve(covariances[0], means.T))
        self.bias.copy_(-(means.T * self.weight).sum(0) / 2)

    def forward(self, x: Tensor) -> Tensor:  # [B, D] -> [B, K]
        return x @ self.weight + self.bias


class PerClass(Density):
    """-|L_k⁻¹ (x - m_k)|² / 2 - log det L_k, where L_k L_k' is the covariance."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.whitening = _zeros(width, classes * width)
        self.centres, self.bias = _zeros(classes, width), _zeros(classes)

    def assign(self, means: Tensor, covariances: Tensor) -> None:  # [K, D], [K, D, D]
        roots = torch.linalg.cholesky(covariances)
        inverses = torch.linalg.inv(roots)
        self.whitening.copy_(inverses.flatten(0, 1).T)
        self.centres.copy_((inverses @ means[:, :, None])[:, :, 0])
        self.bias.copy_(-roots.diagonal(dim1=1, dim2=2).log().sum(1))

    def forward(self, x: Tensor) -> Tensor:  # [B, D] -> [B, K]
        whitened = (x @ self.whitening).reshape(-1, *self.centres.shape) - self.centres
        return self.bias - (whitened * whitened).sum(2) / 2


class Diagonal(Density):
    """-sum_d ((x_d - m_kd)² / v_kd + log v_kd) / 2, multiplied out into two matrix products."""

    full = False

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.square, self.linear = _zeros(width, classes), _zeros(width, classes)
        self.bias = _zeros(classes)

    def assign(self, means: Tensor, covariances: Tensor) -> None:  # [K, D], [K, D]
        self.square.copy_((-0.5 / covariances).T)
        self.linear.copy_((means / covariances).T)
        self.bias.copy_(-(means.square() / covariances + covariances.log()).sum(1) / 2)

    def forward(self, x: Tensor) -> Tensor:  # [B, D] -> [B, K]
        return (x * x) @ self.square + x @ self.linear + self.bias


FORMS = {"shared": Shared, "per-class": PerClass, "diagonal": Diagonal}


class GaussianClassifier(nn.Module):
    def __init__(self, shape: TableShape, form: type[Density], classes: int) -> None:
        super().__init__()
        self.encoder = TableEncoder(shape)
        width = self.encoder.width
        if form.full and (1 if form.pooled else classes) * width**2 > MAX_VALUES:
            raise MltkError(
                f"The covariances of {width:,} features would be over the limit of {MAX_VALUES:,} "
                "values. Pass --covariance diagonal, or drop columns."
            )
        self.density = form(classes, width)
        self.log_priors = _zeros(classes)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, classes]
        joint: Tensor = self.density(self.encoder(numbers, categories).double()) + self.log_priors
        return (joint - joint.amax(1, keepdim=True)).clamp(min=-1e30).float()


def estimate(job: Job) -> None:
    """Maximum-likelihood priors, means and covariances, gathered a block of rows at a time."""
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
