"""`--conv cheb`."""

import torch
from torch import Tensor

from mltk.plugins import GraphShape

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot


class ChebConv(Convolution):
    """Chebyshev filter (Defferrard et al., 2016), which reaches K edges far.

        H' = sum_{k=0..K} T_k(L) H W_k        L = -D^-1/2 A D^-1/2

    L is the normalised Laplacian, scaled to [-1, 1] by the bound 2 on its eigenvalues.
    Clenshaw's recurrence sums the series with K products, on the mapped features.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.order = options.hops
        self.weight = glorot(inputs, outputs, self.order + 1, gain=1 / (self.order + 1))

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        without_loops = graph.without_loops()
        degrees = graph.aggregate(without_loops[:, None], "sum")[:, 0]
        source, target = graph.at_ends(torch.where(degrees > 0, degrees, 1).rsqrt())
        laplacian = -without_loops * source * target
        *terms, near = (nodes @ self.weight).chunk(self.order + 1, dim=1)
        far = None
        for k in reversed(range(self.order)):  # b_k = t_k + 2 L b_(k+1) - b_(k+2); no 2 for b_0.
            value = terms[k] + graph.sum_neighbours(near, 2 * laplacian if k else laplacian)
            near, far = value if far is None else value - far, near
        return near + self.bias
