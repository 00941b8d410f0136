"""Fits the columns of graphs: those of the nodes, of the edges, and of whole molecules."""

from dataclasses import replace

import numpy as np

from mltk.plugins import Array, Feeds, MltkError, Privacy, Table, Task, notice
from mltk.plugins.kinds.graph.features import EdgeFeatures, NodeFeatures
from mltk.plugins.kinds.graph.graphs import Graphs, Matrix
from mltk.plugins.kinds.graph.options import GraphOptions
from mltk.plugins.kinds.table.fields import Field
from mltk.plugins.kinds.table.inference import fit_beside_molecules
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.options import ColumnOptions
from mltk.plugins.kinds.table.preprocessor import TablePreprocessor

_FLAGS = ("drop", "numeric", "categorical", "date")


def fit_nodes(
    graphs: Graphs, table: Table, rows: Array, options: GraphOptions, task: Task
) -> tuple[NodeFeatures, Feeds]:
    """Fit on the nodes at `rows`, and also return all the nodes decoded."""
    others = [graphs.edge_features, table if options.other_columns else None]

    def own(name: str) -> bool:
        return _has(graphs.nodes, name) or not any(_has(other, name) for other in others)

    named = {flag: tuple(filter(own, getattr(options, flag))) for flag in _FLAGS}
    named["drop"] += graphs.structural
    task = task if graphs.graph is None else replace(task, group=None)
    return NodeFeatures.fit(graphs.nodes, rows, ColumnOptions(**named), task, graphs.graph)  # type: ignore[arg-type]


def fit_edges(
    graphs: Graphs, rows: Array, options: GraphOptions, task: Task
) -> EdgeFeatures | None:
    """Fit on the edges at `rows`, if they have features."""
    data, features = graphs.edge_features, None
    if data is not None and len(rows):
        named = {f: tuple(n for n in getattr(options, f) if _has(data, n)) for f in _FLAGS}
        if isinstance(data, Matrix):
            named = {"drop": named["drop"]}
        owners = graphs.edges[0] if graphs.graph is None else graphs.graph[graphs.edges[0]]
        own = Task(keep_rare=task.keep_rare)
        features, _ = EdgeFeatures.fit(data, rows, ColumnOptions(**named), own, owners)  # type: ignore[arg-type]
    if options.edge_features and not (features and features.fields):
        notice("The edges have no features to use.")
        return None
    return features


def fit_table(
    graphs: Graphs, table: Table, rows: Array, options: GraphOptions, task: Task
) -> TablePreprocessor | None:
    """Fit what is known of each molecule as a whole, if any of it was asked for."""
    asked = [n for n in ("descriptors", "fingerprint", "other_columns") if getattr(options, n)]
    if asked and graphs.smiles is None:
        flag = asked[0].replace("_", "-")
        raise MltkError(f"--{flag} is for a table of molecules. Leave it out.")
    fields: list[Field] = []
    if options.other_columns:
        dropped = [
            name for name in options.drop if not _has(graphs.nodes, name) or _has(table, name)
        ]
        dropped += filter(None, [table.find("split")])
        own = replace(options, smiles=graphs.smiles, drop=tuple(dropped))
        fields += fit_beside_molecules(table, rows, own, task)
    if options.descriptors or options.fingerprint:
        column = table.take(np.unique(rows))[str(graphs.smiles)]
        privacy = Privacy(1) if task.keep_rare else Privacy()
        fields.append(
            MoleculeField.fit(
                column,
                descriptors=options.descriptors,
                fingerprint=options.fingerprint,
                privacy=privacy,
            )
        )
    return TablePreprocessor.of_fields(fields, table.layout, task.target) if fields else None


def _has(data: Table | Matrix | None, name: str) -> bool:
    if isinstance(data, Matrix):
        return name in data.names
    return data is not None and data.find(name) is not None
