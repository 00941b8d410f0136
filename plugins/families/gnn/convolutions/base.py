"""What the convolutions share."""

import torch
from torch import Tensor, nn

from mltk.plugins import GraphShape

from .. import Options
from ..sparse import Sparse

Nodes = Tensor | Sparse


class Convolution(nn.Module):
    """`forward(nodes, graph)` takes `[N, inputs]` to `[N, outputs]`.

    A sum over neighbours commutes with a linear map, so every layer maps first. What travels
    along the edges is then narrow, and a bag of words can stay sparse.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))


def edge_weight(shape: GraphShape, outputs: int) -> nn.Parameter | None:
    """Initialise the matrix that maps the edges' features, if they have any."""
    return glorot(len(shape.edge_features), outputs) if shape.edge_features else None


def glorot(inputs: int, outputs: int, copies: int = 1, gain: float = 1) -> nn.Parameter:
    """Initialise `copies` matrices `[inputs, outputs]` side by side (Glorot and Bengio, 2010)."""
    bound = gain * (6 / (inputs + outputs)) ** 0.5
    return nn.Parameter(torch.empty(inputs, copies * outputs).uniform_(-bound, bound))
