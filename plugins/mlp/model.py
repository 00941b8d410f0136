"""The network of the `mlp` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, TableEncoder, TableShape

from . import Options

_MOST_FEATURES = 2048  # A wide table gets shorter vectors for its columns.
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class RadialBasis(nn.Module):
    """Radial-basis units (Broomhead and Lowe, 1988), each with a learnt centre and width.

        h_j = exp(-gamma_j |x - c_j|^2 / D)

    Dividing by the D features keeps the exponent near 1 at any width, where the gradient lives.
    """

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(0.3 * torch.randn(units, features))
        self.log_gamma = nn.Parameter(torch.ones(units))

    def forward(self, x: Tensor) -> Tensor:  # [B, D] -> [B, units]
        # |x|^2 - 2 x.c + |c|^2 is one matrix product; x - c would take [B, units, D] of memory.
        squares = x.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        distances = squares - 2 * x @ self.centres.T
        return torch.exp(distances * (-self.log_gamma.exp() / x.shape[1]))


class MLP(nn.Module):
    def __init__(self, options: Options, shape: TableShape, outputs: int) -> None:
        super().__init__()
        room = max(2, _MOST_FEATURES // (len(shape.numbers) + len(shape.categories)))
        self.encoder = TableEncoder(
            shape, bins=options.bins, embedding=min(options.embedding, room)
        )
        self.layers = nn.Sequential()
        features = self.encoder.width
        for width in options.widths:
            norm = [nn.BatchNorm1d(width)] if options.batch_norm else []
            if options.activation == "rbf":
                layer = [RadialBasis(features, width), *norm]
            else:
                layer = [nn.Linear(features, width), *norm, _ACTIVATIONS[options.activation]()]
            self.layers.extend([*layer, Dropout(options.dropout)])
            features = width
        self.layers.append(nn.Linear(features, outputs))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, outputs]
        outputs: Tensor = self.layers(self.encoder(numbers, categories))
        return outputs
