"""The network of the `gnn` family."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from mltk.plugins import Dropout, GraphShape

from . import ONE_HOP, Options, is_bag_of_words
from .adjacency import Adjacency, EllpackAdjacency, SparseAdjacency
from .convolutions import CONVOLUTIONS
from .convolutions.base import Nodes
from .convolutions.spectral import Basis
from .readout import Membership, Readout
from .sampling import Block, Neighbourhoods
from .sparse import Sparse


class Plain(nn.Module):
    """A stack of convolutions alone, for bags of words, whose few labels would overfit more."""

    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        assert options.layers and options.dropout is not None
        widths = [len(shape.features), *[options.width] * (options.layers - 1), outputs]
        layer = CONVOLUTIONS[str(options.conv)]
        self.layers = nn.ModuleList(layer(*pair, options, shape) for pair in pairwise(widths))
        self.dropout = Dropout(options.dropout)

    def embed(self, nodes: Nodes, degrees: Tensor) -> Nodes:
        if isinstance(nodes, Sparse):
            return replace(nodes, entries=self.dropout(nodes.entries))
        dropped: Tensor = self.dropout(nodes)
        return dropped

    def step(self, number: int, states: Nodes, graph: Adjacency, rows: Tensor | None) -> Tensor:
        if number:
            assert isinstance(states, Tensor)
            states = self.dropout(states.relu())
        return _select(self.layers[number](states, graph), rows)


class Residual(nn.Module):
    """Each convolution adds to a node's state, so its own features are never averaged away."""

    def __init__(self, options: Options, shape: GraphShape) -> None:
        super().__init__()
        assert options.layers and options.dropout is not None
        width, layer = options.width, CONVOLUTIONS[str(options.conv)]
        self.features, self.degree = nn.Linear(len(shape.features), width), nn.Linear(1, width)
        layers = [layer(width, width, options, shape) for _ in range(options.layers)]
        self.layers = nn.ModuleList(layers)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in layers)
        self.dropout = Dropout(options.dropout)

    def embed(self, nodes: Nodes, degrees: Tensor) -> Nodes:
        states: Tensor = self.features(nodes) + self.degree(degrees.log()[:, None])
        return states

    def step(self, number: int, states: Nodes, graph: Adjacency, rows: Tensor | None) -> Tensor:
        """Return the states after one layer: of the nodes at `rows`, or of all."""
        assert isinstance(states, Tensor)
        change = self.norms[number](_select(self.layers[number](states, graph), rows))
        updated: Tensor = _select(states, rows) + self.dropout(change.relu())
        return updated


def _select(states: Tensor, rows: Tensor | None) -> Tensor:
    return states if rows is None else states.index_select(0, rows)


class GNN(nn.Module):
    """Convolutions, and then an answer for each node that is asked for, or for each graph."""

    def __init__(self, options: Options, shape: GraphShape, outputs: int) -> None:
        super().__init__()
        self.basis = Basis(options, shape) if options.conv == "spectral" else None
        self.shape, self.plain = shape, is_bag_of_words(shape)
        self.body = Plain(options, shape, outputs) if self.plain else Residual(options, shape)
        self.answer: nn.Module = nn.Identity()
        if shape.whole:
            self.answer = Readout(options, shape, outputs)
        elif not self.plain:
            hidden = nn.Linear(options.width, options.width)
            self.answer = nn.Sequential(hidden, nn.ReLU(), nn.Linear(options.width, outputs))
        self.fanout, self.one_hop = options.fanout or 0, options.conv in ONE_HOP
        self._form = Neighbourhoods if self.fanout else SparseAdjacency
        self._cache: tuple[Tensor, Nodes, Adjacency | Neighbourhoods] | None = None

    def forward(self, nodes: Tensor, edges: Tensor, weights: Tensor, *rest: Tensor) -> Tensor:
        features, selection = self.split(rest)
        if self._cache and self._cache[0] is nodes:
            _, given, graph = self._cache
        else:
            given, graph = nodes, self._form(edges, weights, len(nodes), features)
        if isinstance(graph, Adjacency):
            return self.run(given, graph, *selection)[0]
        asked, places = selection[0].unique(return_inverse=True)
        outputs: Tensor = self.answer(self._states(len(self.body.layers), asked, nodes, graph))
        return outputs.index_select(0, places)

    def split(self, rest: Sequence[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
        """Take the edges' features, if any, out of the inputs that follow the weights."""
        selection = list(rest)
        return selection.pop(1 + self.shape.whole) if self.shape.edge_features else None, selection

    def run(self, nodes: Nodes, graph: Adjacency, *selection: Tensor) -> list[Tensor]:
        """Return the outputs, and then each layer's states.

        `selection` is `asked`; or `graph`, `sizes` and perhaps a table.
        """
        if self.basis:
            graph.basis = self.basis.vectors, self.basis.knots
        latest, states = self.body.embed(nodes, graph.degrees), []
        for number in range(len(self.body.layers)):
            states.append(latest := self.body.step(number, latest, graph, None))
        if isinstance(self.answer, Readout):
            return [self.answer(states, Membership(graph, *selection[:2]), *selection[2:]), *states]
        return [self.answer(states[-1].index_select(0, *selection)), *states]

    def _states(self, depth: int, targets: Tensor, nodes: Tensor, graph: Neighbourhoods) -> Tensor:
        """Return the states of the sorted `targets` after `depth` layers, from what reaches them.

        Training samples the neighbours. Otherwise all of them count, a bounded block at a time.
        """
        blocks: Iterable[Block]
        if self.training:
            blocks = [sampled := graph.block(targets, self.fanout)]
        else:
            blocks = (graph.block(chunk, 0) for chunk in graph.chunks(targets))
        if depth > 1:
            sources = sampled.nodes if self.training else graph.reach(targets)
            earlier = self._states(depth - 1, sources, nodes, graph)
        parts = []
        for block in blocks:
            if depth > 1:
                states: Nodes = earlier.index_select(0, torch.searchsorted(sources, block.nodes))
            else:
                own = nodes.index_select(0, block.nodes)
                states = self.body.embed(Sparse.of(own) if self.plain else own, block.graph.degrees)
            parts.append(self.body.step(depth - 1, states, block.graph, block.rows))
        return torch.cat(parts)

    @contextmanager
    def caching(
        self, nodes: Tensor, edges: Tensor, weights: Tensor, *features: Tensor
    ) -> Iterator[None]:
        """Cache this graph's sparse form within the block, so that no step builds it again."""
        sparse = Sparse.of(nodes) if self.plain and not self.fanout else nodes
        self._cache = nodes, sparse, self._form(edges, weights, len(nodes), *features)
        try:
            yield
        finally:
            self._cache = None


class Exportable(nn.Module):
    """The same network, on the form of the neighbour sum that ONNX can run."""

    def __init__(self, model: GNN, shape: GraphShape) -> None:
        super().__init__()
        self.model, self.weighted = model, shape.weighted
        # In a block of a large graph most nodes only send, and have an edge or two.
        self.width = 4 if shape.degree < 6 or model.fanout else 8 if shape.degree < 16 else 16
        self.stages: list[str] = []  # Tensors at which the file can be run a layer at a time.
        if model.one_hop and not shape.whole:
            self.stages = ["degrees", *(f"states_{n}" for n in range(1, len(model.body.layers)))]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        nodes, edges, weights, *rest = inputs
        features, selection = self.model.split(rest)
        graph = EllpackAdjacency(edges, weights, nodes.shape[0], self.width, features)
        graph.unit_weights = None if self.weighted else graph.weights
        outputs, *states = self.model.run(nodes, graph, *selection)
        return outputs, *[graph.degrees, *states][: len(self.stages)]
