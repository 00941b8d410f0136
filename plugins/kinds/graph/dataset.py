"""Batches of graphs, and of one graph's nodes."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor

from mltk.plugins import Array, Batch, Dataset, Feeds, MltkError, Tensors
from mltk.plugins.kinds.graph.graphs import Pieces


class NodesDataset(Dataset):
    """Some nodes of a graph. Any of them needs the whole graph, so an epoch is one step.

    `graph` holds its tensors by device. Every part of the data gives the very same ones.
    """

    static_shapes = False

    def __init__(self, graph: dict[str, Tensors], asked: Array, target: Array) -> None:
        super().__init__({"asked": asked}, target)
        self._graph = graph

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        batch, device = super().batch(rows), str(self.target.device)
        if device not in self._graph:
            self._graph[device] = self._graph["cpu"].to(device)
        return batch._replace(
            inputs=Tensors(self._graph[device].as_dict() | batch.inputs.as_dict())
        )

    def shard(self, rank: int, size: int) -> Self:
        raise MltkError(
            "Every step on nodes takes the whole graph, so it cannot be split between processes. "
            "Train without torchrun."
        )

    def steps(self, size: int) -> int:
        return 1


class GraphsDataset(Dataset):
    """The pieces at `items`, each a graph with one answer, and perhaps a row of a `table`."""

    static_shapes = False

    def __init__(self, pieces: Pieces, items: Array, table: Feeds, target: Array) -> None:
        super().__init__({"items": items, **table}, target)
        self._pieces = pieces

    def batch(self, rows: Tensor | Sequence[int]) -> Batch:
        batch = super().batch(rows)
        table = batch.inputs.as_dict()
        items = table.pop("items").cpu().numpy()
        graphs = Tensors.from_numpy(self._pieces.take(items)).to(self.target.device)
        return batch._replace(inputs=Tensors(graphs.as_dict() | table))
