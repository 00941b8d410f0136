"""The network of the `gnn` family."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

from torch import Tensor, nn

from mltk.plugins import Dropout, GraphShape

from . import Options, has_words
from .adjacency import Adjacency, SparseAdjacency, TabledAdjacency
from .convolutions import CONVOLUTIONS
from .convolutions.base import Nodes
from .convolutions.spectral import Basis
from .readout import Members, Readout
from .sparse import Sparse


class Plain(nn.Module):
    """Convolutions alone, from a bag of words to the answer: few labels bear no more."""

    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        assert options.layers and options.dropout is not None
        widths = [len(shape.features), *[options.width] * (options.layers - 1), outputs]
        layer = CONVOLUTIONS[str(options.conv)]
        self.layers = nn.ModuleList(layer(*pair, options, shape) for pair in pairwise(widths))
        self.dropout = Dropout(options.dropout)

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        if isinstance(nodes, Sparse):
            nodes = replace(nodes, entries=self.dropout(nodes.entries))
        else:
            nodes = self.dropout(nodes)
        first, *rest = self.layers
        states: Tensor = first(nodes, graph)
        for layer in rest:
            states = layer(self.dropout(states.relu()), graph)
        return states


class Residual(nn.Module):
    """Each convolution adds to a node's state, so its own features are never averaged away."""

    def __init__(self, options: Options, shape: GraphShape) -> None:
        super().__init__()
        assert options.layers and options.dropout is not None
        width, layer = options.width, CONVOLUTIONS[str(options.conv)]
        self.features, self.degree = nn.Linear(len(shape.features), width), nn.Linear(1, width)
        self.layers = nn.ModuleList(
            layer(width, width, options, shape) for _ in range(options.layers)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(options.layers))
        self.dropout = Dropout(options.dropout)

    def forward(self, nodes: Tensor, graph: Adjacency) -> list[Tensor]:  # Each layer's [N, width].
        states = [self.features(nodes) + self.degree(graph.degrees.log()[:, None])]
        for layer, norm in zip(self.layers, self.norms, strict=True):
            states.append(states[-1] + self.dropout(norm(layer(states[-1], graph)).relu()))
        return states[1:]


class GNN(nn.Module):
    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        self.basis = Basis(options, shape) if options.conv == "spectral" else None
        self.plain = has_words(shape)
        self.body = Plain(options, shape, outputs) if self.plain else Residual(options, shape)
        self.answer: nn.Module = nn.Identity()
        if shape.whole:
            self.answer = Readout(options, shape, outputs)
        elif not self.plain:
            width = options.width
            self.answer = nn.Sequential(
                nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
            )
        self._known: tuple[Tensor, Nodes, Adjacency] | None = None

    def forward(self, nodes: Tensor, edges: Tensor, weights: Tensor, *whose: Tensor) -> Tensor:
        if self._known and self._known[0] is nodes:
            return self.run(*self._known[1:], *whose)
        return self.run(nodes, SparseAdjacency(edges, weights, len(nodes)), *whose)

    def run(self, nodes: Nodes, graph: Adjacency, *whose: Tensor) -> Tensor:
        """`whose` is `asked`, or else `graph` and `sizes`."""
        if self.basis:
            graph.basis = self.basis.vectors, self.basis.knots
        states = self.body(nodes, graph)
        if isinstance(self.answer, Readout):
            outputs: Tensor = self.answer(states, Members(graph, *whose))
        else:
            outputs = self.answer((states if self.plain else states[-1]).index_select(0, *whose))
        return outputs

    @contextmanager
    def knowing(self, nodes: Tensor, edges: Tensor, weights: Tensor) -> Iterator[None]:
        """Within the block, this graph is not sorted and made sparse anew at every step."""
        graph = SparseAdjacency(edges, weights, len(nodes))
        self._known = nodes, Sparse.of(nodes) if self.plain else nodes, graph
        try:
            yield
        finally:
            self._known = None


class ForOnnx(nn.Module):
    """The same network, on the form of the neighbour sum that ONNX can run."""

    def __init__(self, model: GNN, shape: GraphShape) -> None:
        super().__init__()
        self.model = model
        self.width = 4 if shape.degree < 6 else 8 if shape.degree < 16 else 16

    def forward(self, *inputs: Tensor) -> Tensor:
        nodes, edges, weights, *whose = inputs
        graph = TabledAdjacency(edges, weights, nodes.shape[0], self.width)
        return self.model.run(nodes, graph, *whose)
