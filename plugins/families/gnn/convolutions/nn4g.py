"""`--conv nn4g`."""

from torch import Tensor

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot


class NN4GConv(Convolution):
    """The layer of Neural Network for Graphs (Micheli, 2009).

        h_i' = h_i U + sum_{j in N(i)} h_j W

    Its readout also adds a projection of every layer's mean; see `Readout`.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.weight = glorot(inputs, outputs, 2, gain=1 / shape.degree)  # U and W

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        own, sent = (nodes @ self.weight).chunk(2, dim=1)
        return own + graph.sum_neighbours(sent, graph.without_loops()) + self.bias
