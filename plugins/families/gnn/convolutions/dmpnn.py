"""`--conv dmpnn`."""

import torch
from torch import Tensor

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, edge_weight, glorot


class DMPNNConv(Convolution):
    """Directed message passing (Yang et al., 2019), in which each edge j -> i has a state.

        s_ji = h_j W_n + e_ji W_e
        m_ji = relu(s_ji + sum_{k in N(j), k != i} m_kj W_m)        K times, from m = relu(s)
        h_i' = h_i U + (sum_{j in N(i)} m_ji) V

    A message never goes straight back along the edge that it came by.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        hidden, self.steps = options.width, options.hops
        self.nodes, self.edges = glorot(inputs, hidden), edge_weight(shape, hidden)
        self.messages = glorot(hidden, hidden, gain=1 / shape.degree)
        self.own, self.received = glorot(inputs, outputs), glorot(hidden, outputs)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        graph = graph.between_nodes()
        start = (nodes @ self.nodes).index_select(0, graph.source)  # [E, hidden]
        if self.edges is not None and graph.features is not None:
            start = torch.addmm(start, graph.features, self.edges)
        weights, (reverse, present) = graph.weights[:, None], reverse_edges(graph)
        messages = start.relu() * weights
        for _ in range(self.steps):
            arriving = graph.aggregate(messages, "sum").index_select(0, graph.source)
            onward = arriving - messages.index_select(0, reverse) * present
            messages = torch.addmm(start, onward, self.messages).relu() * weights
        return nodes @ self.own + graph.aggregate(messages, "sum") @ self.received + self.bias


def reverse_edges(graph: Adjacency) -> tuple[Tensor, Tensor]:  # -> [E], [E, 1]
    """Return the place of each edge's reverse, and whether it has one. A directed one may not.

    ONNX cannot search. But sorted by their pair of ends, an edge and its reverse are neighbours.
    """
    source, target = graph.source, graph.target
    falling = (source > target).long()
    pairs = torch.minimum(source, target) * graph.degrees.shape[0] + torch.maximum(source, target)
    order = (2 * pairs + falling).argsort()
    ranks = torch.zeros_like(order).scatter(0, order, torch.arange(order.shape[0]).to(order.device))
    beside = (ranks + 1 - 2 * falling).clamp(0, order.shape[0] - 1)
    reverse = order.index_select(0, beside)
    back_source, back_target = source.index_select(0, reverse), target.index_select(0, reverse)
    present = (back_source == target) & (back_target == source)
    return reverse, present[:, None].to(graph.weights.dtype)
