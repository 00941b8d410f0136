"""The network of the `ebm` family, and its two losses."""

import itertools
import math

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, RowSpace, TableShape, to_onnx_loop

from . import Options

SIGMA_MAX, SIGMA_MIN = 2.0, 0.05  # The range of noise levels in score matching.
SIGMA = 0.15  # The one noise level of contrastive divergence, and of an anomaly score.
_CHAINS, _MCMC_STEPS, _RESTART_RATE = 2048, 20, 0.05
_GAIN = 2.0  # Scales the input, so that the first layer can draw sharp valleys from the start.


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
        self.layers = nn.ModuleList(self.hidden)
        self.last = nn.Parameter(torch.zeros(options.width))
        self.register_buffer("chains", torch.randn(_CHAINS * self.contrastive, self.space.width))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        points = self.space(numbers, categories)
        return self.energy(points, points.new_full((1, 1), SIGMA))

    def energy(self, points: Tensor, sigma: Tensor) -> Tensor:  # [B, D], [B or 1, 1] -> [B, 1]
        learnt = nn.functional.silu(self._preactivations(points, sigma)[-1]) @ self.last[:, None]
        return points.square().sum(1, keepdim=True) / (2 + 2 * sigma.square()) + learnt / sigma

    def gradient(self, points: Tensor, sigma: Tensor) -> Tensor:  # -> [B, D]
        """Return dE/dx for the sampler, backpropagated by hand, since autograd does not export."""
        grad: Tensor = self.last
        preactivations = self._preactivations(points, sigma)
        for layer, z in zip(self.hidden[::-1], preactivations[::-1], strict=True):
            gate = z.sigmoid()
            grad = (grad * gate * (1 + z * (1 - gate))) @ layer.weight
        return points / (1 + sigma.square()) + _GAIN * grad[:, :-1] / sigma

    def langevin_step(self, points: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        """Take one Langevin step, of a size in proportion to the noise's variance."""
        size = 0.4 * sigma.square()
        return points - size * self.gradient(points, sigma) + (2 * size).sqrt() * noise

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Return the mean loss. Validation uses score matching, whose value can be compared."""
        clean = self.space(numbers, categories)
        generator = None if self.training else torch.Generator(clean.device).manual_seed(0)
        noise = torch.randn(clean.shape, generator=generator, device=clean.device)
        sigma = clean.new_full((1, 1), SIGMA)
        if self.contrastive and self.training:
            return self._contrastive_loss(clean + SIGMA * noise, sigma)
        if not self.contrastive:
            uniform = torch.rand(len(clean), 1, generator=generator, device=clean.device)
            sigma = SIGMA_MIN * (uniform * math.log(SIGMA_MAX / SIGMA_MIN)).exp()
        # Denoising score matching (Vincent, 2011): the gradient should point along the noise.
        errors: Tensor = sigma * self.gradient(clean + sigma * noise, sigma) - noise
        return errors.square().mean()

    def _contrastive_loss(self, real: Tensor, sigma: Tensor) -> Tensor:
        """Return the loss of persistent contrastive divergence (Tieleman, 2008)."""
        with torch.no_grad():
            rows = torch.randperm(_CHAINS, device=real.device)[: len(real)]
            samples = self.chains[rows]
            restarted = torch.rand_like(samples[:, :1]) < _RESTART_RATE
            samples = torch.where(restarted, torch.randn_like(samples), samples)
            for _ in range(_MCMC_STEPS):
                noise = torch.randn_like(samples)
                samples = self.langevin_step(samples, sigma, noise).clamp(-10, 10)
            self.chains[rows] = samples
        low, high = self.energy(real, sigma), self.energy(samples, sigma)
        # The squares keep the energies from drifting apart without end (Du and Mordatch, 2019).
        return low.mean() - high.mean() + 1e-3 * (low.square().mean() + high.square().mean())

    def _preactivations(self, points: Tensor, sigma: Tensor) -> list[Tensor]:
        """Return each hidden layer's output before its activation."""
        z = [self.hidden[0](torch.cat([_GAIN * points, sigma.log().expand_as(points[:, :1])], 1))]
        for layer in self.hidden[1:]:
            z.append(layer(nn.functional.silu(z[-1])))
        return z


class Start(nn.Module):
    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:  # [B, steps, D]
        return self.std * noise[:, 0], noise.new_ones(1, dtype=torch.int64), noise.clone()


class Step(nn.Module):
    sigmas: Tensor

    def __init__(self, model: Energy) -> None:
        super().__init__()
        first, last = (SIGMA, SIGMA) if model.contrastive else (SIGMA_MAX, SIGMA_MIN)
        self.model = model
        self.register_buffer("sigmas", first * (last / first) ** torch.linspace(0, 1, model.steps))

    def forward(self, points: Tensor, step: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        index = step % len(self.sigmas)
        sigma = self.sigmas.index_select(0, index)[:, None]
        moved = self.model.langevin_step(points, sigma, noise.index_select(1, index)[:, 0])
        return step[0] + 1 < len(self.sigmas), moved, step + 1


class Finish(nn.Module):
    """Removes the last level's noise in one step down the gradient (Tweedie's formula)."""

    def __init__(self, model: Energy) -> None:
        super().__init__()
        self.model, self.sigma = model, SIGMA if model.contrastive else SIGMA_MIN

    def forward(self, points: Tensor) -> Tensor:
        gradient = self.model.gradient(points, points.new_full((1, 1), self.sigma))
        return self.model.space.row(points - self.sigma**2 * gradient)


def export_sampler(model: Energy) -> Graph:
    """A Langevin chain from noise to a row, annealed if the model knows several sigmas."""
    noise = torch.randn(64, model.steps, model.space.width, generator=torch.Generator())
    example, varying, finish = {"noise": noise}, [(0,), (), (0,)], Finish(model)
    start = Start(1 if model.contrastive else (1 + SIGMA_MAX**2) ** 0.5)
    return to_onnx_loop(
        start, Step(model), example, free={}, varying=varying, finish=finish, name="sampler"
    )
