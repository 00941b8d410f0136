"""From the states of a graph's nodes to one answer for the graph."""

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, GraphShape

from . import Options
from .adjacency import Adjacency, Reduction

_ROUNDS = 12
_LOWEST = -1e30


class Members:
    """Which graph each node belongs to."""

    def __init__(self, adjacency: Adjacency, graph: Tensor, sizes: Tensor) -> None:
        self._collect, self.graph = adjacency.collect, graph
        self.sizes = sizes[:, None].to(adjacency.weights.dtype)  # [B, 1]

    def reduce(self, nodes: Tensor, how: Reduction) -> Tensor:  # [N, D] -> [B, D]
        start = nodes.new_full(
            (self.sizes.shape[0], nodes.shape[1]), 0 if how == "sum" else _LOWEST
        )
        reduced = self._collect(start, self.graph, nodes, how)
        return reduced if how == "sum" else reduced * (self.sizes > 0)

    def mean(self, nodes: Tensor) -> Tensor:
        return self.reduce(nodes, "sum") / self.sizes.clamp(min=1)


def soft_top(scores: Tensor, members: Members, k: int) -> Tensor:  # [N, 1] -> [N, 1]
    """How far each node is among its graph's k best, from 0 to 1 (Xie et al., 2020).

        m_i = sigmoid(s_i - t)        with the t at which a graph's m sum to k

    That is optimal transport to "in" and "out" with an entropy term, and Sinkhorn's iteration
    finds t. Unlike a sort, it has a gradient for every score, and no tie to break.
    """
    wanted = members.sizes.clamp(min=1, max=k).log()
    threshold = members.reduce(scores.detach(), "amax")
    for _ in range(_ROUNDS):
        chosen = (scores - threshold.index_select(0, members.graph)).sigmoid()
        threshold = threshold + members.reduce(chosen, "sum").clamp(min=1e-6).log() - wanted
    return (scores - threshold.index_select(0, members.graph)).sigmoid()


class Readout(nn.Module):
    """Pools the last layer's states, and answers from that. None depends on the nodes' order."""

    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        width = options.width
        self.how, self.k, self.size = options.readout, options.top, shape.size
        self.score = nn.Linear(width, 1) if self.how == "topk" else None
        self.answer = nn.Sequential(
            nn.Linear(width, width),
            nn.ReLU(),
            Dropout(options.dropout or 0),
            nn.Linear(width, outputs),
        )
        every = options.conv == "nn4g"
        self.means = (
            nn.Linear((options.layers or 0) * width, outputs, bias=False) if every else None
        )

    def forward(self, layers: list[Tensor], members: Members) -> Tensor:  # -> [B, outputs]
        nodes = layers[-1]
        if self.score is not None:
            chosen = soft_top(self.score(nodes), members, self.k)
            pooled = members.reduce(nodes * chosen, "sum") / self.k
        elif self.how == "sum":  # Over the usual size, which is one number for all graphs.
            pooled = members.reduce(nodes, "sum") / self.size
        else:
            pooled = members.mean(nodes) if self.how == "mean" else members.reduce(nodes, "amax")
        outputs: Tensor = self.answer(pooled)
        if self.means is not None:
            outputs = outputs + members.mean(self.means(torch.cat(layers, 1)))
        return outputs
