"""The TU Dortmund format: a text file for each of the edges, the nodes' graphs, and the labels."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mltk.plugins import (
    Array,
    Examples,
    MltkError,
    NoRowsError,
    ReadOptions,
    Source,
    Table,
    TargetType,
    listing,
    notice,
    read_numbers,
    read_table,
    text_array,
)
from mltk.plugins.kinds.graph.graphs import Graphs, Matrix

MAX_LABELS = 1000  # Different ones, in a column of labels.
_NAME = re.compile(
    r"(.*)_(a|graph_indicator|(?:graph|node|edge)_(?:labels|attributes))\.txt(?:\.gz)?"
)
_TARGETS: dict[str, TargetType] = {"graph_labels": "categorical", "graph_attributes": "continuous"}


def is_part(path: Path) -> bool:
    return _NAME.fullmatch(path.name.lower()) is not None


def find(entries: list[Path]) -> dict[str, Path]:
    """Return the files of a data set among a folder's entries, by their role."""
    matches = {path: match for path in entries if (match := _NAME.fullmatch(path.name.lower()))}
    if len(names := {match[1] for match in matches.values()}) > 1:
        raise MltkError(f"{entries[0].parent} has the sets {listing(sorted(names))}. Keep one.")
    parts = {match[2]: path for path, match in matches.items()}
    for role in ("A", "graph_indicator"):
        if parts and role.lower() not in parts:
            raise MltkError(f"{entries[0].parent} has files in the TU format, but no _{role}.txt.")
    return parts


def read(parts: dict[str, Path], reading: ReadOptions, edge_features: bool) -> Examples:
    separator = reading.separator or ","
    reading = replace(reading, no_header=True, separator=separator, decimal=".", all_rows=True)
    owners = read_table(parts["graph_indicator"], reading)
    numbers, graph = np.unique(_read_indices(owners, "1", 2**53, "graph"), return_inverse=True)

    def table(role: str, rows: int) -> Table:
        part = read_table(parts[role], reading)
        if len(part) != rows:
            raise MltkError(f"{part.source} has {len(part):,} rows, and needs {rows:,}.")
        return part

    try:
        pairs = read_table(parts["a"], reading)
        edges = np.stack([_read_indices(pairs, end, len(graph), "node") - 1 for end in "12"])
    except NoRowsError:
        edges = np.zeros((2, 0), np.int64)
    if len(crossing := np.flatnonzero(graph[edges[0]] != graph[edges[1]])):
        raise pairs["2"].fault(crossing[0], "is in another graph than the edge's other end.")
    nodes, of_edges = _features("node", len(graph), parts, table), None
    edge_files = [path.name for role, path in parts.items() if role.startswith("edge_")]
    if edge_files and not edge_features:
        notice(f"Left out {listing(edge_files)}. Training with --edge-features uses them.")
    elif edge_files and edges.size:
        of_edges = _features("edge", edges.shape[1], parts, table)

    cells, target_type = {"graph": text_array(map(str, numbers))}, None
    answers = Table(Source(parts["graph_indicator"], reading), {}, np.arange(len(numbers)) + 1)
    for role, implied in _TARGETS.items():
        if role in parts and target_type is None:
            answers, target_type = table(role, len(numbers)), implied
            first, *rest = answers.cells.items()
            cells |= {"label": first[1]} | {f"label_{name}": column for name, column in rest}
    graphs = Graphs(nodes, edges, graph=graph, id="graph", edge_features=of_edges)
    rows = Table(Source(answers.source.path), cells, answers.rows)
    target = "label" if target_type else None
    return Examples(rows, np.arange(len(rows)), target, target_type, context=graphs)


def _features(
    owner: str, count: int, parts: dict[str, Path], table: Callable[[str, int], Table]
) -> Matrix:
    """Return the attributes of the nodes or the edges, and then a flag for each of their labels."""
    columns: dict[str, Array] = {}
    if f"{owner}_attributes" in parts:
        part = table(f"{owner}_attributes", count)
        columns |= {f"attribute_{n}": read_numbers(part[n]).checked() for n in part.cells}
    flags = _one_hot(table(f"{owner}_labels", count)) if f"{owner}_labels" in parts else {}
    values = np.array([*columns.values(), *flags.values()], np.float32).reshape(-1, count).T
    return Matrix((*columns, *flags), values, tuple(flags))


def _read_indices(table: Table, name: str, limit: float, noun: str) -> Array:
    values = read_numbers(table[name], unit="").values
    if len(invalid := np.flatnonzero(values != values.round().clip(1, limit))):
        raise table[name].fault(invalid[0], f"is not a {noun}. They count from 1.")
    return values.astype(np.int64)


def _one_hot(labels: Table) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for name in labels.cells:
        values = read_numbers(labels[name], unit="").checked()
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) > MAX_LABELS:
            raise MltkError(f"{labels.source} has over {MAX_LABELS:,} different labels.")
        stem = "label" if name == "1" else f"label_{name}"
        columns |= {f"{stem}={level:.15g}": values == level for level in levels}
    return columns
