"""The network of the `vae` family."""

import math

import torch
from torch import Tensor, nn

from mltk.plugins import RowSpace, TableShape

from . import Options

_DRAWS = 8  # Of the code, in a score.
_LEAST = 0.03  # The spread of a number. With none, a value that repeats would have no bound.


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
        half = torch.randn(_DRAWS // 2, 1, options.latent)  # Kept, so that a score repeats.
        self.register_buffer("draws", torch.cat([half, -half]))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, 1]
        return self._bound(numbers, categories, self.draws)[:, None]

    def loss(self, numbers: Tensor, categories: Tensor) -> Tensor:
        fresh = (
            torch.randn(1, len(numbers), self.latent, device=numbers.device)
            if self.training
            else self.draws
        )
        return self._bound(numbers, categories, fresh).mean()

    def decode(self, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The numbers' means and spreads, and the levels' log-probabilities."""
        outputs, count = self.decoder(codes), self.space.count
        spreads = _LEAST + nn.functional.softplus(outputs[..., count : 2 * count])
        return (
            outputs[..., :count],
            spreads,
            self.space.levels.log_softmax(outputs[..., 2 * count :]),
        )

    def _bound(self, numbers: Tensor, categories: Tensor, noise: Tensor) -> Tensor:  # -> [B]
        point, (hot, there) = (
            self.space(numbers, categories),
            self.space.levels(numbers, categories),
        )
        centre, log_spread = self.encoder(point).chunk(2, 1)
        log_spread = log_spread.clamp(-7, 2)
        bound: Tensor = 0.5 * (centre.square() + (2 * log_spread).exp() - 1 - 2 * log_spread).sum(1)
        means, spreads, logs = self.decode(centre + log_spread.exp() * noise)  # [draws, B, ...]
        if self.space.count:
            errors = (point[:, : self.space.count] - means) / spreads
            terms = 0.5 * errors.square() + spreads.log() + 0.5 * math.log(2 * math.pi)
            bound = bound + (terms * there).sum(2).mean(0)
        return bound - (logs * hot).sum(2).mean(0) if self.space.levels.width else bound
