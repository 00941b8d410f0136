"""`--conv gin`."""

import torch
from torch import Tensor, nn

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot


class GINConv(Convolution):
    """Graph isomorphism layer (Xu et al., 2019).

        h_i' = MLP((1 + eps) h_i + sum_{j in N(i)} h_j)

    A sum tells two equal neighbours from one; a mean or a maximum cannot.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        hidden = options.width
        self.eps = nn.Parameter(torch.zeros(()))
        self.first = glorot(inputs, hidden, gain=1 / shape.degree)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.second = glorot(hidden, outputs)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        mapped = nodes @ self.first
        # The 1 of (1 + eps) comes along the node's edge to itself.
        hidden = self.eps * mapped + graph.sum_neighbours(mapped, graph.weights) + self.first_bias
        return torch.addmm(self.bias, hidden.relu(), self.second)
