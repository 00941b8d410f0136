"""Finds the sources, the targets and the weights in an edge list as people write it."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.plugins import (
    Array,
    Column,
    MltkError,
    NoRowsError,
    ReadOptions,
    Table,
    check_limit,
    listing,
    name_key,
    parse_number,
    path_of,
    quoted,
    read_blocks,
    read_numbers,
    read_table,
    without_summaries,
)

GRAPHS = ("graph", "graph_id")
WEIGHT_NAMES = ("weight", "weights", "edge_weight", "w")
ENDS = (
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("source", "destination")),
    *(("src", "dest"), ("node1", "node2"), ("u", "v")),
)
_COUNTERS = ("Unnamed: 0", "id", "edge_id", "edge", "index")
COLUMNS = (*(name for names in ENDS for name in names), *WEIGHT_NAMES)


def listed_in(graph: Mapping[str, Any], limit: int = sys.maxsize) -> Any:
    """Return the edges of a graph in memory, a row each. networkx's and PyG's keys will do."""
    keys = {name_key(str(key)): key for key in graph}
    name = next((name for name in ("edges", "links", "edgeindex") if name in keys), None)
    if name is None:
        raise MltkError("The graph lacks 'edges'. With no edges, give an empty list.")
    edges = graph[keys[name]]
    is_array = hasattr(edges, "__array__") and not hasattr(edges, "columns")
    edges = np.asarray(edges) if is_array else edges
    if not isinstance(edges, list | tuple | np.ndarray) or len(edges) != 2:
        return edges
    widths = {len(row) if isinstance(row, list | tuple | np.ndarray) else -1 for row in edges}
    if len(widths) > 1 or (width := widths.pop()) < 0:
        return edges
    if name != "edgeindex" and (width == 2 or (width == 3 and _has_weights(edges))):
        return edges
    if name != "edgeindex" and width == 3 and not is_array:
        raise MltkError(
            "The 'edges' could be two with weights, or the sources and the targets of three. "
            "Write the weights with a decimal point, or call the two rows 'edge_index'."
        )
    check_limit(width, limit, "edges")  # Before a list is made for each.
    return np.transpose(edges) if is_array else list(map(list, zip(*edges, strict=True)))


def _has_weights(rows: Any) -> bool:
    decimals = any(isinstance(row[2], float | np.floating) for row in rows)
    return decimals or isinstance(rows[0][0], str) != isinstance(rows[0][2], str)


def read_edges(data: Any, reading: ReadOptions, nodes: Table) -> Table | None:
    """Read an edge list, or return None if it is empty."""
    names = [name for names in (*ENDS[:3], WEIGHT_NAMES[:1]) for name in names]
    try:
        if path_of(data) and not reading.no_header:
            top = next(read_blocks(data, replace(reading, no_header=True, all_rows=True)))
            spaced = len(top.cells) == 1 and len(top["1"].texts()[-1].split()) > 1
            if spaced and not reading.separator:
                return read_edges(data, replace(reading, separator=" "), nodes)
            cells = [column[0].as_py() for column in top.cells.values()]
            reading = replace(reading, no_header=_is_an_edge(cells[:2], nodes))
            if cells in (["0", "1"], ["0", "1", "2"]) and len(top) > 1:
                top.source.notice(
                    f"took {','.join(cells)} as an edge. If it is a header, write source,target."
                )
        edges = read_table(data, replace(reading, all_rows=True), names, "the edges")
        # Ids can add up by chance, so only a last row that is not a whole edge may be a total.
        whole = all(cells[-1].as_py() for cells in edges.cells.values())
        return edges if whole or reading.all_rows else next(without_summaries([edges]), edges)
    except NoRowsError:
        return None


def _is_an_edge(cells: list[str], nodes: Table) -> bool:
    """Tell whether a first row is an edge, since an edge list often has no header."""
    if any(name_key(cell) in map(name_key, COLUMNS[:6]) for cell in cells):
        return False
    if any(parse_number(cell, ".") is not None for cell in cells):
        return True
    lowered = pa.array([cell.lower() for cell in cells if cell], pa.large_string())
    columns = list(nodes.cells.values())[:10]
    ids = (c for c in columns if len(c.unique()) == len(c) and "" not in c[:100].to_pylist())
    return any(pc.any(pc.is_in(pc.utf8_lower(c), value_set=lowered)).as_py() for c in ids)


def first_of(table: Table, names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def end_columns(edges: Table) -> tuple[Column, Column]:
    for source, target in ENDS:
        if edges.find(source) and edges.find(target):
            return edges[source], edges[target]
    for pair in ENDS[:5]:  # Within longer names, such as "Source Node".
        sources, targets = ([n for n in edges.cells if word in _words(n)] for word in pair)
        if len(sources) == len(targets) == 1 and sources != targets:
            return edges[sources[0]], edges[targets[0]]
    others = first_of(edges, GRAPHS), first_of(edges, WEIGHT_NAMES)
    names = [name for name in edges.cells if name not in others]
    names = names[1:] if len(names) > 2 and names[0] == first_of(edges, _COUNTERS) else names
    if len(names) < 2:
        raise MltkError(f"{edges.source} needs two columns, 'source' and 'target'.")
    if not names[0].isdigit():
        edges.source.notice(
            f"taking {quoted(names[0])} as the source and {quoted(names[1])} as the target."
        )
    return edges[names[0]], edges[names[1]]


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def attributes_of(
    edges: Table, ends: tuple[Column, Column], features: bool
) -> tuple[Array | None, Table | None]:
    """Return the weights and, with `features`, the other columns.

    A missing weight is NaN. With no header, the weights are a third column.
    """
    used = (ends[0].name, ends[1].name, first_of(edges, GRAPHS))
    others = [name for name in edges.cells if name not in used]
    name = first_of(edges, WEIGHT_NAMES)
    unnamed = name is None and others and others[0].isdigit()
    if unnamed and not read_numbers(edges[others[0]]).wrong.any():
        name = others[0]
        if not edges.source.typed:
            edges.source.notice(
                f"taking column {name} as the weight. A header can name it otherwise."
            )
    rest = {other: edges.cells[other] for other in others if other != name}
    if rest and not features:
        edges.source.notice(f"left out {listing(rest)}. Training with --edge-features uses them.")
    table = Table(edges.source, rest, edges.rows) if rest and features else None
    return (None if name is None else _weights(edges[name])), table


def _weights(column: Column) -> Array | None:
    values = read_numbers(column).checked()
    if len(negative := np.flatnonzero(values < 0)):
        raise column.fault(negative[0], "is below 0, which an edge's weight cannot be.")
    return None if np.isnan(values).all() else values.astype(np.float32)
