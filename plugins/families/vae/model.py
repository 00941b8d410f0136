"""The network of the `vae` family."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, Levels, RowSpace, TableShape, to_onnx

from . import Options

_SAMPLES = 8  # Draws of the latent code that an anomaly score averages over.
_MIN_STD = 0.03  # Without a floor, a value that repeats would have unbounded likelihood.


def _mlp(inputs: int, options: Options, outputs: int) -> nn.Module:
    layers = nn.Sequential()
    for size in (inputs, *[options.width] * (options.layers - 1)):
        layers.extend([nn.Linear(size, options.width), nn.SiLU()])
    return layers.append(nn.Linear(options.width, outputs))


class VAE(nn.Module):
    """Variational autoencoder (Kingma and Welling, 2014).

        -ELBO = KL(q(z | x) || N(0, I)) - E_q log p(x | z)

    p is a Gaussian over each number's normal score, and a softmax over each category's levels.
    A number that is missing has no term, and whether it is missing is a category.
    """

    draws: Tensor

    def __init__(self, options: Options, shape: TableShape) -> None:
        super().__init__()
        self.space, self.latent = RowSpace(shape), options.latent
        self.encoder = _mlp(self.space.width, options, 2 * options.latent)
        self.decoder = _mlp(options.latent, options, self.space.width + self.space.count)
        half = torch.randn(_SAMPLES // 2, 1, options.latent)  # Kept, so that a score repeats.
        self.register_buffer("draws", torch.cat([half, -half]))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        return self._negative_elbo(numbers, categories, self.draws)[:, None]

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        noise = self.draws
        if self.training:
            noise = torch.randn(1, len(numbers), self.latent, device=numbers.device)
        return self._negative_elbo(numbers, categories, noise).mean()

    def decode(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the numbers' means and standard deviations, and the levels' log-probabilities."""
        outputs, count = self.decoder(latents), self.space.count
        stds = _MIN_STD + nn.functional.softplus(outputs[..., count : 2 * count])
        log_probs = self.space.levels.log_softmax(outputs[..., 2 * count :])
        return outputs[..., :count], stds, log_probs

    def _negative_elbo(self, numbers: Tensor, categories: Tensor, noise: Tensor) -> Tensor:  # [B]
        point = self.space(numbers, categories)
        one_hot, observed = self.space.levels(numbers, categories)
        mean, log_std = self.encoder(point).chunk(2, 1)
        log_std = log_std.clamp(-7, 2)
        bound: Tensor = 0.5 * (mean.square() + (2 * log_std).exp() - 1 - 2 * log_std).sum(1)
        means, stds, log_probs = self.decode(mean + log_std.exp() * noise)  # [draws, B, ...]
        if self.space.count:
            errors = (point[:, : self.space.count] - means) / stds
            terms = 0.5 * errors.square() + stds.log() + 0.5 * math.log(2 * math.pi)
            bound = bound + (terms * observed).sum(2).mean(0)
        return bound - (log_probs * one_hot).sum(2).mean(0) if self.space.levels.width else bound


class Sampler(nn.Module):
    """Draws a code, and then each column from what the decoder makes of it."""

    def __init__(self, model: VAE) -> None:
        super().__init__()
        self.model = model

    def forward(self, noise: Tensor) -> Tensor:  # [B, latent + width] -> [B, width]
        space, latent = self.model.space, self.model.latent
        means, stds, log_probs = self.model.decode(noise[:, :latent])
        parts = [means + stds * noise[:, latent : latent + space.count]] * bool(space.count)
        if space.levels.width:
            parts.append(log_probs + Levels.gumbel(noise[:, latent + space.count :]))
        return space.row(torch.cat(parts, 1))


def export_sampler(model: VAE) -> Graph:
    noise = torch.randn(64, model.latent + model.space.width, generator=torch.Generator())
    return to_onnx(Sampler(model), {"noise": noise}, name="sampler")
