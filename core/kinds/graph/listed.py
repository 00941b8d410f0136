"""Graphs as tables: the nodes, the edges and, for an answer to each graph, the graphs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import MltkError, listing, quoted
from mltk.core.kinds.graph.graphs import Graphs
from mltk.core.kinds.schema import Examples
from mltk.core.readers.categories import Matcher
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column, Table
from mltk.core.readers.tables import NoRowsError, path_of, read_blocks, read_table
from mltk.core.settings import Reading
from mltk.core.tensors import Array

IDS = ("id", "node_id", "node")
_GRAPHS = ("graph", "graph_id")
_WEIGHTS = ("weight", "weights", "edge_weight", "w")
_ENDS = (
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("source_id", "target_id")),
    *(("source", "destination"), ("src", "dest"), ("node1", "node2"), ("u", "v")),
)
EDGE_COLUMNS = (*(name for names in _ENDS for name in names), *_WEIGHTS)


def read(
    parts: Mapping[str, Any],
    reading: Reading,
    id_: str | None,
    expected: Collection[str],
    whole: bool | None,
) -> Examples:
    """`parts` has a path or a table in memory for "nodes", "edges" and perhaps "graphs"."""
    nodes = read_table(parts["nodes"], reading, [*expected, *IDS], name="the nodes")
    owner = _first(nodes, _GRAPHS)
    told = id_ and (whole is None or nodes.find(id_))  # New data may do without training's ids.
    id_ = nodes[str(id_)].name if told else _first(nodes, IDS)
    edges = _edge_table(parts.get("edges", []), reading, nodes, id_)
    ends, weights = np.zeros((2, 0), np.int64), None
    if edges is not None:
        columns = _end_columns(edges)
        id_ = id_ or (
            _naming(nodes, columns[0]) if whole is None or path_of(parts["nodes"]) else None
        )
        ends = np.stack([_positions(column, nodes, id_, owner) for column in columns])
        weights = _weights(edges, columns)
    structural = tuple(filter(None, (id_, owner, nodes.find("split"))))
    if not ("graphs" in parts if whole is None else whole):
        graphs = Graphs(nodes, ends, weights, id=id_, structural=structural)
        return Examples(nodes, np.arange(len(nodes)), context=graphs)

    table, name, graph = _graph_table(parts.get("graphs"), reading, expected, nodes, owner)
    for position in np.flatnonzero(graph[ends[0]] != graph[ends[1]])[:1]:
        raise columns[1].fault(position, "is in another graph than the edge's other end.")
    graphs = Graphs(nodes, ends, weights, graph, name, structural=structural)
    return Examples(table, np.arange(len(table)), context=graphs)


def _first(table: Table, names: Collection[str]) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def _edge_table(data: Any, reading: Reading, nodes: Table, id_: str | None) -> Table | None:
    if isinstance(data, np.ndarray) and data.ndim == 2 and len(data) == 2 != data.shape[1]:
        data = data.T  # As the exported file takes them.
    names = [name for names in (*_ENDS[:3], _WEIGHTS[:1]) for name in names]
    ids = nodes[id_ or next(iter(nodes.cells))].cells
    try:
        if path_of(data) and not reading.no_header:  # An edge list often has no header.
            top = next(read_blocks(data, replace(reading, no_header=True)))
            if (
                len(top.cells) == 1
                and not reading.separator
                and len(top["1"].texts()[-1].split()) > 1
            ):
                return _edge_table(data, replace(reading, separator=" "), nodes, id_)
            cells = [column[0].as_py() for column in top.cells.values()][:2]
            known = pc.is_in(pa.array(cells, ids.type), value_set=ids).to_pylist()
            bare = all(found or cell.isdigit() for cell, found in zip(cells, known, strict=True))
            reading = replace(reading, no_header=bare)
        return read_table(data, reading, names, "the edges")
    except NoRowsError:
        return None


def _end_columns(edges: Table) -> tuple[Column, Column]:
    for source, target in _ENDS:
        if edges.find(source) and edges.find(target):
            return edges[source], edges[target]
    aside = (_first(edges, _GRAPHS), _first(edges, _WEIGHTS), "Unnamed: 0")
    names = [name for name in edges.cells if name not in aside]
    if len(names) < 2:
        raise MltkError(f"{edges.source} needs two columns, 'source' and 'target'.")
    if not names[0].isdigit():
        edges.source._notice(
            f"taking {quoted(names[0])} as the source and {quoted(names[1])} as the target."
        )
    return edges[names[0]], edges[names[1]]


def _naming(nodes: Table, sources: Column) -> str | None:
    """The column that the edges refer to, if it has no usual name. With none, rows count from 0."""
    values = read_numbers(sources).values
    could_count = bool(((values % 1 == 0) & (values >= 0) & (values < len(nodes))).all())
    for name in list(nodes.cells)[:10]:
        cells = nodes.cells[name]
        among = pc.mean(pc.is_in(sources.cells, value_set=cells)).as_py()
        # In a handful of rows, a feature can pass for ids by chance.
        if (
            among > 0.9
            and len(cells.unique()) == len(cells)
            and (len(nodes) > 9 or not could_count)
        ):
            nodes.source._notice(f"taking {quoted(name)} as --id.")
            return name
    if not nodes.source._typed:
        nodes.source._notice("no column names the nodes, so the edges count its rows from 0.")
    return None


def _positions(ends: Column, nodes: Table, id_: str | None, owner: str | None) -> Array:
    """The node that each cell names."""
    if id_ is None:
        values = read_numbers(ends).values
        found = np.where((values % 1 == 0) & (values < len(nodes)), values, -1).astype(np.int64)
        mend = f" They count from 0 to {len(nodes) - 1:,}; --id names a column of ids."
    else:
        ids, mend = nodes[id_], ""
        found, keys = _lookup(ends, ids), ids.distinct[1].astype(np.int64)
        if owner and (within := _first(ends.table, _GRAPHS)):  # Ids may repeat between graphs.
            graphs = _lookup(ends.table[within], nodes[owner])
            found = np.where((found < 0) | (graphs < 0), -1, found + len(nodes) * graphs)
            keys += len(nodes) * nodes[owner].distinct[1].astype(np.int64)
        order = _ordered(keys, ids, "node")
        places = order[np.minimum(np.searchsorted(keys, found, sorter=order), len(keys) - 1)]
        found = np.where(keys[places] == found, places, -1)
    if len(unknown := np.flatnonzero(found < 0)):
        more = f" Nor are {len(unknown) - 1:,} more." if len(unknown) > 2 else ""
        raise ends.fault(unknown[0], f"is not a node of {nodes.source}.{more}{mend}")
    return found


def _lookup(column: Column, names: Column) -> Array:
    """For each cell, the position of its name among the distinct `names`; below 0 if none."""
    texts = names.distinct[0]
    exact = pc.index_in(column.cells, value_set=pa.array(texts, column.cells.type))
    found = np.array(exact.fill_null(-1), np.int64)
    if len(missed := np.flatnonzero(found < 0)):  # A spreadsheet has turned 007 into 7, say.
        found[missed] = Matcher(texts).positions(replace(column, cells=column.cells.take(missed)))
    return found


def _ordered(keys: Array, ids: Column, noun: str) -> Array:
    """The order that sorts the keys, which must all differ."""
    for position in np.flatnonzero(pc.equal(ids.cells, ""))[:1]:
        raise ids.fault(position, f"is empty. Give every {noun} an id.")
    order = np.argsort(keys, kind="stable")
    for again in np.flatnonzero(np.diff(keys[order]) == 0)[:1]:
        row = ids.table.rows[order[again]]
        raise ids.fault(order[again + 1], f"is also the {noun} of row {row}. Ids must differ.")
    return order


def _weights(edges: Table, ends: tuple[Column, Column]) -> Array | None:
    """NaN where an edge has none."""
    used = (ends[0].name, ends[1].name, _first(edges, _GRAPHS))
    others = [name for name in edges.cells if name not in used]
    name = _first(edges, _WEIGHTS) or next(filter(str.isdigit, others), None)
    if unused := [other for other in others if other != name]:
        edges.source._notice(f"left out {listing(unused)}. Of an edge, only a 'weight' is used.")
    if name is None:
        return None
    values = read_numbers(edges[name]).checked()
    for position in np.flatnonzero(values < 0)[:1]:
        raise edges[name].fault(position, "is below 0, which an edge's weight cannot be.")
    return None if np.isnan(values).all() else values.astype(np.float32)


def _graph_table(
    data: Any, reading: Reading, expected: Collection[str], nodes: Table, owner: str | None
) -> tuple[Table, str | None, Array]:
    """A row for each graph, the column that names it, and each node's graph."""
    if data is None:  # As in predicting. A graph's row is that of its first node.
        graph = nodes[owner].distinct[1] if owner else np.zeros(len(nodes))
        return nodes.take(np.unique(graph, return_index=True)[1]), owner, graph.astype(np.int64)
    table = read_table(data, reading, [*expected, *_GRAPHS], name="the graphs")
    if owner is None:
        raise MltkError(f"{nodes.source} needs a column 'graph', to say whose each node is.")
    ids = table[_first(table, (*_GRAPHS, "id")) or next(iter(table.cells))]
    _ordered(ids.distinct[1], ids, "graph")
    graph = _lookup(nodes[owner], ids)
    for position in np.flatnonzero(graph < 0)[:1]:
        raise nodes[owner].fault(position, f"is not a graph of {table.source}.")
    for position in np.flatnonzero(np.bincount(graph, minlength=len(table)) == 0)[:1]:
        raise ids.fault(position, f"has no node in {nodes.source}.")
    return table, ids.name, graph
