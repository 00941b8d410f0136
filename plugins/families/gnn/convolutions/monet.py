"""`--conv monet`."""

import torch
from torch import Tensor, nn

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot


class MoNetConv(Convolution):
    """Mixture model network (Monti et al., 2017). Over N(i) and i itself:

        u_ij = tanh(linear(deg_j^-1/2, deg_i^-1/2))
        h_i' = mean_j sum_k exp(-|(u_ij - mu_k) / sigma_k|^2 / 2) h_j W_k

    A graph has no left or right, so the ends' degrees stand in for a pixel's offset, and each
    Gaussian kernel for one cell of an image's filter. An edge's features join the two degrees.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.coordinates = nn.Linear(2 + len(shape.edge_features), 2)
        self.centres = nn.Parameter(0.3 * torch.randn(options.kernels, 2))
        self.sharpness = nn.Parameter(torch.ones(options.kernels, 2))  # 1 / sigma
        self.weight = glorot(inputs, outputs, options.kernels, gain=options.kernels**-0.5)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        known = torch.stack(graph.at_ends(graph.degrees.rsqrt()), 1)
        known = known if graph.features is None else torch.cat([known, graph.features], 1)
        positions = self.coordinates(known).tanh()
        # The square, multiplied out: two small products, and no tensor [E, K, 2].
        precision = self.sharpness.square()
        distances = positions.square() @ precision.T - positions @ (2 * precision * self.centres).T
        distances = distances + (precision * self.centres.square()).sum(1)
        kernels = (-0.5 * distances).exp() * graph.weights[:, None]  # [E, K]
        mapped = (nodes @ self.weight).chunk(len(self.centres), dim=1)
        first, *rest = map(graph.sum_neighbours, mapped, kernels.unbind(1))
        return sum(rest, first) / graph.degrees[:, None] + self.bias
