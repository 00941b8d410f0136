"""`--conv gat`."""

from torch import Tensor, nn

from mltk.plugins import Dropout, GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, edge_weight, glorot


class GATConv(Convolution):
    """Graph attention (Veličković et al., 2018). For each head, over N(i) and i itself:

        e_ij = LeakyReLU(a . h_j W + b . h_i W)
        h_i' = sum_j softmax_j(e_ij) h_j W

    The heads stand side by side. A layer whose width they do not divide, as a last one, has one.
    An edge's weight multiplies its term of the softmax, and its features add c . f_ji to its e_ij.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.heads = options.heads if outputs == options.width else 1
        self.weight = glorot(inputs, outputs)
        self.sending = glorot(self.heads, outputs // self.heads)  # a
        self.receiving = glorot(self.heads, outputs // self.heads)  # b
        self.edges = edge_weight(shape, self.heads)  # c
        self.dropout = Dropout(options.dropout or 0)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        values = (nodes @ self.weight).view(-1, *self.sending.shape)  # [N, H, D]
        sent = (values * self.sending).sum(2).index_select(0, graph.source)
        received = (values * self.receiving).sum(2).index_select(0, graph.target)
        if self.edges is not None and graph.features is not None:
            sent = sent + graph.features @ self.edges
        scores = nn.functional.leaky_relu(sent + received, 0.2)  # [E, H]
        # Subtract each node's own maximum. With the graph's, some nodes' terms would all be 0.
        greatest = graph.aggregate(scores.detach(), "amax").index_select(0, graph.target)
        terms = (scores - greatest).exp() * graph.weights[:, None]
        totals = graph.aggregate(terms, "sum").clamp(min=1e-20)
        summed = graph.sum_neighbours(values, self.dropout(terms))
        return (summed / totals[:, :, None]).flatten(1) + self.bias
