"""Fits the columns of graphs: those of the nodes, of the edges, and of whole molecules."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from mltk.plugins import Array, Feeds, MltkError, Privacy, Table, Task, as_text, listing, notice
from mltk.plugins.kinds.graph import GraphOptions
from mltk.plugins.kinds.graph.graphs import EDGE_FEATURES, WEIGHTS, Graphs, Matrix
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.columns import TableColumns, warn_unknown
from mltk.plugins.kinds.table.fields import ColumnStats, Field, NumberField, matrix_type
from mltk.plugins.kinds.table.inference import fit_beside_molecules, fit_fields
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.preprocessor import TablePreprocessor

_OWNER = "\0owner"  # No heading in a file has that character.
_FLAGS = ("drop", "numeric", "categorical", "date")


@dataclass(frozen=True)
class Features(TableColumns):
    """The features of nodes or of edges: a table's, whose numbers travel as one matrix."""

    @property
    def wide(self) -> bool:
        return True

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each column of the tensor, in which the categories are one-hot."""
        levels = (f"{c.name}={level}" for c in self.shape.categories for level in c.levels)
        return (*(number.name for number in self.shape.numbers), *levels)

    @classmethod
    def fit(
        cls,
        data: Table | Matrix,
        rows: Array,
        options: ColumnOptions,
        task: Task,
        owners: Array | None,
    ) -> tuple[Self, Feeds]:
        """Fit on the nodes or edges at `rows`, and also return all of them decoded.

        `owners` gives the graph or the node that each belongs to. A value that is stored must be
        shared by several of those, since one graph may have any number of nodes.
        """
        groups = None if owners is None else owners[rows]
        privacy = Privacy(1) if task.keep_rare else Privacy(groups=groups)
        if isinstance(data, Matrix):
            if options.categorical or options.date:
                raise MltkError(
                    f"These {cls.axis}' features are all numbers. "
                    "Leave out --categorical and --date."
                )
            layout = _without_rare_levels(data, rows, privacy)
            names = [name for name in layout if name not in options.drop]
            fields = [NumberField(name, ColumnStats(0, 1, (), False)) for name in names]
            features = cls.of_fields(fields, layout, task.target)
        else:
            table, layout = data, tuple(data.cells)
            if owners is not None:
                cells = data.cells | {_OWNER: as_text(pa.array(owners))}
                table = Table(data.source, cells, data.rows)
                options = replace(options, drop=(*options.drop, _OWNER))
                task = replace(task, group=_OWNER)
            learnt = fit_fields(table, rows, options, task, optional=True)
            features = cls.of_fields(learnt, layout, task.target)
        feeds = features.decode(data)
        columns = zip(features.numbers, feeds[cls.matrix].T, strict=True)
        numbers = tuple(
            replace(field, spread=_spread(values[rows], privacy)) for field, values in columns
        )
        return replace(features, numbers=numbers), feeds

    def decode(self, data: Table | Matrix) -> Feeds:
        if isinstance(data, Matrix):
            return {self.matrix: self._picked(data)}
        if data.source.typed and list(data.cells) == list(map(str, range(len(self.numbers)))):
            named = zip((field.name for field in self.numbers), data.cells.values(), strict=True)
            data = Table(data.source, dict(named), data.rows)  # A bare matrix, from Python.
        unknown: dict[str, Counter[str]] = {}
        feeds = self.decode_table(data, unknown)
        warn_unknown(unknown)
        return feeds

    def _picked(self, data: Matrix) -> Array:
        """Return the model's columns of the matrix. A label that no row has is all 0."""
        places = {name: place for place, name in enumerate(data.names)}
        stems = {name.split("=")[0] for name in places}
        if absent := [f.name for f in self.fields if f.name.split("=")[0] not in stems]:
            raise MltkError(f"The {self.axis} lack {listing(absent)}, which the model needs.")
        if new := [name for name in places if "=" in name and name not in self.layout]:
            notice(f"Some {self.axis} have {listing(new, 3)}, which training seldom or never saw.")
        values = np.zeros((len(data.values), len(self.numbers)), matrix_type(self.numbers))
        for column, field in enumerate(self.numbers):
            if field.name in places:
                values[:, column] = data.values[:, places[field.name]]
        return values


@dataclass(frozen=True)
class NodeFeatures(Features):
    matrix: ClassVar[str] = "nodes"
    reserved: ClassVar[tuple[str, ...]] = ("edges", WEIGHTS, "graph")
    axis: ClassVar[str] = "nodes"


@dataclass(frozen=True)
class EdgeFeatures(Features):
    matrix: ClassVar[str] = EDGE_FEATURES
    reserved: ClassVar[tuple[str, ...]] = (WEIGHTS,)
    axis: ClassVar[str] = "edges"

    def usual_input_name(self, column: str) -> str:
        return f"edge_{column}"

    def of_no_edges(self) -> Feeds:
        return {
            port.name: np.zeros((0, *map(int, port.shape[1:])), port.type.replace("string", "O"))
            for port in self.inputs
        }


def _without_rare_levels(data: Matrix, rows: Array, privacy: Privacy) -> tuple[str, ...]:
    """Return the matrix's names, less the flags for values that too few have."""
    places = np.array([data.names.index(name) for name in data.levels], int)
    having, keys = data.values[np.ix_(rows, places)].nonzero()
    rare = set(itertools.compress(data.levels, ~privacy.shared(keys, len(places), having)))
    return tuple(name for name in data.names if name not in rare)


def _spread(values: Array, privacy: Privacy) -> ColumnStats:
    """Fit a scale. Mostly zero columns keep their 0, or a rare word would outweigh all others."""
    present = values[~np.isnan(values)].astype(float)
    gaps, some = len(present) < len(values), present[present != 0]
    if not len(some):
        return ColumnStats(0.0, 1.0, (), gaps)
    if len(some) < privacy.min_rows:  # Their own size would give them away.
        return ColumnStats(0.0, float(10 ** np.log10(np.abs(some).max()).round()), (), gaps)
    if 2 * len(some) < len(present) or (some == 1).all():
        centre, scale = 0.0, float(np.sqrt(np.square(some).mean()))
    else:
        centre = privacy.median(values)
        scale = float(present.std()) if present.min() < present.max() else abs(float(some[0]))
    ends = np.array([present.min(), present.max()])
    ends = np.arange(2) if (some == 1).all() else privacy.quantiles(values, ends)
    edges = np.unique((ends - centre) / scale).astype(np.float32)
    return ColumnStats(centre, scale, tuple(float(str(edge)) for edge in edges), gaps)


def fit_nodes(
    graphs: Graphs, table: Table, rows: Array, options: GraphOptions, task: Task
) -> tuple[NodeFeatures, Feeds]:
    """Fit on the nodes at `rows`, and also return all the nodes decoded."""
    others = [graphs.edge_features, table if options.other_columns else None]

    def own(name: str) -> bool:
        return _has(graphs.nodes, name) or not any(_has(other, name) for other in others)

    named: dict[str, Any] = {flag: tuple(filter(own, getattr(options, flag))) for flag in _FLAGS}
    named["drop"] += graphs.structural
    task = task if graphs.graph is None else replace(task, group=None)
    return NodeFeatures.fit(graphs.nodes, rows, ColumnOptions(**named), task, graphs.graph)


def fit_edges(
    graphs: Graphs, rows: Array, options: GraphOptions, task: Task
) -> EdgeFeatures | None:
    """Fit on the edges at `rows`, if they have features."""
    data, features = graphs.edge_features, None
    if data is not None and len(rows):
        has = functools.partial(_has, data)
        flags = ["drop"] if isinstance(data, Matrix) else _FLAGS
        named: dict[str, Any] = {f: tuple(filter(has, getattr(options, f))) for f in flags}
        owners = graphs.edges[0] if graphs.graph is None else graphs.graph[graphs.edges[0]]
        own = Task(keep_rare=task.keep_rare)
        features, _ = EdgeFeatures.fit(data, rows, ColumnOptions(**named), own, owners)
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
        dropped = [n for n in options.drop if not _has(graphs.nodes, n) or _has(table, n)]
        dropped += filter(None, [table.find("split")])
        own = replace(options, smiles=graphs.smiles, drop=tuple(dropped))
        fields += fit_beside_molecules(table, rows, own, task)
    if options.descriptors or options.fingerprint:
        column = table.take(np.unique(rows))[str(graphs.smiles)]
        privacy = Privacy(1) if task.keep_rare else Privacy()
        parts = {"descriptors": options.descriptors, "fingerprint": options.fingerprint}
        fields.append(MoleculeField.fit(column, privacy=privacy, **parts))
    return TablePreprocessor.of_fields(fields, table.layout, task.target) if fields else None


def _has(data: Table | Matrix | None, name: str) -> bool:
    if isinstance(data, Matrix):
        return name in data.names
    return data is not None and data.find(name) is not None
