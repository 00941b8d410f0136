"""The network of the `diffusion` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, RowSpace, TableShape, to_onnx_loop

from . import Options

_SIGMAS = (0.2, 0.4, 0.8, 1.6)  # The noise levels that an anomaly score averages over.
_FREQUENCIES = 8
_SIGMA_MAX, _SIGMA_MIN = 20.0, 0.02


class Diffusion(nn.Module):
    """A denoiser of rows for any noise level s, preconditioned as by Karras et al. (2022).

        D(x, s) = x / (1 + s^2) + F(x / sqrt(1 + s^2), log s) s / sqrt(1 + s^2)

    With F = 0 that is the best denoiser for a standard normal, so F learns only the rest. For a
    category, F gives logits, to which the noisy one-hot's own likelihood is added; the estimate is
    their softmax, and the error their cross-entropy (Dieleman et al., 2022).
    """

    draws: Tensor
    levels: Tensor
    waves: Tensor

    def __init__(self, options: Options, shape: TableShape) -> None:
        super().__init__()
        self.space, self.steps, width = RowSpace(shape), options.steps, options.width
        self.first = nn.Linear(self.space.width + 2 * _FREQUENCIES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())
            for _ in range(options.layers)
        )
        self.last = nn.Linear(width, self.space.width)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)
        half = torch.randn(len(_SIGMAS), 1, self.space.width)  # Stored, so that a score repeats.
        self.register_buffer("draws", torch.cat([half, -half]))
        self.register_buffer("levels", torch.tensor(_SIGMAS * 2)[:, None, None], persistent=False)
        self.register_buffer("waves", torch.linspace(0.25, 2, _FREQUENCIES), persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        return self._error(self.space(numbers, categories), self.levels, self.draws).mean(0)

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        clean = self.space(numbers, categories)
        rng = None if self.training else torch.Generator(clean.device).manual_seed(0)
        noise = torch.randn(len(clean), 1 + clean.shape[1], generator=rng, device=clean.device)
        return self._error(clean, (1.2 * noise[:, :1] - 0.3).exp(), noise[:, 1:]).mean()

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        numbers, log_probs = self._estimate(noisy, sigma)
        parts = [numbers, RowSpace.HOT * log_probs.exp()]
        return torch.cat([part for part in parts if part.shape[-1]], -1)

    def _estimate(self, noisy: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """Return the denoised numbers, and the log-probabilities of the categories' levels."""
        c_in, angles = (1 + sigma.square()).rsqrt(), sigma.log() * self.waves
        scaled, embedding = noisy * c_in, torch.cat([angles.sin(), angles.cos()], -1)
        states = self.first(torch.cat([scaled, embedding.expand(*scaled.shape[:-1], -1)], -1))
        for block in self.blocks:
            states = states + block(states)
        residual, count = self.last(states), self.space.count
        numbers = c_in * (scaled[..., :count] + sigma * residual[..., :count])
        logits = residual[..., count:] + RowSpace.HOT * noisy[..., count:] / sigma.square()
        return numbers, self.space.levels.log_softmax(logits)

    def _error(self, clean: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        """Return the mean error of a row's columns. A number's is weighted to start near 1."""
        (numbers, log_probs), count = self._estimate(clean + sigma * noise, sigma), self.space.count
        errors = []
        if count:
            squares = (numbers - clean[..., :count]).square()
            errors.append(squares * (1 + sigma.square()) / sigma.square())
        if self.space.levels.width:
            errors.append(-log_probs * clean[..., count:])
        return torch.cat(errors, -1).sum(-1, keepdim=True) / (count + len(self.space.levels.sizes))


class Start(nn.Module):
    def forward(self, noise: Tensor) -> tuple[Tensor, ...]:
        """Return the loop's first state: the estimate of the row, the noisy point, and the step."""
        return 0 * noise, _SIGMA_MAX * noise, noise.new_zeros(1, dtype=torch.int64)


class Step(nn.Module):
    schedule: Tensor  # For each step: sigma, the next sigma's ratio to it, the extrapolation.

    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        sigmas = torch.linspace(_SIGMA_MAX ** (1 / 7), _SIGMA_MIN ** (1 / 7), model.steps) ** 7
        spans, zero = -sigmas.log().diff(), torch.zeros(1)
        weight = torch.cat([zero, spans[1:] / spans[:-1] / 2, zero])
        schedule = torch.stack([sigmas, torch.cat([sigmas[1:], zero]) / sigmas, weight], 1)
        self.model = model
        self.register_buffer("schedule", schedule)

    def forward(self, previous: Tensor, noisy: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        sigma, ratio, weight = self.schedule.index_select(0, step % len(self.schedule)).chunk(3, 1)
        estimate = self.model.denoise(noisy, sigma)
        target = estimate + weight * (estimate - previous)
        noisy = target + ratio * (noisy - target)
        return step[0] + 1 < len(self.schedule), estimate, noisy, step + 1


class Finish(nn.Module):
    def __init__(self, model: Diffusion) -> None:
        super().__init__()
        self.space = model.space

    def forward(self, points: Tensor) -> Tensor:
        return self.space.row(points)


def export_sampler(model: Diffusion) -> Graph:
    """Follows the probability flow from pure noise to a row, in a few steps of the second order.

    The rule is DPM-Solver++(2M) (Lu et al., 2022): each step reuses the last one's estimate.
    """
    example = {"noise": torch.randn(64, model.space.width, generator=torch.Generator())}
    varying, finish = [(0,), (0,), ()], Finish(model)
    return to_onnx_loop(
        Start(), Step(model), example, free={}, varying=varying, finish=finish, name="sampler"
    )
