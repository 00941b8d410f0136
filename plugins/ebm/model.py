"""The network of the `ebm` family, and its two losses."""

import itertools
import math

import torch
from torch import Tensor, nn

from mltk.plugins import RowSpace, TableShape

from . import Options

HIGHEST, LOWEST = 2.0, 0.05  # Noise levels, in score matching.
BLUR = 0.15  # The one level of contrastive divergence, and of a score.
_CHAINS, _WALK, _RESTARTED = 2048, 20, 0.05
_GAIN = 2.0  # On the input, so that the first layer can draw sharp valleys from the start.


class Energy(nn.Module):
    """p(x) is proportional to exp(-E(x, s)), for rows that noise of the level s has blurred.

        E(x, s) = |x|^2 / 2 (1 + s^2) + f(x, log s) / s

    The first term makes the energy rise far from the data, where f has seen nothing.
    """

    chains: Tensor

    def __init__(self, options: Options, shape: TableShape) -> None:
        super().__init__()
        self.space, self.steps = RowSpace(shape), options.steps
        self.contrastive = options.method == "contrastive"
        sizes = [self.space.width + 1, *[options.width] * options.layers]
        self.hidden = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
        self.layers, self.last = (
            nn.ModuleList(self.hidden),
            nn.Parameter(torch.zeros(options.width)),
        )
        self.register_buffer("chains", torch.randn(_CHAINS * self.contrastive, self.space.width))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        points = self.space(numbers, categories)
        return self.energy(points, points.new_full((1, 1), BLUR))

    def energy(self, points: Tensor, level: Tensor) -> Tensor:  # [B, D], [B or 1, 1] -> [B, 1]
        learnt = nn.functional.silu(self._sums(points, level)[-1]) @ self.last[:, None]
        return points.square().sum(1, keepdim=True) / (2 + 2 * level.square()) + learnt / level

    def slope(self, points: Tensor, level: Tensor) -> Tensor:  # -> [B, D]
        """dE/dx, backpropagated by hand: the sampler needs it, and autograd does not export."""
        back: Tensor = self.last
        for layer, sums in zip(self.hidden[::-1], self._sums(points, level)[::-1], strict=True):
            gate = sums.sigmoid()
            back = (back * gate * (1 + sums * (1 - gate))) @ layer.weight
        return points / (1 + level.square()) + _GAIN * back[:, :-1] / level

    def walk(self, points: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        """One Langevin step, of a length that suits the level."""
        size = 0.4 * level.square()
        return points - size * self.slope(points, level) + (2 * size).sqrt() * noise

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Contrastive divergence has no value that falls, so validation always matches scores."""
        clean = self.space(numbers, categories)
        random = None if self.training else torch.Generator(clean.device).manual_seed(0)
        noise = torch.randn(clean.shape, generator=random, device=clean.device)
        level = clean.new_full((1, 1), BLUR)
        if self.contrastive and self.training:
            return self._contrast(clean + BLUR * noise, level)
        if not self.contrastive:
            shares = torch.rand(len(clean), 1, generator=random, device=clean.device)
            level = LOWEST * (shares * math.log(HIGHEST / LOWEST)).exp()
        # Denoising score matching (Vincent, 2011): the slope should point along the noise.
        errors: Tensor = level * self.slope(clean + level * noise, level) - noise
        return errors.square().mean()

    def _contrast(self, real: Tensor, level: Tensor) -> Tensor:
        """Lowers the data's energy and raises that of chains which persist (Tieleman, 2008)."""
        with torch.no_grad():
            rows = torch.randperm(_CHAINS, device=real.device)[: len(real)]
            drawn = self.chains[rows]
            drawn = torch.where(
                torch.rand_like(drawn[:, :1]) < _RESTARTED, torch.randn_like(drawn), drawn
            )
            for _ in range(_WALK):
                drawn = self.walk(drawn, level, torch.randn_like(drawn)).clamp(-10, 10)
            self.chains[rows] = drawn
        low, high = self.energy(real, level), self.energy(drawn, level)
        # The squares keep the energies from drifting apart without end (Du and Mordatch, 2019).
        return low.mean() - high.mean() + 1e-3 * (low.square().mean() + high.square().mean())

    def _sums(self, points: Tensor, level: Tensor) -> list[Tensor]:
        """What each hidden layer's activation is given."""
        sums = [
            self.hidden[0](torch.cat([_GAIN * points, level.log().expand_as(points[:, :1])], 1))
        ]
        for layer in self.hidden[1:]:
            sums.append(layer(nn.functional.silu(sums[-1])))
        return sums
