"""Batches of graphs, and of one graph's nodes."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from mltk.core.errors import MltkError
from mltk.core.kinds.graph.graphs import Pieces
from mltk.core.tensors import Array
from mltk.core.training.data import Batch, Dataset


class NodesDataset(Dataset):
    """Some nodes of a graph. Any of them needs the whole graph, so an epoch is one step.

    `graph` holds its tensors by device. Every part of the data gives the very same ones.
    """

    def __init__(self, graph: dict[str, tuple[Tensor, ...]], asked: Array, target: Array) -> None:
        super().__init__([asked], target)
        self._graph = graph

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        (asked,), target = super().batch(rows)
        device = str(target.device)
        if device not in self._graph:
            self._graph[device] = tuple(tensor.to(device) for tensor in self._graph["cpu"])
        return Batch((*self._graph[device], asked), target)

    def _shared(self, rank: int, size: int) -> Self:
        raise MltkError(
            "Every step on nodes takes the whole graph, so it cannot be split between processes. "
            "Train without torchrun."
        )

    def steps(self, size: int) -> int:
        return 1


class GraphsDataset(Dataset):
    """The pieces at `items`, each a graph with one answer."""

    def __init__(self, pieces: Pieces, items: Array, target: Array) -> None:
        super().__init__([], target)
        self._pieces, self._items = pieces, items

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        items = self._items[torch.as_tensor(rows).cpu().numpy()]
        arrays = (*self._pieces.take(items).values(), self._pieces.nodes.lengths[items])
        inputs = tuple(torch.from_numpy(values).to(self.target.device) for values in arrays)
        return Batch(inputs, super().batch(rows).target)
