"""Graphs as tables: the nodes, the edges and, for an answer to each graph, the graphs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.plugins import (
    Array,
    Column,
    Examples,
    Matcher,
    MltkError,
    ReadOptions,
    Table,
    cell_text,
    listing,
    name_key,
    path_of,
    quoted,
    read_numbers,
    read_table,
    text_array,
)
from mltk.plugins.kinds.graph import GraphOptions
from mltk.plugins.kinds.graph.edges import (
    GRAPHS,
    attributes_of,
    end_columns,
    first_of,
    listed_in,
    read_edges,
)
from mltk.plugins.kinds.graph.graphs import Graphs, grouped

IDS = ("id", "node_id", "node")
_SPREADSHEET = 20_000_000  # Bytes. A larger table of nodes is not searched for rows of totals.


def read(
    parts: Mapping[str, Any],
    reading: ReadOptions,
    options: GraphOptions,
    expected: Collection[str],
    whole: bool | None,
) -> Examples:
    """Read graphs from the paths or tables under "nodes", "edges" and perhaps "graphs"."""
    by_program = (path := path_of(parts["nodes"])) and path.stat().st_size > _SPREADSHEET
    of_nodes = replace(reading, all_rows=True) if by_program else reading
    nodes = read_table(parts["nodes"], of_nodes, [*expected, *IDS], name="the nodes")
    owner, id_ = first_of(nodes, GRAPHS), options.id
    usual = tuple(name for name in IDS if whole is not None or name not in map(name_key, expected))
    declared = id_ and (whole is None or nodes.find(id_))  # New data may do without training's ids.
    id_ = nodes[str(id_)].name if declared else first_of(nodes, usual)
    edges = read_edges(listed_in(parts), reading, nodes)
    ends, weights, features = np.zeros((2, 0), np.int64), None, None
    if edges is not None:
        columns = end_columns(edges)
        if not id_ and (whole is None or path):
            id_ = _find_id_column(nodes, columns[0])
        ends = np.stack([_node_indices(column, nodes, id_, owner) for column in columns])
        weights, features = attributes_of(edges, columns, options.edge_features)
    structural = tuple(filter(None, (id_, owner, nodes.find("split"))))
    graphs = Graphs(nodes, ends, weights, id=id_, structural=structural, edge_features=features)
    if not ("graphs" in parts if whole is None else whole):
        return Examples(nodes, np.arange(len(nodes)), context=graphs, linked=True)

    table, name, graph = _graph_table(parts.get("graphs"), reading, expected, nodes, owner)
    if "graphs" in parts and (split := nodes.find("split")) and not table.find("split"):
        table = _with_column_of_nodes(table, nodes[split], graph)
    known = {name, *map(table.find, ("split", *expected, "label", "target", "class", "y"))}
    if whole is None and (unused := [column for column in table.cells if column not in known]):
        table.source.notice(f"left out {listing(unused)}. Only nodes have features.")
    if len(crossing := np.flatnonzero(graph[ends[0]] != graph[ends[1]])):
        raise columns[1].fault(crossing[0], "is in another graph than the edge's other end.")
    return Examples(table, np.arange(len(table)), context=replace(graphs, graph=graph, id=name))


def _find_id_column(nodes: Table, sources: Column) -> str | None:
    """Find the column that the edges refer to, by its values. With none, rows count from 0."""
    values = read_numbers(sources, unit="").values
    could_count = bool(((values == values.round()) & (values >= 0) & (values < len(nodes))).all())
    by_chance = len(nodes) < 10 and could_count  # In so few rows, a feature can pass for ids.
    for name in list(nodes.cells)[:10]:
        cells = nodes.cells[name]
        among = pc.mean(pc.is_in(sources.cells, value_set=cells)).as_py()
        if among > 0.9 and len(cells.unique()) == len(cells) and not by_chance:
            nodes.source.notice(f"taking {quoted(name)} as --id.")
            return name
    if not nodes.source.typed:
        nodes.source.notice("no column names the nodes, so the edges count its rows from 0.")
    return None


def _node_indices(ends: Column, nodes: Table, id_: str | None, owner: str | None) -> Array:
    """Return the index of the node that each cell names."""
    if id_ is None:
        values, order = read_numbers(ends, unit="").values, np.arange(len(nodes))
        starts, sizes = np.array(0), np.array(len(nodes))
        if owner and (within := first_of(ends.table, GRAPHS)):  # They count within each graph.
            rows = grouped(nodes[owner].distinct[1])
            graphs, order = _lookup(ends.table[within], nodes[owner]), rows.values
            starts, sizes = rows.starts[graphs], rows.lengths[graphs] * (graphs >= 0)
        valid = (values == values.round()) & (values >= 0) & (values < sizes)
        indices = np.where(valid, order[np.where(valid, starts + values, 0).astype(np.int64)], -1)
        advice = " Without a column of ids, they count from 0."
    else:
        ids, advice = nodes[id_], ""
        indices, keys = _lookup(ends, ids), ids.distinct[1].astype(np.int64)
        if owner and (within := first_of(ends.table, GRAPHS)):  # Ids may repeat between graphs.
            graphs = _lookup(ends.table[within], nodes[owner])
            indices = np.where((indices < 0) | (graphs < 0), -1, indices + len(nodes) * graphs)
            keys += len(nodes) * nodes[owner].distinct[1].astype(np.int64)
        order = _argsort_unique(keys, ids, "node")
        # Keys with no gaps are their own ranks, which spares a search for each edge.
        ranks = indices if keys.max() < len(keys) else np.searchsorted(keys[order], indices)
        places = order[ranks.clip(0, len(keys) - 1)]
        indices = np.where(keys[places] == indices, places, -1)
    if len(unknown := np.flatnonzero(indices < 0)):
        more = f" Nor are {len(unknown) - 1:,} more." if len(unknown) > 2 else ""
        place = "" if nodes.source.typed and not nodes.source.path.suffix else f" of {nodes.source}"
        raise ends.fault(unknown[0], f"is not a node{place}.{more}{advice}")
    return indices


def _lookup(column: Column, names: Column) -> Array:
    """Return each cell's position among the distinct `names`, or below 0 if it has none."""
    texts = names.distinct[0]
    exact = pc.index_in(column.cells, value_set=pa.array(texts, column.cells.type))
    indices = np.array(exact.fill_null(-1), np.int64)
    if len(missed := np.flatnonzero(indices < 0)):  # A spreadsheet has turned 007 into 7, say.
        others = column.take(missed)
        values = read_numbers(others, unit="").values
        respelt = np.where(np.abs(values) < 2**53, list(map(cell_text, values)), others.texts())
        others = replace(others, cells=text_array(respelt))  # 4.0e+00 is 4.
        indices[missed] = Matcher(texts).positions(others)
    return indices


def _argsort_unique(keys: Array, ids: Column, noun: str) -> Array:
    """Return the order that sorts the keys, which must all differ."""
    if len(empty := np.flatnonzero(pc.equal(ids.cells, ""))):
        raise ids.fault(empty[0], f"is empty. Give every {noun} an id.")
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        row = ids.table.rows[order[repeats[0]]]
        raise ids.fault(order[repeats[0] + 1], f"is also the {noun} of row {row}. Ids must differ.")
    return order


def _with_column_of_nodes(graphs: Table, column: Column, graph: Array) -> Table:
    codes, firsts = column.distinct[1], np.unique(graph, return_index=True)[1]
    if len(differing := np.flatnonzero(codes != codes[firsts][graph])):
        raise column.fault(differing[0], "differs from the rest of its graph.")
    cells = graphs.cells | {column.name: column.cells.take(firsts)}
    return Table(graphs.source, cells, graphs.rows)


def _graph_table(
    data: Any, reading: ReadOptions, expected: Collection[str], nodes: Table, owner: str | None
) -> tuple[Table, str | None, Array]:
    """Return a table of the graphs, the column that names them, and each node's graph."""
    if data is None:  # As in predicting. A graph's row is that of its first node.
        graph = nodes[owner].distinct[1] if owner else np.zeros(len(nodes))
        return nodes.take(np.unique(graph, return_index=True)[1]), owner, graph.astype(np.int64)
    table = read_table(data, reading, [*expected, *GRAPHS], name="the graphs")
    if owner is None:
        raise MltkError(f"{nodes.source} needs a column 'graph', to say whose each node is.")
    ids = table[first_of(table, (*GRAPHS, "id")) or next(iter(table.cells))]
    _argsort_unique(ids.distinct[1], ids, "graph")
    graph = _lookup(nodes[owner], ids)
    if len(unknown := np.flatnonzero(graph < 0)):
        raise nodes[owner].fault(unknown[0], f"is not a graph of {table.source}.")
    if len(empty := np.flatnonzero(np.bincount(graph, minlength=len(table)) == 0)):
        raise ids.fault(empty[0], f"has no node in {nodes.source}.")
    return table, ids.name, graph
