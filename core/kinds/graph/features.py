"""The nodes' features: a table's, whose numbers travel as the one matrix `nodes`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mltk.core.errors import MltkError, listing, notice
from mltk.core.kinds.graph.graphs import WEIGHTS, Graphs, Matrix
from mltk.core.kinds.graph.options import GraphOptions
from mltk.core.kinds.table.fields import NumberField, Spread
from mltk.core.kinds.table.inference import learn_fields
from mltk.core.kinds.table.schema import TableSchema, say_unknown
from mltk.core.readers.table import Table
from mltk.core.settings import Problem
from mltk.core.tensors import Array, Feeds


@dataclass(frozen=True)
class NodeFeatures(TableSchema):
    matrix: ClassVar[str] = "nodes"
    reserved: ClassVar[tuple[str, ...]] = ("edges", WEIGHTS, "graph")
    axis: ClassVar[str] = "nodes"

    @property
    def wide(self) -> bool:
        return True

    @classmethod
    def of(
        cls, graphs: Graphs, rows: Array, options: GraphOptions, problem: Problem
    ) -> tuple[Self, Feeds]:
        """Learnt from the nodes at `rows`, and all the nodes as they decode."""
        nodes = graphs.nodes
        if isinstance(nodes, Matrix):
            names = [name for name in nodes.names if name not in options.drop]
            fields = [NumberField(name, Spread(0, 1, (), False)) for name in names]
            found = cls.of_fields(fields, nodes.names, problem.target)
        else:
            drop = replace(options, drop=(*options.drop, *graphs.structural))
            own = replace(problem, group=None) if graphs.graph is not None else problem
            learnt = learn_fields(nodes, rows, drop, own, optional=True)
            found = cls.of_fields(learnt, tuple(nodes.cells), problem.target)
        feeds = found.decode(graphs)
        columns = feeds["nodes"][rows].T
        numbers = (
            replace(f, spread=_spread(v)) for f, v in zip(found.numbers, columns, strict=True)
        )
        return replace(found, numbers=tuple(numbers)), feeds

    def decode(self, graphs: Graphs) -> Feeds:
        nodes = graphs.nodes
        if isinstance(nodes, Matrix):
            return {"nodes": self._picked(nodes)}
        if nodes.source._typed and list(nodes.cells) == list(map(str, range(len(self.numbers)))):
            named = zip((field.name for field in self.numbers), nodes.cells.values(), strict=True)
            nodes = Table(nodes.source, dict(named), nodes.rows)  # A bare matrix, from Python.
        unknown: dict[str, Counter[str]] = {}
        feeds = self._decode(nodes, unknown)
        say_unknown(unknown)
        return feeds

    def _picked(self, nodes: Matrix) -> Array:
        """A label's column is all 0 if no node has that label."""
        places = {name: place for place, name in enumerate(nodes.names)}
        stems = {name.split("=")[0] for name in places}
        if absent := [f.name for f in self.fields if f.name.split("=")[0] not in stems]:
            raise MltkError(f"The nodes lack {listing(absent)}, which the model needs.")
        if new := [name for name in places if "=" in name and name not in self.layout]:
            notice(f"Some nodes have {listing(new, 3)}, which training did not see.")
        values = np.zeros((len(nodes.values), len(self.numbers)), np.float32)
        for column, field in enumerate(self.numbers):
            if field.name in places:
                values[:, column] = nodes.values[:, places[field.name]]
        return values


def _spread(values: Array) -> Spread:
    """Flags and counts that are mostly 0 keep their 0, or a rare word would outweigh all others."""
    present = values[~np.isnan(values)].astype(float)
    gaps, some = len(present) < len(values), present[present != 0]
    if not len(some):
        return Spread(0.0, 1.0, (), gaps)
    if 2 * len(some) < len(present) or (some == 1).all():
        return Spread(0.0, float(np.sqrt(np.square(some).mean())), (), gaps)
    scale = float(present.std()) if present.min() < present.max() else abs(float(some[0]))
    return Spread(float(np.median(present)), scale, (), gaps)
