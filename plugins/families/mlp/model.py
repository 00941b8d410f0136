"""The network of the `mlp` family."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, LogScale, TableEncoder, TableShape

from . import Options

_MAX_FEATURES = 2048  # A wide table gets shorter vectors for its columns.
_WAVES = 16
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


class PeriodicNumbers(nn.Module):
    """A vector for each number, from itself and from learnt waves of it (Gorishniy et al., 2022).

        v(x) = [x, cos(2 pi f x + p) W + b]

    Far values are first drawn in softly, or they would go round the waves many times.
    """

    def __init__(self, count: int, size: int, frequency: float) -> None:
        super().__init__()
        self.speeds = nn.Parameter(2 * torch.pi * frequency * torch.randn(count, 1, _WAVES))
        self.phases = nn.Parameter(2 * torch.pi * torch.rand(count, 1, _WAVES))
        self.weights = nn.Parameter(torch.randn(count, _WAVES, max(1, size - 1)) / _WAVES**0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, max(1, size - 1)))
        self.width = count * max(2, size)

    def forward(self, numbers: Tensor) -> Tensor:  # [B, N] -> [B, N * size]
        columns = (numbers / (1 + numbers.square() / 9).sqrt()).T[:, :, None]
        waves = torch.addcmul(self.phases, columns, self.speeds).cos()
        vectors = torch.cat([columns, torch.baddbmm(self.bias, waves, self.weights)], 2)
        return vectors.transpose(0, 1).flatten(1)


class Members(nn.Module):
    """K networks that share their hidden layers: TabM-mini (Gorishniy et al., 2025).

        y_k = f(x * r_k) W_k + b_k

    Each learns alone, and their random r_k send them different ways. The answer is their mean.
    """

    def __init__(self, count: int, features: int, width: int, outputs: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randn(count, features))
        self.weights = nn.Parameter(torch.empty(count, width, outputs).uniform_(-1, 1) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, x: Tensor, layers: nn.Module) -> Tensor:  # [B, D] -> [K, B, outputs]
        (count, width, _), features = self.weights.shape, self.scales.shape[1]
        hidden = layers((x[:, None] * self.scales).reshape(-1, features))
        return torch.baddbmm(
            self.bias, hidden.reshape(-1, count, width).transpose(0, 1), self.weights
        )


def _hidden_layers(options: Options, features: int) -> tuple[nn.Sequential, int]:
    """Return the layers, and the width of the last."""
    layers = nn.Sequential()
    for width in options.widths:
        norm = [nn.BatchNorm1d(width)] if options.batch_norm else []
        if options.activation == "rbf":
            layer = [RadialBasis(features, width), *norm]
        else:
            layer = [nn.Linear(features, width), *norm, _ACTIVATIONS[options.activation]()]
        layers.extend([*layer, Dropout(options.dropout)])
        features = width
    return layers, features


def window_layers(options: Options, features: int) -> tuple[nn.Module | None, int]:
    """Return hidden layers that read a whole window at once, and the width of the last."""
    layers, width = _hidden_layers(options, features)
    return nn.Sequential(nn.Flatten(), layers) if layers else None, width


class MLP(nn.Module):
    limits: Tensor | None  # [2, N]: what each number is clipped to.

    def __init__(self, options: Options, shape: TableShape, outputs: int) -> None:
        super().__init__()
        limit = max(2, _MAX_FEATURES // (len(shape.numbers) + len(shape.categories)))
        embedding = min(options.embedding, limit)
        self.encoder = TableEncoder(shape, bins=options.bins, embedding=embedding)
        inputs = self.encoder.width
        if options.frequency and embedding and shape.numbers:
            self.encoder.numbers = waves = PeriodicNumbers(
                len(shape.numbers), embedding, options.frequency
            )
            inputs = waves.width + (self.encoder.categories.width if self.encoder.categories else 0)
        self.layers, features = _hidden_layers(options, inputs)
        self.members: Members | None = None
        if options.members > 1:
            self.members = Members(options.members, inputs, features, outputs)
        else:
            self.layers.append(nn.Linear(features, outputs))
        ranges = [(number.edges[0], number.edges[-1]) for number in shape.numbers]
        self.register_buffer("limits", _limits(torch.tensor(ranges).view(-1, 2)))
        self.scale: LogScale | None = None  # Set by training, if that validates better.
        self.register_load_state_dict_pre_hook(_match_optional_parts)  # type: ignore[no-untyped-call]

    def forward(self, numbers: Tensor, categories: Tensor, *, each: bool = False) -> Tensor:
        """Return `[B, outputs]`; with `each`, one member's rows after another's."""
        if self.limits is not None and numbers.shape[1]:
            numbers = numbers.clamp(self.limits[0], self.limits[1])
        features = self.encoder(numbers, categories)
        if self.members is None:
            outputs: Tensor = self.layers(features)
        else:
            outputs = self.members(features, self.layers)
            outputs = outputs.flatten(0, 1) if each else outputs.mean(0)
        return outputs if self.scale is None else self.scale(outputs)


def _limits(ranges: Tensor) -> Tensor:  # [N, 2] -> [2, N]
    """Keep numbers to their training range: a ReLU network goes on in a straight line."""
    return ranges.T.contiguous()


def _match_optional_parts(model: MLP, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Give the network the parts that the stored one had. Those of format 1 had neither."""
    if f"{prefix}limits" not in weights:
        model.limits = None
    model.scale = LogScale() if f"{prefix}scale.shift" in weights else None


class FoldedNumbers(nn.Module):
    """Each number's vector from one product, with the batch as the last axis.

    A number that has been clipped is itself one more piece, so wide that it never reaches an end.
    onnxruntime broadcasts along the last axis, which it does several times faster if that is long.
    """

    def __init__(self, vectors: Any, limits: Tensor) -> None:
        super().__init__()
        spans = 2 * limits.abs().amax(0).clamp(min=1)[:, None, None]  # [N, 1, 1]
        self.slopes = torch.cat([1 / spans, vectors.pieces.slope.mT], 1)  # [N, 1 + bins, 1]
        self.offsets = torch.cat([0 * spans, vectors.pieces.offset.mT], 1)
        weights = torch.cat([spans * vectors.straight[:, None], vectors.bent], 1)
        self.weights = weights.detach().mT  # [N, size, 1 + bins]
        self.width = vectors.width

    def forward(self, numbers: Tensor) -> Tensor:  # [B, N] -> [B, N * size]
        pieces = torch.addcmul(self.offsets, numbers.T[:, None], self.slopes).clamp(-0.5, 0.5)
        return (self.weights @ pieces).view(self.width, -1).T


def fold(model: MLP) -> nn.Module:
    """Return a twin that onnxruntime runs faster, or the model itself if it has nothing to fold."""
    if model.limits is None or not hasattr(model.encoder.numbers, "pieces"):
        return model
    twin = copy.deepcopy(model)
    twin.encoder.numbers = FoldedNumbers(model.encoder.numbers, model.limits)
    return twin
