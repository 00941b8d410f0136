"""The density of the `distribution` family."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import Levels, MltkError, TableShape

from . import Options

_MOST_ENTRIES = 50_000_000  # Of all the covariances.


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
        if count * size**2 > _MOST_ENTRIES:
            raise MltkError(f"{count} covariances of {size:,} numbers are too large. Try vae.")
        self.levels = Levels(shape)
        self.register_buffer("log_weights", torch.full((count,), -math.log(count)))
        self.register_buffer("means", torch.zeros(count, size))
        for name in ("roots", "whitening"):
            self.register_buffer(name, torch.eye(size).repeat(count, 1, 1))
        self.register_buffer(
            "log_shares", self.levels.log_softmax(torch.zeros(count, self.levels.width))
        )
        self.register_buffer("log_scales", torch.tensor([math.log(n.scale) for n in shape.numbers]))
        gaps = [place for place, number in enumerate(shape.numbers) if number.flag is not None]
        self.register_buffer("gaps", torch.tensor(gaps, dtype=torch.int64), persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        """The negative log-likelihood, of the numbers in their own units."""
        surprise = self.surprise(numbers, categories)
        if len(self.log_scales):
            surprise = surprise + self.levels(numbers, categories)[1] @ self.log_scales
        return surprise[:, None]

    def surprise(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B]
        return -self.joint(numbers, *self.levels(numbers, categories)).logsumexp(1)

    def joint(self, numbers: Tensor, hot: Tensor, there: Tensor) -> Tensor:  # -> [B, K]
        """log p(row, k)."""
        logs = self.log_weights + (hot @ self.log_shares.T if self.levels.width else 0)
        if not len(self.log_scales):
            return logs
        white = ((numbers - self.means[:, None]) * there) @ self.whitening.mT  # [K, B, N]
        half_log_det = self.roots.flatten(1)[:, :: len(self.log_scales) + 1].log().sum(1)
        twice = white.square().sum(2) + math.log(2 * math.pi) * there.sum(1)
        if len(self.gaps):
            twice = twice + self._integrated(white, 1 - there.index_select(1, self.gaps))
        return logs - 0.5 * twice.T - half_log_det

    def _integrated(self, white: Tensor, missing: Tensor) -> Tensor:  # -> [K, B]
        """What integrating changes: completing the square in one missing number after another.

        ONNX cannot invert a matrix for each row, and this elimination needs none.
        """
        columns = self.whitening.index_select(2, self.gaps)
        slopes, precision = (
            white @ columns,
            (columns.mT @ columns)[:, None],
        )  # [K, B, G], [K, 1, G, G]
        change = torch.zeros_like(white[..., 0])
        for absent in missing.unbind(1):
            pivot, row, slope = precision[..., 0, 0], precision[..., 0, 1:], slopes[..., 0]
            change = change + absent * (pivot.log() - slope.square() / pivot)
            if row.shape[-1]:
                part = (absent / pivot)[..., None] * row
                slopes = slopes[..., 1:] - slope[..., None] * part
                precision = precision[..., 1:, 1:] - row[..., None] * part[..., None, :]
        return change
