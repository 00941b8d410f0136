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
        source, target = graph.ends(graph.degrees.rsqrt())
        weights = graph.weights * source * target
        return graph.sum_neighbours(nodes @ self.weight, weights) + self.bias
