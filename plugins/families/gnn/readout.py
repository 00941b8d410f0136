"""From the states of a graph's nodes to one answer for the graph."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, GraphShape, TableEncoder, TableShape

from . import Options
from .adjacency import Adjacency, Reduction

_ITERATIONS = 12
_LOWEST = -1e30
_BOUND = 3.0  # Standard deviations. A rare substructure or a huge molecule lies dozens away.


class Columns(nn.Module):
    """Encodes the columns that the options ask for. In an ensemble, the table has more."""

    chosen: Tensor

    def __init__(self, options: Options, table: TableShape) -> None:
        super().__init__()
        wanted = {"descriptor": options.descriptors, "fingerprint": options.fingerprint}
        chosen = [
            place
            for place, number in enumerate(table.numbers)
            if wanted.get(number.derived, options.other_columns)
        ]
        self.register_buffer("chosen", torch.tensor(chosen, dtype=torch.int64), persistent=False)
        numbers = tuple(table.numbers[place] for place in chosen)
        categories = table.categories if options.other_columns else ()
        self.encoder = TableEncoder(replace(table, numbers=numbers, categories=categories))
        self.width = self.encoder.width

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, width]
        bounded = _BOUND * (numbers.index_select(1, self.chosen) / _BOUND).tanh()
        features: Tensor = self.encoder(bounded, categories)
        return features


class Membership:
    """Which graph each node belongs to."""

    def __init__(self, adjacency: Adjacency, graph: Tensor, sizes: Tensor) -> None:
        self._scatter, self.graph = adjacency.scatter, graph
        self._sum = adjacency.pooling(graph, sizes)
        self.sizes = sizes[:, None].to(adjacency.weights.dtype)  # [B, 1]

    def reduce(self, nodes: Tensor, how: Reduction) -> Tensor:  # [N, D] -> [B, D]
        if how == "sum":
            return self._sum(nodes)
        start = nodes.new_full((self.sizes.shape[0], nodes.shape[1]), _LOWEST)
        return self._scatter(start, self.graph, nodes, how) * (self.sizes > 0)

    def mean(self, nodes: Tensor) -> Tensor:
        return self.reduce(nodes, "sum") / self.sizes.clamp(min=1)


def soft_topk(scores: Tensor, members: Membership, k: int) -> Tensor:  # [N, 1] -> [N, 1]
    """Return how far each node is among its graph's k best, from 0 to 1 (Xie et al., 2020).

        m_i = sigmoid(s_i - t)        with the t at which a graph's m sum to k

    That is optimal transport to "in" and "out" with an entropy term, and Sinkhorn's iteration
    finds t. Unlike a sort, it has a gradient for every score, and no tie to break.
    """
    log_k = members.sizes.clamp(min=1, max=k).log()
    threshold = members.reduce(scores.detach(), "amax")
    for _ in range(_ITERATIONS):
        chosen = (scores - threshold.index_select(0, members.graph)).sigmoid()
        threshold = threshold + members.reduce(chosen, "sum").clamp(min=1e-6).log() - log_k
    return (scores - threshold.index_select(0, members.graph)).sigmoid()


class Readout(nn.Module):
    """Pools the last layer's states, and answers from that. None depends on the nodes' order."""

    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        width = options.width
        self.how, self.k, self.size = options.readout, options.top, shape.size
        self.score = nn.Linear(width, 1) if self.how == "topk" else None
        self.columns = Columns(options, shape.table) if shape.table else None
        extra = self.columns.width if self.columns else 0
        hidden = [nn.Linear(width + extra, width), nn.ReLU(), Dropout(options.dropout or 0)]
        self.answer = nn.Sequential(*hidden, nn.Linear(width, outputs))
        features = (options.layers or 0) * width
        self.means = nn.Linear(features, outputs, bias=False) if options.conv == "nn4g" else None

    def forward(self, layers: list[Tensor], members: Membership, *table: Tensor) -> Tensor:
        nodes = layers[-1]
        if self.score is not None:
            chosen = soft_topk(self.score(nodes), members, self.k)
            pooled = members.reduce(nodes * chosen, "sum") / self.k
        elif self.how == "sum":  # Divided by the mean size in training, which is a constant.
            pooled = members.reduce(nodes, "sum") / self.size
        else:
            pooled = members.mean(nodes) if self.how == "mean" else members.reduce(nodes, "amax")
        if self.columns and self.columns.width:
            pooled = torch.cat([pooled, self.columns(*table)], 1)
        outputs: Tensor = self.answer(pooled)
        if self.means is not None:
            outputs = outputs + members.mean(self.means(torch.cat(layers, 1)))
        return outputs
