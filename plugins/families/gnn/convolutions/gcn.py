"""`--conv gcn`."""

from torch import Tensor

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot


class GCNConv(Convolution):
    """Graph convolution to the first order, renormalised (Kipf and Welling, 2017).

    H' = D^-1/2 (A + I) D^-1/2 H W        D holds the degrees of A + I
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.weight = glorot(inputs, outputs)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        # Scaling the nodes, and not the edges, leaves an unweighted graph a plain sum.
        scale = graph.degrees.rsqrt()[:, None]
        summed = graph.sum_neighbours(scale * (nodes @ self.weight), graph.weights)
        return scale * summed + self.bias
