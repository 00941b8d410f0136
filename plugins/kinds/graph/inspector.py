"""What is shown of graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mltk.plugins import Examples, Feeds, Inspector, inform, listing, text_columns
from mltk.plugins.kinds.graph.graphs import WEIGHTS
from mltk.plugins.kinds.graph.inputs import GraphInputs
from mltk.plugins.kinds.table.inspector import TableInspector

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset


class GraphInspector(Inspector):
    preprocessor: GraphInputs

    def log_summary(self, train: Dataset) -> None:
        fitted = self.preprocessor
        TableInspector(fitted.features).log_renamed()
        inform(f"Node features: {listing((f.name for f in fitted.features.fields), 12) or 'none'}")
        if fitted.edge_features:
            TableInspector(fitted.edge_features).log_renamed()
            inform(f"Edge features: {listing((f.name for f in fitted.edge_features.fields), 12)}")
        if fitted.table:
            TableInspector(fitted.table).log_summary(train.select(fitted.table.shape.axes))
        edges = "directed" if fitted.directed else "undirected"
        edges += ", weighted" if fitted.weight else ""
        inform(
            f"An answer for each {'graph' if fitted.whole else 'node'}. "
            f"A graph has {fitted.size:,} nodes{' on average' if fitted.whole else ''}, "
            f"and a node {fitted.degree - 1:.1f} edges ({edges})."
        )

    def describe_inputs(self) -> dict[str, str]:
        each = "directed" if self.preprocessor.directed else "each listed once or both ways"
        lines = {k: v for part in self._parts for k, v in part.describe_inputs().items()}
        return lines | {
            "edges": f"sources, then targets, as rows of `nodes` from 0; {each}",
            WEIGHTS: "0 or more; NaN for the usual weight",
            "graph": "each node's graph, from 0",
        }

    @property
    def _parts(self) -> list[TableInspector]:
        return list(map(TableInspector, self.preprocessor.parts))

    def preview(self, examples: Examples) -> Feeds:
        return text_columns(examples, examples.context.id, examples.context.smiles)

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        (nodes, edges, _, *rest), names = batch.inputs, self.preprocessor.shape.features
        if not self.preprocessor.whole:
            degrees = edges[1].bincount(minlength=len(nodes))[:, None]
            return ["degree", *names], torch.cat([degrees, nodes], 1)[rest[0]]
        sizes = rest[1][:, None]
        sums = nodes.new_zeros(len(sizes), nodes.shape[1]).index_add(0, rest[0], nodes)
        return ["size", *names], torch.cat([sizes, sums / sizes], 1)
