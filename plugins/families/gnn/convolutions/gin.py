"""`--conv gin`."""

import torch
from torch import Tensor, nn

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, edge_weight, glorot


class GINConv(Convolution):
    """Graph isomorphism layer (Xu et al., 2019).

        h_i' = MLP((1 + eps) h_i + sum_{j in N(i)} h_j)

    A sum tells two equal neighbours from one; a mean or a maximum cannot. With edge features,
    a neighbour sends relu(h_j + e_ji W) in place of h_j (Hu et al., 2020).
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        hidden = options.width
        self.eps = nn.Parameter(torch.zeros(()))
        self.first = glorot(inputs, hidden, gain=1 / shape.degree)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.second = glorot(hidden, outputs)
        self.edges = edge_weight(shape, inputs)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        if self.edges is None:
            mapped = nodes @ self.first
            # The 1 of (1 + eps) comes along the node's edge to itself.
            hidden = self.eps * mapped + graph.sum_neighbours(mapped, graph.weights)
        else:
            graph = graph.between_nodes()
            assert isinstance(nodes, Tensor) and graph.features is not None
            sent = torch.addmm(nodes.index_select(0, graph.source), graph.features, self.edges)
            received = graph.aggregate(sent.relu() * graph.weights[:, None], "sum")
            hidden = torch.addcmul(received, nodes, 1 + self.eps) @ self.first
        return torch.addmm(self.bias, (hidden + self.first_bias).relu(), self.second)
