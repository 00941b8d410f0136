"""Graphs as tables: the nodes, the edges and, for an answer to each graph, the graphs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import MltkError, listing, quoted
from mltk.core.kinds.graph.edges import (
    GRAPHS,
    end_columns,
    first_of,
    listed_in,
    read_edges,
    weights_of,
)
from mltk.core.kinds.graph.graphs import Graphs, grouped
from mltk.core.kinds.schema import Examples
from mltk.core.readers.categories import Matcher
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column, Table, cell_text, name_key, text_array
from mltk.core.readers.tables import path_of, read_table
from mltk.core.settings import Reading
from mltk.core.tensors import Array

IDS = ("id", "node_id", "node")


def read(
    parts: Mapping[str, Any],
    reading: Reading,
    id_: str | None,
    expected: Collection[str],
    whole: bool | None,
) -> Examples:
    """`parts` has a path or a table in memory for "nodes", "edges" and perhaps "graphs"."""
    nodes = read_table(parts["nodes"], reading, [*expected, *IDS], name="the nodes")
    owner = first_of(nodes, GRAPHS)
    usual = tuple(name for name in IDS if whole is not None or name not in map(name_key, expected))
    told = id_ and (whole is None or nodes.find(id_))  # New data may do without training's ids.
    id_ = nodes[str(id_)].name if told else first_of(nodes, usual)
    edges = read_edges(listed_in(parts), reading, nodes)
    ends, weights = np.zeros((2, 0), np.int64), None
    if edges is not None:
        columns = end_columns(edges)
        id_ = id_ or (
            _naming(nodes, columns[0]) if whole is None or path_of(parts["nodes"]) else None
        )
        ends = np.stack([_positions(column, nodes, id_, owner) for column in columns])
        weights = weights_of(edges, columns)
    structural = tuple(filter(None, (id_, owner, nodes.find("split"))))
    if not ("graphs" in parts if whole is None else whole):
        graphs = Graphs(nodes, ends, weights, id=id_, structural=structural)
        return Examples(nodes, np.arange(len(nodes)), context=graphs, linked=True)

    table, name, graph = _graph_table(parts.get("graphs"), reading, expected, nodes, owner)
    if "graphs" in parts and (split := nodes.find("split")) and not table.find("split"):
        table = _with_column_of_nodes(table, nodes[split], graph)
    known = {
        name,
        table.find("split"),
        *map(table.find, (*expected, "label", "target", "class", "y")),
    }
    if whole is None and (unused := [column for column in table.cells if column not in known]):
        table.source._notice(f"left out {listing(unused)}. Only nodes have features.")
    for position in np.flatnonzero(graph[ends[0]] != graph[ends[1]])[:1]:
        raise columns[1].fault(position, "is in another graph than the edge's other end.")
    graphs = Graphs(nodes, ends, weights, graph, name, structural=structural)
    return Examples(table, np.arange(len(table)), context=graphs)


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
        values, order = read_numbers(ends).values, np.arange(len(nodes))
        starts, sizes = np.array(0), np.array(len(nodes))
        if owner and (within := first_of(ends.table, GRAPHS)):  # They count within each graph.
            rows, graphs = (
                grouped(nodes[owner].distinct[1]),
                _lookup(ends.table[within], nodes[owner]),
            )
            starts, sizes, order = (
                rows.starts[graphs],
                rows.lengths[graphs] * (graphs >= 0),
                rows.values,
            )
        real = (values % 1 == 0) & (values >= 0) & (values < sizes)
        found = np.where(real, order[np.where(real, starts + values, 0).astype(np.int64)], -1)
        mend = " Without a column of ids, they count from 0."
    else:
        ids, mend = nodes[id_], ""
        found, keys = _lookup(ends, ids), ids.distinct[1].astype(np.int64)
        if owner and (within := first_of(ends.table, GRAPHS)):  # Ids may repeat between graphs.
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
        others = replace(column, cells=column.cells.take(missed))
        values = read_numbers(others).values
        spelt = np.where(np.abs(values) < 2**53, list(map(cell_text, values)), others.texts())
        others = replace(others, cells=text_array(spelt))  # 4.0e+00 is 4.
        found[missed] = Matcher(texts).positions(others)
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


def _with_column_of_nodes(graphs: Table, column: Column, graph: Array) -> Table:
    codes, firsts = column.distinct[1], np.unique(graph, return_index=True)[1]
    for position in np.flatnonzero(codes != codes[firsts][graph])[:1]:
        raise column.fault(position, "differs from the rest of its graph.")
    return Table(
        graphs.source, graphs.cells | {column.name: column.cells.take(firsts)}, graphs.rows
    )


def _graph_table(
    data: Any, reading: Reading, expected: Collection[str], nodes: Table, owner: str | None
) -> tuple[Table, str | None, Array]:
    """A row for each graph, the column that names it, and each node's graph."""
    if data is None:  # As in predicting. A graph's row is that of its first node.
        graph = nodes[owner].distinct[1] if owner else np.zeros(len(nodes))
        return nodes.take(np.unique(graph, return_index=True)[1]), owner, graph.astype(np.int64)
    table = read_table(data, reading, [*expected, *GRAPHS], name="the graphs")
    if owner is None:
        raise MltkError(f"{nodes.source} needs a column 'graph', to say whose each node is.")
    ids = table[first_of(table, (*GRAPHS, "id")) or next(iter(table.cells))]
    _ordered(ids.distinct[1], ids, "graph")
    graph = _lookup(nodes[owner], ids)
    for position in np.flatnonzero(graph < 0)[:1]:
        raise nodes[owner].fault(position, f"is not a graph of {table.source}.")
    for position in np.flatnonzero(np.bincount(graph, minlength=len(table)) == 0)[:1]:
        raise ids.fault(position, f"has no node in {nodes.source}.")
    return table, ids.name, graph
