"""The density of the `distribution` family."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, Levels, MltkError, TableShape, to_onnx

from . import Options

_MAX_ENTRIES = 50_000_000  # The limit on the entries of all covariances together.


class Mixture(nn.Module):
    """p(x, c) = sum_k pi_k N(x; mu_k, Sigma_k) prod_j theta_k,j[c_j]

    A missing number is integrated out. Shapes: B rows, K components, N numbers, G with gaps.
    """

    log_weights: Tensor  # [K]
    means: Tensor  # [K, N]
    roots: Tensor  # [K, N, N]: Sigma = L L^T
    whitening: Tensor  # [K, N, N]: L^-1
    log_shares: Tensor  # [K, levels]
    log_scales: Tensor
    gaps: Tensor  # [G]

    def __init__(self, options: Options, shape: TableShape) -> None:
        super().__init__()
        count, size = options.components, len(shape.numbers)
        if count * size**2 > _MAX_ENTRIES:
            raise MltkError(f"{count} covariances of {size:,} numbers are too large. Try vae.")
        self.levels = Levels(shape)
        self.register_buffer("log_weights", torch.full((count,), -math.log(count)))
        self.register_buffer("means", torch.zeros(count, size))
        for name in ("roots", "whitening"):
            self.register_buffer(name, torch.eye(size).repeat(count, 1, 1))
        uniform = self.levels.log_softmax(torch.zeros(count, self.levels.width))
        self.register_buffer("log_shares", uniform)
        self.register_buffer("log_scales", torch.tensor([math.log(n.scale) for n in shape.numbers]))
        gaps = [index for index, number in enumerate(shape.numbers) if number.flag is not None]
        self.register_buffer("gaps", torch.tensor(gaps, dtype=torch.int64), persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        """Return the negative log-likelihood, with the numbers in their own units."""
        nll = self.nll(numbers, categories)
        if len(self.log_scales):
            nll = nll + self.levels(numbers, categories)[1] @ self.log_scales
        return nll[:, None]

    def nll(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B]
        return -self.log_joint(numbers, *self.levels(numbers, categories)).logsumexp(1)

    def log_joint(self, numbers: Tensor, one_hot: Tensor, observed: Tensor) -> Tensor:  # -> [B, K]
        """Return log p(row, k) for each component k."""
        log_probs = self.log_weights + (one_hot @ self.log_shares.T if self.levels.width else 0)
        if not len(self.log_scales):
            return log_probs
        whitened = ((numbers - self.means[:, None]) * observed) @ self.whitening.mT  # [K, B, N]
        half_log_det = self.roots.flatten(1)[:, :: len(self.log_scales) + 1].log().sum(1)
        quadratic = whitened.square().sum(2) + math.log(2 * math.pi) * observed.sum(1)
        if len(self.gaps):
            missing = 1 - observed.index_select(1, self.gaps)
            quadratic = quadratic + self._marginal_term(whitened, missing)
        return log_probs - 0.5 * quadratic.T - half_log_det

    def _marginal_term(self, whitened: Tensor, missing: Tensor) -> Tensor:  # -> [K, B]
        """Return what marginalising out missing numbers adds, by completing the square in each.

        ONNX cannot invert a matrix for each row, and this elimination needs none.
        """
        columns = self.whitening.index_select(2, self.gaps)
        slopes = whitened @ columns  # [K, B, G]
        precision = (columns.mT @ columns)[:, None]  # [K, 1, G, G]
        change = torch.zeros_like(whitened[..., 0])
        for absent in missing.unbind(1):
            pivot, row, slope = precision[..., 0, 0], precision[..., 0, 1:], slopes[..., 0]
            change = change + absent * (pivot.log() - slope.square() / pivot)
            if row.shape[-1]:
                part = (absent / pivot)[..., None] * row
                slopes = slopes[..., 1:] - slope[..., None] * part
                precision = precision[..., 1:, 1:] - row[..., None] * part[..., None, :]
        return change


class Sampler(nn.Module):
    """Draws a component, and then a row from it."""

    def __init__(self, model: Mixture) -> None:
        super().__init__()
        self.model = model

    def forward(self, noise: Tensor) -> Tensor:  # [B, K + N + levels] -> [B, N + levels]
        model, (count, size) = self.model, self.model.means.shape
        component, parts = (model.log_weights + Levels.gumbel(noise[:, :count])).argmax(1), []
        if size:
            spread = model.roots[component] @ noise[:, count : count + size, None]
            parts.append(model.means[component] + spread[..., 0])
        if model.levels.width:
            parts.append(model.log_shares[component] + Levels.gumbel(noise[:, count + size :]))
        return torch.cat(parts, 1)


def export_sampler(model: Mixture) -> Graph:
    width = sum(model.means.shape) + model.levels.width
    noise = torch.randn(64, width, generator=torch.Generator())
    return to_onnx(Sampler(model), {"noise": noise}, name="sampler")
