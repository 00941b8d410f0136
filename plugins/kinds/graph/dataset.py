"""Batches of graphs, and of one graph's nodes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, MltkError
from mltk.plugins.kinds.graph.graphs import Pieces


class NodesDataset(Dataset):
    """Some nodes of a graph. Any of them needs the whole graph, so an epoch is one step.

    `graph` holds its tensors by device. Every part of the data gives the very same ones.
    """

    static_shapes = False

    def __init__(self, graph: dict[str, tuple[Tensor, ...]], asked: Array, target: Array) -> None:
        super().__init__([asked], target)
        self._graph = graph

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        (asked,), target = super().batch(rows)
        device = str(target.device)
        if device not in self._graph:
            self._graph[device] = tuple(tensor.to(device) for tensor in self._graph["cpu"])
        nodes, edges, weights, *features = self._graph[device]
        return Batch((nodes, edges, weights, asked, *features), target)

    def _shared(self, rank: int, size: int) -> Self:
        raise MltkError(
            "Every step on nodes takes the whole graph, so it cannot be split between processes. "
            "Train without torchrun."
        )

    def steps(self, size: int) -> int:
        return 1


class GraphsDataset(Dataset):
    """The pieces at `items`, each a graph with one answer, and perhaps a row of a `table`."""

    static_shapes = False

    def __init__(self, pieces: Pieces, items: Array, table: Sequence[Array], target: Array) -> None:
        super().__init__([items, *table], target)
        self._pieces = pieces

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        (chosen, *table), target = super().batch(rows)
        items = chosen.cpu().numpy()
        nodes, edges, weights, graph, *features = self._pieces.take(items).values()
        arrays = (nodes, edges, weights, graph, self._pieces.nodes.lengths[items], *features)
        return Batch((*(torch.from_numpy(a).to(target.device) for a in arrays), *table), target)

    def _table(self) -> Dataset:
        table = Dataset([], np.zeros(0))
        table._inputs, table.target = self._inputs[1:], self.target
        return table
